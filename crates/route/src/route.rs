//! A route: a chain of hops, each dialling through the one before it, each inside the same [`Healing`] wrapper.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::{Dial, Failure, Stream, Target};

use crate::context::Context;
use crate::healing::{Changes, Healing, Outage};
use crate::hops::{Hop, HopContext};
use crate::link::Connect;

pub struct Route {
    hops: Vec<Healing>,
    direct: Arc<dyn Dial>,
    changes: Changes,
}

impl Route {
    /// With no hop, it dials directly.
    pub fn new(context: &Context) -> Self {
        Self { hops: Vec::new(), direct: context.internet.clone(), changes: Changes::default() }
    }

    /// Chains these hops. Connects nothing yet.
    pub fn through(hops: &[&dyn Hop], context: &Arc<Context>) -> Self {
        let mut route = Self::new(context);
        for (index, hop) in hops.iter().enumerate() {
            route.push(&hop.label(), index + 1 == hops.len(), context, |place| hop.build(place));
        }
        route
    }

    /// Adds a hop at the end. Connects nothing yet.
    pub fn push(
        &mut self,
        label: &str,
        is_last: bool,
        context: &Arc<Context>,
        build: impl FnOnce(HopContext) -> Box<dyn Connect>,
    ) {
        let step = format!("hop {} ({label})", self.hops.len() + 1);
        let connect = build(HopContext { context: context.clone(), before: self.hops.last().cloned(), is_last });
        self.hops.push(Healing::new(step, connect, is_last, context.clone(), self.changes.clone()));
    }

    pub fn hops(&self) -> &[Healing] {
        &self.hops
    }

    /// Connects now, if that is possible without knowing the target.
    pub async fn connect_ahead(&self) -> Result<(), Failure> {
        match self.hops.last() {
            Some(last) => last.connect_ahead().await,
            None => Ok(()),
        }
    }

    /// The earliest hop that has stalled, since those after it only suffer from that.
    pub fn outage(&self) -> Option<Outage> {
        self.hops.iter().find_map(Healing::outage)
    }

    /// What a dial that has not returned is most likely waiting for.
    pub fn delay(&self) -> Option<Failure> {
        self.outage().map(|outage| outage.failure).or_else(|| self.hops.iter().find_map(Healing::delay))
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
