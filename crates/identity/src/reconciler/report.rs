//! Writes each mapping's verdict into its status, with an event when that changes.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kreach_k8s::{PAUSED, api_failure};
use kreach_net::{Failure, FailureKind};
use kreach_operator::ready_condition;
use kube::api::Patch;
use kube::runtime::events::EventType;
use serde_json::json;

use super::annotations::OverrideAnnotation;
use super::verdict::{BLOCKED, SYNCED, Verdict};
use super::{LeaderTerm, MappingObject, object};
use crate::mapping::MappingStatus;

const PART: &str = "statuses of IAMIdentityMappings";
const WRITES_AT_ONCE: usize = 8;
const RETRY: Duration = Duration::from_secs(2);

impl LeaderTerm<'_> {
    /// Brings each mapping's status in line with its latest verdict.
    pub(super) async fn report(&self) {
        loop {
            self.judged.notified().await;
            let names: Vec<_> = self.state.borrow().verdicts.keys().cloned().collect();
            let outcomes = stream::iter(&names).map(|name| self.report_on(name)).buffer_unordered(WRITES_AT_ONCE);
            let mut failures: Vec<_> = outcomes.filter_map(async |outcome| outcome.err()).collect().await;
            failures.retain(|failure| failure.kind != FailureKind::Missing);
            // A rejection affects one object and is usually a write conflict, so only other failures count here.
            match failures.iter().find(|failure| failure.kind != FailureKind::Rejected) {
                Some(failure) => self.context.not_ready(PART, failure.one_line()),
                None => self.context.ready(PART),
            }
            if let Some(failure) = failures.first() {
                tracing::warn!("{}", failure.one_line());
                tokio::time::sleep(RETRY).await;
                self.judged.notify_one();
            }
        }
    }

    async fn report_on(&self, name: &str) -> Result<(), Failure> {
        let Some((object, verdict)) = self.current(name) else { return Ok(()) };
        let api = object::api(self.context);
        let is_ready = verdict.reason == SYNCED;
        // Keep kopf's finalizer until the entry is adopted: nothing else would record that the mapping was deleted.
        let keeps_marks = self.context.dry_run() || [BLOCKED, PAUSED, "Failed"].contains(&&*verdict.reason);
        if let Some(patch) = object.without_kopf(is_ready).filter(|_| !keeps_marks) {
            let patched = api.patch_metadata(name, &Default::default(), &Patch::Merge(patch)).await;
            patched.map_err(|error| api_failure(&format!("remove kopf's finalizer from {name}"), &error))?;
        }

        let status = status(&object, &verdict);
        if object.is_deleted || status == object.status {
            return Ok(());
        }
        let patched = api.patch_status(name, &Default::default(), &Patch::Merge(json!({ "status": status }))).await;
        let patched =
            MappingObject::from(patched.map_err(|error| api_failure(&format!("write the status of {name}"), &error))?);
        if let Some(known) = self.state.borrow_mut().objects.as_mut().and_then(|objects| objects.get_mut(name)) {
            known.status = patched.status;
        }
        let kind = if is_ready { EventType::Normal } else { EventType::Warning };
        self.context.event(&object.reference(), kind, &verdict.reason, &verdict.message).await;
        Ok(())
    }

    /// The object and its verdict, unless it has changed since it was judged.
    fn current(&self, name: &str) -> Option<(MappingObject, Verdict)> {
        let state = self.state.borrow();
        let object = state.objects.as_ref()?.get(name)?;
        let verdict = state.verdicts.get(name)?;
        (object.revision == verdict.revision && object.is_deleted == verdict.was_deleted)
            .then(|| (object.clone(), verdict.clone()))
    }
}

fn status(object: &MappingObject, verdict: &Verdict) -> MappingStatus {
    let generation = object.revision.generation;
    let condition = |kind: &str, is_true, reason: &str, message: &str| {
        let previous = object.status.conditions.iter().find(|condition| condition.type_ == kind);
        Condition { type_: kind.to_owned(), ..ready_condition(previous, generation, is_true, reason, message) }
    };
    let spent = |annotation: &OverrideAnnotation| {
        let message = format!("{} counts once; remove it", annotation.annotation());
        condition(annotation.condition(), true, "Spent", &message)
    };
    let ready = condition("Ready", verdict.reason == SYNCED, &verdict.reason, &verdict.message);
    let named = object.mapping.spec.principal().ok().map(|principal| principal.to_string());
    MappingStatus {
        canonical_arn: verdict.applied_arn.clone().or(named).or(object.status.canonical_arn.clone()),
        applied_generation: if verdict.was_applied { generation } else { object.status.applied_generation },
        conditions: std::iter::once(ready).chain(verdict.spent.iter().map(spent)).collect(),
    }
}
