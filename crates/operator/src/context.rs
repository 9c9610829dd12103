//! What the runtime gives every reconciler: the client, and ways to report readiness, metrics, conditions and events.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, ObjectMeta, Time};
use kreach_k8s::api_failure;
use kube::runtime::events::EventType;
use kube::{Api, Client};

use super::Metrics;

/// The API server's limit on an event's note.
const MAX_NOTE_BYTES: usize = 1024;

/// Cheap to clone.
#[derive(Clone)]
pub struct Context {
    client: Client,
    dry_run: bool,
    replica: Arc<str>,
    metrics: Arc<Metrics>,
    problems: Arc<Mutex<BTreeMap<&'static str, String>>>,
}

impl Context {
    pub(super) fn new(client: Client, dry_run: bool) -> Self {
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "kreach".to_owned());
        // A restarted container keeps its pod's name, but is another candidate.
        let replica = format!("{pod}_{:.8}", uuid::Uuid::new_v4().simple().to_string()).into();
        Self { client, dry_run, replica, metrics: Arc::default(), problems: Arc::default() }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Whether reconcilers only plan and report. They then write statuses and events, and nothing else.
    pub fn dry_run(&self) -> bool {
        self.dry_run
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub(super) fn replica(&self) -> &str {
        &self.replica
    }

    /// Fails /readyz until [`Context::ready`] is called for the same part. For a part that cannot work at all, such as
    /// a watch that is refused; one bad object is a condition on that object.
    pub fn not_ready(&self, part: &'static str, why: impl Into<String>) {
        self.problems().insert(part, why.into());
    }

    pub fn ready(&self, part: &'static str) {
        self.problems().remove(part);
    }

    /// Clears the reconcilers' problems and gauges, because another replica now reports them.
    pub(super) fn stand_by(&self) {
        self.problems().retain(|part, _| *part == super::ELECTION);
        self.metrics.clear_gauges();
    }

    pub(super) fn problems(&self) -> MutexGuard<'_, BTreeMap<&'static str, String>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Logs an event and records it on `object`. Call it when something changes, not on every pass.
    ///
    /// kube's own recorder is not used: it folds events with one reason into a series, and keeps only the first note.
    pub async fn event(&self, object: &ObjectReference, kind: EventType, reason: &str, note: &str) {
        let name = object.name.as_deref().unwrap_or_default();
        match kind {
            EventType::Normal => tracing::info!(object = name, reason, note),
            EventType::Warning => tracing::warn!(object = name, reason, note),
        }
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("kreach-".to_owned()), ..ObjectMeta::default() },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            regarding: Some(object.clone()),
            type_: Some(format!("{kind:?}")),
            action: Some("Reconcile".to_owned()),
            reason: Some(reason.to_owned()),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
            reporting_controller: Some("kreach.dev/operator".to_owned()),
            reporting_instance: Some(self.replica.to_string()),
            ..Event::default()
        };
        let events = Api::namespaced(self.client(), object.namespace.as_deref().unwrap_or("default"));
        if let Err(error) = events.create(&Default::default(), &event).await {
            tracing::warn!("{}", api_failure("record an event", &error).one_line());
        }
    }
}

/// The `Ready` condition. It equals `previous` when nothing has changed, and there is then nothing to write.
pub fn ready_condition(
    previous: Option<&Condition>,
    generation: Option<i64>,
    ready: bool,
    reason: &str,
    message: &str,
) -> Condition {
    let status = if ready { "True" } else { "False" };
    let since = previous.filter(|previous| previous.status == status).map(|previous| &previous.last_transition_time);
    Condition {
        type_: "Ready".to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        observed_generation: generation,
        last_transition_time: since.cloned().unwrap_or_else(|| Time(jiff::Timestamp::now())),
    }
}
