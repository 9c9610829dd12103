//! A route: a chain of hops, each dialling through the one before it, and each with a [`Pool`] of links.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::{Dial, Failure, Stream, Target};

use crate::context::Context;
use crate::hops::{Hop, HopContext};
use crate::pool::{Changes, Outage, Pool};

pub struct Route {
    hops: Vec<Pool>,
    direct: Arc<dyn Dial>,
    changes: Changes,
}

impl Route {
    /// Chains these hops, or with none dials directly. Connects nothing yet.
    pub fn through(hops: &[&dyn Hop], context: &Arc<Context>) -> Self {
        let changes = Changes::default();
        let mut pools: Vec<Pool> = Vec::new();
        for (number, hop) in (1..).zip(hops) {
            let is_last = number == hops.len();
            let connect = hop.build(HopContext { context: context.clone(), before: pools.last().cloned(), is_last });
            let step = format!("hop {number} ({})", hop.label());
            pools.push(Pool::new(step, connect, is_last, context.clone(), changes.clone()));
        }
        Self { hops: pools, direct: context.internet.clone(), changes }
    }

    pub fn hops(&self) -> &[Pool] {
        &self.hops
    }

    /// Connects now, if that is possible without knowing the target.
    pub async fn connect_ahead(&self) -> Result<(), Failure> {
        match self.hops.last() {
            Some(last) => last.connect_ahead().await,
            None => Ok(()),
        }
    }

    /// Call it before dialling a stream that will last, and must not queue behind those that are open.
    pub async fn make_room(&self, target: &Target) {
        if let Some(last) = self.hops.last() {
            last.make_room(target).await;
        }
    }

    /// The earliest hop that has stalled, since those after it only suffer from that.
    pub fn outage(&self) -> Option<Outage> {
        self.hops.iter().find_map(Pool::outage)
    }

    /// Why the route is not up, if a hop has stalled or cannot connect. One that is only slow to connect is no fault.
    pub fn fault(&self) -> Option<Failure> {
        self.outage().map(|outage| outage.failure).or_else(|| self.hops.iter().find_map(Pool::fault))
    }

    /// What a dial that has not returned is most likely waiting for.
    pub fn delay(&self) -> Option<Failure> {
        self.outage().map(|outage| outage.failure).or_else(|| self.hops.iter().find_map(Pool::delay))
    }

    pub async fn next_outage(&self) -> Outage {
        let mut changes = self.changes.while_quiet.subscribe();
        loop {
            if let Some(outage) = self.outage() {
                return outage;
            }
            let _ = changes.changed().await;
        }
    }

    /// Returns when a link has come, gone, fallen quiet or recovered.
    pub async fn next_change(&self) {
        let _ = self.changes.any.subscribe().changed().await;
    }

    /// Last hop first, because closing one may need those before it.
    pub async fn close(&self) {
        for hop in self.hops.iter().rev() {
            hop.close().await;
        }
    }
}

#[async_trait]
impl Dial for Route {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        match self.hops.last() {
            Some(last) => last.dial(target).await,
            None => self.direct.dial(target).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use kreach_input::Ui;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::hops::command::CommandSpec;

    struct Silent;

    impl Ui for Silent {
        fn note(&self, _: &str) {}

        fn warn(&self, _: &str) {}
    }

    #[tokio::test]
    async fn a_route_carries_bytes_with_no_cluster() {
        let hop: CommandSpec = serde_json::from_str(r#"["sed", "s/^/%h:%p heard /"]"#).unwrap();
        let context = Context::new(".".as_ref(), Arc::new(Silent), Default::default(), Default::default());
        let route = Route::through(&[&hop], &context);
        let mut stream = route.dial(&"db.internal:5432".parse().unwrap()).await.unwrap();
        stream.write_all(b"hello\n").await.unwrap();
        stream.shutdown().await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert_eq!(reply, "db.internal:5432 heard hello\n");
    }
}
