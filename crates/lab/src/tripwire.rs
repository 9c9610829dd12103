//! Fails a client part-way through its writes.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use crate::aws::{Call, Service};
use crate::lock;
use crate::serve::Response;

/// Once armed, lets a number of writes take effect, loses the reply to the last of them, and fails every later call.
#[derive(Default)]
pub struct Tripwire(Mutex<State>);

#[derive(Default)]
struct State {
    writes: usize,
    trips_at: Option<usize>,
}

impl Tripwire {
    pub fn arm(&self, writes: usize) {
        let mut state = lock(&self.0);
        state.trips_at = Some(state.writes + writes);
    }

    /// Says whether it had tripped.
    pub fn disarm(&self) -> bool {
        let tripped = self.has_tripped();
        lock(&self.0).trips_at = None;
        tripped
    }

    /// How many writes have been let through.
    pub fn writes(&self) -> usize {
        lock(&self.0).writes
    }

    pub(crate) fn has_tripped(&self) -> bool {
        let state = lock(&self.0);
        state.trips_at.is_some_and(|at| state.writes >= at)
    }

    pub(crate) fn count_write(&self) {
        lock(&self.0).writes += 1;
    }

    /// Puts this in front of an AWS service.
    pub fn before(self: &Arc<Self>, service: Arc<dyn Service>) -> Arc<dyn Service> {
        Arc::new(Wired(self.clone(), service))
    }
}

struct Wired(Arc<Tripwire>, Arc<dyn Service>);

impl Service for Wired {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            let Self(tripwire, service) = &*self;
            if !tripwire.has_tripped() {
                let response = service.clone().answer(call).await?;
                let reads =
                    call.request.method() == "GET" || call.action().is_some_and(|name| name.starts_with("Describe"));
                if !reads {
                    tripwire.count_write();
                }
                if !tripwire.has_tripped() {
                    return Some(response);
                }
            }
            Some(call.error(400, "InjectedFailure", "the lab failed this call"))
        })
    }
}
