//! Takes a lease, renews it, moves it when this machine's address changes, and ends it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kreach_allowlist::{Allowlist, Caller, Clouds, Lease, Options, Progress, Run};
use kreach_net::Failure;
use kreach_os::user;
use kreach_route::context::Context;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Short, because it is how long the lease outlives a `kill -9`.
const TERM: Duration = Duration::from_mins(15);
/// Two renewals in a row may fail before the lease runs out.
const RENEW_AFTER: Duration = Duration::from_mins(5);
const LEAST_BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
/// A firewall drops what it does not admit, so a connection that takes longer than this may have lost its lease.
const DOUBT_AFTER: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_mins(20);
/// A command's exit does not wait for the minutes that EKS takes.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(4);

pub(super) struct Keeper {
    /// How the first attempt ended. It closes when the work has.
    first: watch::Receiver<Option<Result<(), Failure>>>,
    doubt: Arc<Notify>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Keeper {
    pub(super) fn start(list: Allowlist, caller: Caller, context: Arc<Context>) -> Self {
        let (report, first) = watch::channel(None);
        let work = Work { caller, context, report, doubt: Arc::default(), stop: CancellationToken::new() };
        let keeper = Self {
            first,
            doubt: work.doubt.clone(),
            stop: work.stop.clone(),
            _stop_on_drop: work.stop.clone().drop_guard(),
        };
        // A thread of its own, since an allowlist's run cannot move between threads.
        tokio::task::spawn_blocking(move || Handle::current().block_on(work.run(list)));
        keeper
    }

    pub(super) async fn admitted(&self) -> Result<(), Failure> {
        let outcome = self.first.clone().wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Failure::unreachable("the lease was given up")))
    }

    pub(super) fn renew_now(&self) {
        self.doubt.notify_one();
    }

    pub(super) async fn renew_if_slow(&self) -> Infallible {
        sleep(DOUBT_AFTER).await;
        self.renew_now();
        std::future::pending().await
    }

    pub(super) async fn end(&self) {
        self.stop.cancel();
        let _ = self.first.clone().wait_for(|_| false).await;
    }
}

struct Work {
    caller: Caller,
    context: Arc<Context>,
    report: watch::Sender<Option<Result<(), Failure>>>,
    doubt: Arc<Notify>,
    stop: CancellationToken,
}

impl Work {
    async fn run(self, list: Allowlist) {
        let ui = &self.context.ui;
        let clouds = Clouds::new(None).with_mfa_prompt(kreach_values::mfa_prompt(ui.clone()));
        let progress = |progress: Progress<'_>| match progress {
            Progress::Waiting(what) if !self.stop.is_cancelled() => ui.note(&format!("waiting for {what}")),
            _ => {}
        };
        let caller = self.caller.clone();
        let options = Options { caller, force: false, patience: PATIENCE, companions: Vec::new(), progress: &progress };
        let run = match self.stop.run_until_cancelled(Run::open_target(&list, &clouds, options)).await {
            Some(Ok(run)) => run,
            failed => return drop(self.report.send_replace(failed.map(|opened| opened.map(drop)))),
        };
        let mut held = Vec::new();
        self.stop.run_until_cancelled(self.keep(&run, &mut held)).await;
        for lease in held {
            let address = lease.address();
            match timeout(PATIENCE_AT_THE_END, lease.end()).await {
                Ok(Ok(())) => tracing::debug!("the lease on {address} has ended"),
                Ok(Err(failure)) => ui.warn(&format!("the lease on {address} may still be there: {failure}")),
                Err(_) => ui.note(&format!(
                    "not waiting for the cloud to remove {address}; `kreach allowlist lease --list` shows if it has"
                )),
            }
        }
    }

    async fn keep<'a>(&self, run: &'a Run<'a>, held: &mut Vec<Lease<'a>>) {
        let first = self.renew(run, held).await;
        self.report.send_replace(Some(first));
        loop {
            sleep(LEAST_BETWEEN_RENEWALS).await;
            let _ = timeout(RENEW_AFTER, self.doubt.notified()).await;
            if let Err(failure) = self.renew(run, held).await {
                self.context.ui.warn(&format!("cannot renew the lease: {}", failure.one_line()));
            }
        }
    }

    /// The last of `held` is the lease on the present address. Each is listed before it is taken.
    async fn renew<'a>(&self, run: &'a Run<'a>, held: &mut Vec<Lease<'a>>) -> Result<(), Failure> {
        let address = self.caller.address(self.context.internet.clone()).await?;
        if held.last().is_none_or(|lease| lease.address() != address) {
            let lease = run.lease(Some(address)).await?.or_taken_by(&user::name().unwrap_or_default());
            if lease.is_needless().await? {
                tracing::debug!("{address} is admitted already");
                return Ok(());
            }
            self.context.ui.note(&format!("admitting {address} until the route is closed"));
            held.push(lease);
        }
        if let Some(lease) = held.last() {
            lease.hold(TERM).await?;
        }
        while let [former, _, ..] = &held[..] {
            former.end().await?;
            held.remove(0);
        }
        Ok(())
    }
}
