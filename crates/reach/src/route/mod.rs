//! A route: a chain of hops, each dialling through the one before it, each inside the same [`Healing`] wrapper.

pub(crate) mod backlog;
mod forewarning;
mod healing;
mod link;
mod member;
mod spill;
mod watcher;

use std::sync::Arc;

use async_trait::async_trait;
pub(crate) use forewarning::Forewarning;
pub(crate) use healing::{Healing, Outage};
use kreach_net::{Dial, Failure, Stream, Target};
pub(crate) use link::{Connect, Link, Stateless};
use tokio::sync::watch;

use crate::context::Context;
use crate::hops::lambda::Facade;
use crate::hops::{HopContext, HopSpec};

pub(crate) struct Route {
    hops: Vec<Healing>,
    direct: Arc<dyn Dial>,
    changed: watch::Sender<()>,
}

impl Route {
    /// Connects nothing yet.
    pub(crate) fn new<'a>(
        specs: impl IntoIterator<Item = &'a HopSpec>,
        context: &Arc<Context>,
        facade: Option<&Arc<Facade>>,
    ) -> Self {
        let changed = watch::Sender::new(());
        let mut hops: Vec<Healing> = Vec::new();
        let mut specs = specs.into_iter().enumerate().peekable();
        while let Some((index, spec)) = specs.next() {
            let is_last = specs.peek().is_none();
            let connect = spec.hop().build(HopContext {
                context: context.clone(),
                before: hops.last().cloned(),
                is_last,
                facade: facade.cloned(),
            });
            let step = format!("hop {} ({})", index + 1, spec.hop().label());
            hops.push(Healing::new(step, connect, context.clone(), changed.clone()));
        }
        Self { hops, direct: context.internet.clone(), changed }
    }

    pub(crate) fn hops(&self) -> &[Healing] {
        &self.hops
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
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(outage) = self.outage() {
                return outage;
            }
            let _ = changes.changed().await;
        }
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
