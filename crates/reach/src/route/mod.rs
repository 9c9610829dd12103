//! A route: a chain of hops, each dialling through the one before it, each inside the same [`Healing`] wrapper.

pub(crate) mod backlog;
mod forewarning;
mod healing;
mod link;
mod member;
mod spill;

use std::sync::Arc;

use async_trait::async_trait;
pub(crate) use forewarning::Forewarning;
use healing::Changes;
pub(crate) use healing::{Healing, Outage};
use kreach_net::{Dial, Failure, Stream, Target};
pub(crate) use link::{Connect, Link, Spread, Stateless};

use crate::context::Context;

pub(crate) struct Route {
    hops: Vec<Healing>,
    direct: Arc<dyn Dial>,
    changes: Changes,
}

impl Route {
    /// With no hop, it dials directly.
    pub(crate) fn new(context: &Context) -> Self {
        Self { hops: Vec::new(), direct: context.internet.clone(), changes: Changes::default() }
    }

    /// Adds a hop at the end. Connects nothing yet.
    pub(crate) fn push(&mut self, label: &str, connect: Box<dyn Connect>, is_last: bool, context: &Arc<Context>) {
        let step = format!("hop {} ({label})", self.hops.len() + 1);
        self.hops.push(Healing::new(step, connect, is_last, context.clone(), self.changes.clone()));
    }

    pub(crate) fn hops(&self) -> &[Healing] {
        &self.hops
    }

    /// Connects now, if that is possible without knowing the target.
    pub(crate) async fn connect_ahead(&self) -> Result<(), Failure> {
        match self.hops.last() {
            Some(last) => last.connect_ahead().await,
            None => Ok(()),
        }
    }

    /// The earliest hop that has stalled, since those after it only suffer from that.
    pub(crate) fn outage(&self) -> Option<Outage> {
        self.hops.iter().find_map(Healing::outage)
    }

    /// What a dial that has not returned is most likely waiting for.
    pub(crate) fn delay(&self) -> Option<Failure> {
        self.outage().map(|outage| outage.failure).or_else(|| self.hops.iter().find_map(Healing::delay))
    }

    pub(crate) async fn next_outage(&self) -> Outage {
        let mut changes = self.changes.while_quiet.subscribe();
        loop {
            if let Some(outage) = self.outage() {
                return outage;
            }
            let _ = changes.changed().await;
        }
    }

    /// Returns when a link has come, gone, fallen quiet or recovered.
    pub(crate) async fn next_change(&self) {
        let _ = self.changes.any.subscribe().changed().await;
    }

    /// Last hop first, because closing one may need those before it.
    pub(crate) async fn close(&self) {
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
