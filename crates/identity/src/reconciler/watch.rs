//! Watches mappings and aws-auth, and decides when the next pass is due.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kreach_aws_auth::{self, history, store};
use kreach_k8s::{CONFIRM_ANNOTATION, PAUSED_ANNOTATION, api_failure};
use kreach_net::{Backoff, Failure};
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::annotations::{OverrideAnnotation, RecentAnnotations};
use super::{LeaderTerm, MappingObject, MappingObjects, State, object};
use crate::Mapping;

/// How long to wait for more changes, and how long at most. Mappings come in bursts; drift is urgent.
const AFTER_MAPPING: (Duration, Duration) = (Duration::from_millis(400), Duration::from_secs(3));
const AFTER_DRIFT: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));
const PAGE_SIZE: u32 = 100;
/// A watch sends no event when it starts. It is assumed to work if it has not failed this long after its list.
const WATCH_PROBATION: Duration = Duration::from_secs(1);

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

/// The part of aws-auth whose change calls for a pass.
pub(super) fn watched(config_map: &ConfigMap) -> ConfigMap {
    let mut watched = history::content(config_map);
    for name in [CONFIRM_ANNOTATION, PAUSED_ANNOTATION] {
        watched.annotations_mut().extend(config_map.annotations().get(name).map(|it| (name.to_owned(), it.clone())));
    }
    watched
}

impl State {
    /// Whether a plan could now differ.
    fn apply(&mut self, object: MappingObject) -> bool {
        let Some(objects) = &mut self.objects else { return false };
        let name = object.mapping.name.clone();
        let Some(old) = objects.insert(name.clone(), object.clone()) else { return true };
        self.fresh.extend(RecentAnnotations::added(&old.overrides, &object.overrides).map(|fresh| (name, fresh)));
        old.differs_from(&object)
    }

    fn delete(&mut self, mut object: MappingObject) {
        object.is_deleted = true;
        let force = self.is_fresh(&object, OverrideAnnotation::Force);
        self.objects.as_mut().map(|objects| objects.remove(&object.mapping.name));
        self.fresh.remove(&object.mapping.name);
        self.departed.push(Mapping { force, inherited: false, ..object.mapping });
    }
}

impl LeaderTerm<'_> {
    pub(super) async fn watch_mappings(&self) {
        let mut listing = MappingObjects::new();
        let on_event = |event: Event<DynamicObject>| {
            let state = &mut *self.state.borrow_mut();
            match event {
                Event::Init => {
                    state.objects = None;
                    return listing.clear();
                }
                Event::InitApply(object) => {
                    let object = MappingObject::from(object);
                    return drop(listing.insert(object.mapping.name.clone(), object));
                }
                Event::InitDone => {
                    state.distrusts_absence |= listing.is_empty();
                    state.objects = Some(std::mem::take(&mut listing));
                }
                Event::Apply(object) => {
                    if !state.apply(object.into()) {
                        return;
                    }
                }
                Event::Delete(object) => state.delete(object.into()),
            }
            self.schedule.within(AFTER_MAPPING.0, AFTER_MAPPING.1);
        };
        let config = Config::default().page_size(PAGE_SIZE);
        self.watch("watch IAMIdentityMappings", object::api(self.context), config, on_event).await;
    }

    pub(super) async fn watch_aws_auth(&self) {
        let only_aws_auth = Config::default().fields(&format!("metadata.name={}", kreach_aws_auth::NAME));
        let on_event = |event| match event {
            Event::Init | Event::InitApply(_) => {}
            Event::Apply(seen) if self.state.borrow().expected == Some(watched(&seen)) => {}
            _ => self.schedule.within(AFTER_DRIFT.0, AFTER_DRIFT.1),
        };
        self.watch("watch aws-auth", store::api(&self.cluster.client), only_aws_auth, on_event).await;
    }

    /// Starts again from a list after any failure: kube's watcher would retry a watch on a deleted CRD for ever, and
    /// say nothing if it succeeded.
    async fn watch<K>(&self, what: &'static str, api: Api<K>, config: Config, mut on_event: impl FnMut(Event<K>))
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let fresh_backoff = || Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        let mut backoff = fresh_backoff();
        loop {
            let mut events = watcher(api.clone(), config.clone()).boxed();
            let mut is_on_probation = false;
            let failure = loop {
                let next = if is_on_probation {
                    timeout(WATCH_PROBATION, events.next()).await
                } else {
                    Ok(events.next().await)
                };
                let has_worked = matches!(next, Err(_) | Ok(Some(Ok(Event::Apply(_) | Event::Delete(_)))));
                if has_worked {
                    self.context.ready(what);
                    backoff = fresh_backoff();
                }
                is_on_probation = matches!(next, Ok(Some(Ok(Event::InitDone))));
                match next {
                    Err(_) => {}
                    Ok(Some(Ok(event))) => on_event(event),
                    Ok(Some(Err(Error::InitialListFailed(error) | Error::WatchStartFailed(error)))) => {
                        break Some(
                            api_failure(what, &error).with_hint("apply what `kreach operator manifests` prints"),
                        );
                    }
                    // A watch that had worked was cut off, or fell behind. The list will show if more is wrong.
                    Ok(Some(Err(_)) | None) => break None,
                }
            };
            if let Some(why) = failure.as_ref().map(Failure::one_line) {
                tracing::warn!("{why}");
                self.context.not_ready(what, why);
            }
            on_event(Event::Init);
            backoff.wait().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_steady_stream_of_mappings_delays_neither_a_pass_nor_a_repair_for_ever() {
        for (first, at_most) in [AFTER_MAPPING, AFTER_DRIFT] {
            let schedule = Schedule::default();
            let started = Instant::now();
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
