//! One pass: observe, plan, apply unless something holds the write back, and judge each mapping.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kreach_aws_auth::{history, store};
use kreach_k8s::{api_failure, is_paused};
use kreach_net::{Failure, FailureKind};
use kreach_operator::Metric;
use kube::Api;
use kube::api::ListParams;
use tokio::time::Instant;

use super::annotations::OverrideAnnotation;
use super::verdict::{PassOutcome, SkipReason};
use super::{DEFINITION, LeaderTerm, MappingObjects, object, watch};
use crate::evidence::Evidence;
use crate::planner::{Unattended, Write};
use crate::{Action, Applied, Backend, Change, Mapping, Observed, Plan, Reason, Request};

const WRITES: Metric = Metric::counter("kreach_identity_writes_total", "Change sets written.");
/// Removals this close together count as one mass removal, as a slow link spreads `kubectl delete --all` over passes.
const MASS_REMOVAL_WINDOW: Duration = Duration::from_secs(60);

impl LeaderTerm<'_> {
    pub(super) async fn pass(&self, objects: &MappingObjects) -> Result<Applied, Failure> {
        let departures = self.state.borrow().departed.len();
        let mut request = self.request(objects);
        // Clear the expected content, so that any change to aws-auth before this pass has planned triggers another
        // pass.
        let known = self.state.borrow_mut().expected.take();
        self.require_definition().await?;
        request.unattended = Some(self.unattended());
        let observed = self.cluster.observe(request.backend).await?;
        // Read aws-auth even if the cluster ignores it: it carries the pause and confirm annotations.
        let aws_auth =
            if observed.ignores_aws_auth() { &store::read(&self.cluster.client).await? } else { &observed.config_map };
        request.confirmed.extend(object::confirmations(&aws_auth.metadata));
        let skip_reason = self.skip_reason(aws_auth);

        let mut evidence = Evidence::default();
        let mut plan = match self.plan(&observed, &request, &mut evidence).await {
            Ok(plan) => plan,
            Err(failure) => {
                self.judge_unplanned(objects, &observed, &evidence, &failure).await;
                return Err(failure);
            }
        };
        let expected = match &plan.write {
            Some(Write::ConfigMap { next, .. }) if skip_reason.is_none() => watch::watched(next),
            _ => watch::watched(aws_auth),
        };
        let is_news = known.as_ref() != Some(&expected);
        self.state.borrow_mut().expected = Some(expected);

        let applied = match skip_reason {
            Some(_) => Ok(Applied::Done { failures: Vec::new() }),
            None => self.cluster.apply(&plan).await,
        };
        let failures = match &applied {
            Ok(Applied::Raced) => return applied,
            Ok(Applied::Done { failures }) => failures.clone(),
            Err(failure) => plan.changes.iter().map(|it| it.refused(Reason::Failed, failure.one_line())).collect(),
        };
        let failed: BTreeSet<_> = failures.iter().filter_map(|failure| failure.key.clone()).collect();
        plan.changes.retain(|change| !failed.contains(&change.key()));
        plan.refusals.extend(failures);
        if applied.is_ok() {
            self.state.borrow_mut().departed.drain(..departures);
        }
        if applied.is_ok() && skip_reason.is_none() {
            self.remember(objects, &plan);
        }
        self.judge(&PassOutcome { objects, observed: &observed, plan: &plan, skip_reason }).await;
        // Save versions that others wrote too, so that a rollback after a bad edit keeps their earlier changes.
        let is_unsaved = is_news && (plan.writes_nothing() || skip_reason.is_some());
        if is_unsaved && plan.backend == Backend::AwsAuth && !self.context.dry_run() {
            history::save_and_trim(&self.cluster.client, &observed.config_map).await?;
        }
        applied
    }

    async fn plan(&self, observed: &Observed, request: &Request, evidence: &mut Evidence) -> Result<Plan, Failure> {
        *evidence = self.cluster.evidence(observed, request).await?;
        self.cluster.plan_from(observed, request, evidence).await
    }

    fn skip_reason(&self, aws_auth: &ConfigMap) -> Option<SkipReason> {
        if self.context.dry_run() {
            Some(SkipReason::DryRun)
        } else {
            is_paused(&aws_auth.metadata).then_some(SkipReason::Paused)
        }
    }

    fn request(&self, objects: &MappingObjects) -> Request {
        let state = self.state.borrow();
        let mut request = Request { backend: self.settings.backend, ..Request::new(&self.settings.owner, Vec::new()) };
        request.departed.clone_from(&state.departed);
        for object in objects.values() {
            request.confirmed.extend(object.confirmed.iter().cloned());
            let list = if object.is_deleted { &mut request.departed } else { &mut request.mappings };
            let is_annotated = OverrideAnnotation::ALL.into_iter().any(|annotation| state.honours(object, annotation));
            list.push(Mapping {
                force: state.is_forced(object),
                take_over: state.is_fresh(object, OverrideAnnotation::TakeOver),
                standing_annotation: is_annotated.then(|| object.mapping.name.clone()),
                was_applied: state.was_applied(object),
                previous: state.previous(object),
                ..object.mapping.clone()
            });
        }
        // A force annotation covers the deletion of its own mapping alone, not a bulk deletion that includes it.
        if request.departed.len() > 1 {
            request.departed.iter_mut().for_each(|mapping| mapping.force = false);
        }
        request
    }

    fn unattended(&self) -> Unattended {
        let state = &mut *self.state.borrow_mut();
        // While a mass removal is held, keep old removals in the count. Otherwise the hold would expire without a
        // confirmation.
        state.removals.retain(|removed| state.holds_mass_removal || removed.elapsed() < MASS_REMOVAL_WINDOW);
        Unattended { recent_removals: state.removals.len(), distrusts_absence: state.distrusts_absence }
    }

    /// Notes what later passes must know of a plan that was applied.
    fn remember(&self, objects: &MappingObjects, plan: &Plan) {
        self.context.metrics().add(&WRITES, &[], f64::from(u8::from(!plan.writes_nothing())));
        let state = &mut *self.state.borrow_mut();
        let removals = plan.changes.iter().filter(|change| change.action == Action::Remove);
        // The hold has ended. A confirmation covers the earlier removals too, so start counting again.
        if state.holds_mass_removal && plan.mass_removal.is_none() {
            state.removals.clear();
        } else {
            state.removals.extend(removals.map(|_| Instant::now()));
        }
        state.holds_mass_removal = plan.mass_removal.is_some();
        state.distrusts_absence &= state.holds_mass_removal;

        let changed: BTreeSet<_> = plan.changes.iter().map(Change::key).collect();
        let was_used =
            |name: &String| objects.get(name).and_then(|it| it.key()).is_some_and(|it| changed.contains(&it));
        state.fresh.retain(|name, _| !was_used(name));
        // An administrator who was just added may be what a held removal was waiting for.
        if !changed.is_empty() && plan.refusals.iter().any(|refusal| refusal.reason == Reason::Guarded) {
            self.schedule.no_later_than(Duration::from_secs(1));
        }
    }

    /// Fails if the CRD is gone or being deleted. That deletes every mapping, and must not revoke anyone's access. The
    /// CRD is read after the mappings, so a deletion that it caused is always detected.
    async fn require_definition(&self) -> Result<(), Failure> {
        let definitions = Api::<CustomResourceDefinition>::all(self.context.client());
        let failure = match definitions.get_metadata(DEFINITION).await {
            Ok(definition) if definition.metadata.deletion_timestamp.is_none() => {
                let state = &mut *self.state.borrow_mut();
                let known = std::mem::replace(&mut state.definition_uid, definition.metadata.uid);
                state.distrusts_absence |= known.is_some() && known != state.definition_uid;
                return Ok(());
            }
            Ok(_) => Failure::missing("the CRD of IAMIdentityMapping is being deleted"),
            Err(error) => api_failure("read the CRD of IAMIdentityMapping", &error),
        };
        if failure.kind != FailureKind::Denied {
            return Err(failure.with_hint("access stays as it is"));
        }
        // Older installations may not read the CRD. Listing the mappings still shows whether it is gone.
        let listed = object::api(self.context).list_metadata(&ListParams::default().limit(1)).await;
        listed.map(drop).map_err(|error| api_failure("list IAMIdentityMappings", &error))
    }
}
