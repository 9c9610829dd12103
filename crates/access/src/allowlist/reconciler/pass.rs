//! Brings one allowlist's target in line, again and again: a cloud sends no word when a gateway is replaced.

use std::time::Duration;

use kreach_net::Failure;
use kube::ResourceExt;
use tokio::sync::mpsc;

use super::Shared;
use super::report::{Note, Report};
use crate::allowlist::{Allowlist, Consent, Options, Plan, Progress, Run};

const INTERVAL: Duration = Duration::from_secs(20);
/// Long enough for an EKS update. Waiting plans afresh every few seconds, so it misses no new address.
const PATIENCE: Duration = Duration::from_mins(20);
const MAX_UNREPORTED_NOTES: usize = 1024;

pub(super) async fn repeat(shared: &Shared<'_>, list: Allowlist) {
    let mut report = Report::new(shared, &list);
    loop {
        let force = report.may_force();
        let (notes, mut noted) = mpsc::channel(MAX_UNREPORTED_NOTES);
        let reporting = async {
            while let Some(note) = noted.recv().await {
                report.note(note).await;
            }
        };
        let (outcome, ()) = tokio::join!(pass(shared, &list, force, notes), reporting);
        report.outcome(&outcome).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn pass(shared: &Shared<'_>, list: &Allowlist, force: bool, notes: mpsc::Sender<Note>) -> Result<Plan, Failure> {
    let progress = |progress: Progress<'_>| drop(notes.try_send(progress.into()));
    let companions = shared.loops.borrow().keys().filter(|name| **name != list.name_any()).cloned().collect();
    let options = Options { caller: shared.caller.clone(), force, patience: PATIENCE, companions, progress: &progress };
    let run = Run::open(list, &shared.clouds, options).await?.sweeping();
    match run.plan().await {
        Ok(plan) if plan.refusals.iter().all(|refusal| refusal.forcible) => run.apply(plan, Consent::Unattended).await,
        blocked => {
            // Leases must end on time even while the rest cannot be done.
            run.sweep().await;
            blocked
        }
    }
}
