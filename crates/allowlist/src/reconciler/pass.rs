//! Reconciles one allowlist's target repeatedly. It must poll, because a cloud sends no event when a gateway is
//! replaced.

use std::convert::Infallible;
use std::time::Duration;

use kreach_k8s::is_paused;
use kreach_net::Failure;
use tokio::sync::{Notify, mpsc};

use super::SharedState;
use super::overrides::PassOverrides;
use super::report::{Outcome, PassEvent, Report};
use crate::{Allowlist, Consent, Options, Plan, Progress, Run};

const INTERVAL: Duration = Duration::from_secs(20);
/// Long enough for an EKS update. Waiting plans afresh every few seconds, so it misses no new address.
const WAIT_TIMEOUT: Duration = Duration::from_mins(20);
const MAX_UNREPORTED_NOTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Write,
    DryRun,
    Paused,
}

pub(super) async fn repeat(shared: &SharedState<'_>, list: Allowlist) {
    let mode = match (is_paused(&list.metadata), shared.context.dry_run()) {
        (true, _) => Mode::Paused,
        (false, true) => Mode::DryRun,
        (false, false) => Mode::Write,
    };
    let mut report = Report::new(shared, &list);
    loop {
        let grant = report.grant(mode == Mode::Write).await;
        let (notes, mut noted) = mpsc::channel(MAX_UNREPORTED_NOTES);
        let reporting = async {
            while let Some(note) = noted.recv().await {
                report.note(note).await;
            }
        };
        let (outcome, ()) = tokio::join!(pass(shared, &list, mode, grant, notes), reporting);
        report.outcome(outcome).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn pass(
    shared: &SharedState<'_>,
    list: &Allowlist,
    mode: Mode,
    grant: PassOverrides,
    notes: mpsc::Sender<PassEvent>,
) -> Outcome {
    let began_waiting = Notify::new();
    let progress = |progress: Progress<'_>| {
        if matches!(progress, Progress::Waiting(_)) {
            began_waiting.notify_one();
        }
        drop(notes.try_send(progress.into()));
    };
    let options = Options {
        caller: shared.caller.clone(),
        force: grant.force,
        patience: if mode == Mode::Paused { Duration::ZERO } else { WAIT_TIMEOUT },
        companions: shared.companions(list),
        progress: &progress,
    };
    let mut run = match Run::open_target(list, &shared.clouds, options).await {
        Ok(run) => run.confirming(grant.confirmed),
        Err(_) if mode == Mode::Paused => return Outcome::Paused(None),
        Err(failure) => return Outcome::Failed(failure, None),
    };
    run.waiver.occasion = grant.occasion;
    run.is_unattended = true;
    run.borrowed_by_companions = shared.borrowed_by_companions(list);
    run.sweeps_while_waiting = mode == Mode::Write;
    if mode == Mode::Paused {
        return Outcome::Paused(run.survey().await.ok());
    }
    let outcome = tokio::select! {
        outcome = async { if mode == Mode::Write { apply(&run).await } else { run.plan().await } } => outcome,
        never = survey_while_waiting(&run, &began_waiting, &notes) => match never {},
    };
    match outcome {
        Ok(plan) if mode == Mode::DryRun && plan.has_changes() => Outcome::WouldChange(plan),
        Ok(plan) => Outcome::Left(plan),
        Err(failure) => Outcome::Failed(failure, run.survey().await.ok()),
    }
}

async fn apply(run: &Run<'_>) -> Result<Plan, Failure> {
    match run.plan().await {
        Ok(plan) if plan.refusals.iter().all(|refusal| refusal.forcible) => run.apply(plan, Consent::Unattended).await,
        blocked => {
            // Leases must end on time even while the rest cannot be done.
            run.sweep().await;
            blocked
        }
    }
}

/// A pass can wait for many minutes, and a port that opens meanwhile must show.
async fn survey_while_waiting(run: &Run<'_>, began_waiting: &Notify, notes: &mpsc::Sender<PassEvent>) -> Infallible {
    began_waiting.notified().await;
    loop {
        drop(notes.try_send(PassEvent::Seen(run.survey().await.ok().map(Box::new))));
        tokio::time::sleep(INTERVAL).await;
    }
}
