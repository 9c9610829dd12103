//! Watches mappings and aws-auth, and decides when the next pass is due.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Object, Term, object};
use crate::api_failure;
use crate::identity::aws_auth::{self, history, store};

/// How long to wait for more changes, and how long at most. Mappings come in bursts; drift is urgent.
const AFTER_MAPPING: (Duration, Duration) = (Duration::from_millis(400), Duration::from_secs(3));
const AFTER_DRIFT: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));
const PAGE_SIZE: u32 = 100;

#[derive(Default)]
pub(super) struct Schedule {
    /// When the next pass is due, and how far that may be put off.
    next: Cell<Option<(Instant, Instant)>>,
    moved: Notify,
}

impl Schedule {
    /// Asks for a pass after `quiet`. Later calls put it off, but not beyond `at_most` from now.
    fn within(&self, quiet: Duration, at_most: Duration) {
        let now = Instant::now();
        let (due, latest) = match self.next.get() {
            Some((due, latest)) if due <= now => (due, latest),
            Some((_, latest)) => (latest.min(now + quiet), latest.min(now + at_most)),
            None => (now + quiet, now + at_most),
        };
        self.next.set(Some((due, latest)));
        self.moved.notify_one();
    }

    /// Asks for a pass, and puts off none that is already asked for.
    pub(super) fn no_later_than(&self, delay: Duration) {
        let time = Instant::now() + delay;
        self.next.set(Some(self.next.get().map_or((time, time), |(due, latest)| (due.min(time), latest.min(time)))));
    }

    pub(super) async fn due(&self) {
        loop {
            match self.next.get() {
                Some((due, _)) if due <= Instant::now() => return self.next.set(None),
                Some((due, _)) => drop(timeout_at(due, self.moved.notified()).await),
                None => self.moved.notified().await,
            }
        }
    }
}

impl Term<'_> {
    pub(super) async fn watch_mappings(&self) {
        let api = Api::<kube::api::DynamicObject>::all_with(self.context.client(), &object::resource());
        let mut listing = BTreeMap::new();
        let on_event = |event: Event<kube::api::DynamicObject>| {
            let state = &mut *self.state.borrow_mut();
            match event {
                Event::Init => return listing.clear(),
                Event::InitApply(object) => {
                    let object = Object::from(object);
                    return drop(listing.insert(object.mapping.name.clone(), object));
                }
                Event::InitDone => state.objects = Some(std::mem::take(&mut listing)),
                Event::Apply(object) => {
                    let (object, Some(objects)) = (Object::from(object), &mut state.objects) else { return };
                    let old = objects.insert(object.mapping.name.clone(), object.clone());
                    if old.is_some_and(|old| !old.differs_from(&object)) {
                        return;
                    }
                }
                Event::Delete(object) => {
                    let Object { mapping, .. } = object.into();
                    state.objects.as_mut().map(|objects| objects.remove(&mapping.name));
                    state.departed.extend(mapping.force.then_some(mapping));
                }
            }
            self.schedule.within(AFTER_MAPPING.0, AFTER_MAPPING.1);
        };
        self.watch("watch IAMIdentityMappings", api, Config::default().page_size(PAGE_SIZE), on_event).await;
    }

    pub(super) async fn watch_aws_auth(&self) {
        let only_aws_auth = Config::default().fields(&format!("metadata.name={}", aws_auth::NAME));
        let on_event = |event| match event {
            Event::Init | Event::InitApply(_) => {}
            Event::Apply(seen) if self.state.borrow().expected == Some(history::content(&seen)) => {}
            _ => self.schedule.within(AFTER_DRIFT.0, AFTER_DRIFT.1),
        };
        self.watch("watch aws-auth", store::api(&self.site.client), only_aws_auth, on_event).await;
    }

    async fn watch<K>(&self, what: &'static str, api: Api<K>, config: Config, mut on_event: impl FnMut(Event<K>))
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let mut events = watcher(api, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => on_event(Event::Init),
                Ok(event) => {
                    self.context.ready(what);
                    on_event(event);
                }
                Err(Error::InitialListFailed(error)) => {
                    let why =
                        api_failure(what, &error).with_hint("apply what `kreach operator manifests` prints").one_line();
                    tracing::warn!("{why}");
                    self.context.not_ready(what, why);
                }
                // The watch resumes by itself, and says nothing when it has, so this cannot mark it as not ready.
                Err(error) => tracing::warn!("cannot {what}: {error}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_steady_stream_of_mappings_delays_neither_a_pass_nor_a_repair_for_ever() {
        for (first, at_most) in [AFTER_MAPPING, AFTER_DRIFT] {
            let (schedule, started) = (Schedule::default(), Instant::now());
            schedule.within(first, at_most);
            let stream = async {
                loop {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    schedule.within(AFTER_MAPPING.0, AFTER_MAPPING.1);
                }
            };
            tokio::select! {
                () = schedule.due() => assert_eq!(started.elapsed(), at_most),
                () = stream => {}
            }
        }
    }
}
