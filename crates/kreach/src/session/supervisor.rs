//! Watches over the child of `run` or `shell`, and gives the verdict on it.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::process;
use kreach_reach::Tunnel;
use kreach_reach::tunnel::RouteEventKind;

use kreach_console::error::{Error, Result};
use kreach_console::output::{self, Warnings};
use kreach_console::signals::Signals;
use kreach_supervisor::child::{Child, StopTargets};
use kreach_supervisor::terraform::{Finding, Protector, Watch};

pub(crate) const KREACH_FAILED: u8 = 125;
/// What `terraform plan -detailed-exitcode` gives for a plan with changes.
const PLAN_HAS_CHANGES: u8 = 2;
/// A client that ends this soon after its connection was cut has most likely ended because of it.
const CUT_WINDOW: Duration = Duration::from_secs(5);
const CUT_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A lost route stops it.
    Command,
    /// It outlives a lost route; only a Terraform started from it is stopped.
    Shell,
}

/// For a failure of kreach's own, whose status must not look like the child's.
pub(super) fn own(error: impl Into<Error>) -> Error {
    error.into().with_status(KREACH_FAILED)
}

pub(super) struct Supervisor<'a> {
    kind: Kind,
    tunnel: &'a mut Tunnel,
    protector: Protector,
    warnings: Warnings,
    /// The cuts that ended a client while the command went on.
    fatal_cuts: HashSet<u64>,
    /// What counts only if the command succeeds.
    doubts: Vec<Finding>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(kind: Kind, tunnel: &'a mut Tunnel, protector: Protector) -> Self {
        Self { kind, tunnel, protector, warnings: Warnings::default(), fatal_cuts: HashSet::new(), doubts: Vec::new() }
    }

    pub(super) async fn run(mut self, child: Child, mut watch: Watch, signals: &mut Signals) -> Result {
        let status = self.until_exit(child, &mut watch, signals).await?;
        let cut = self.last_cut();
        for finding in signals.interrupt(async { Ok(watch.finish().await) }).await? {
            if let Some(failure) = self.consider(finding) {
                return Err(own(failure));
            }
        }
        if [ExitCode::SUCCESS, PLAN_HAS_CHANGES.into()].contains(&status) {
            for doubt in self.doubts {
                match doubt {
                    Finding::WentAround(failure) => return Err(own(failure)),
                    other => output::warning(other.failure().one_line()),
                }
            }
        }
        match cut.filter(|_| self.kind == Kind::Command && status == ExitCode::SUCCESS) {
            Some(failure) => {
                Err(own(failure)
                    .with_hint("the command ended when its connection was cut, so its work may be incomplete"))
            }
            None => Ok(status),
        }
    }

    async fn until_exit(&mut self, mut child: Child, watch: &mut Watch, signals: &mut Signals) -> Result {
        let pid = child.pid();
        let protector = self.protector.clone();
        let mut finished = std::pin::pin!(async {
            let status = child.wait(signals).await;
            protector.outlast(signals).await;
            status
        });
        let mut ticks = tokio::time::interval(CUT_POLL);
        loop {
            tokio::select! {
                biased;
                event = self.tunnel.next_event() => {
                    if self.kind == Kind::Command && (event.terraform || event.kind == RouteEventKind::RouteLost) {
                        // Holding `event`, and taking no other, keeps every failure from its client meanwhile.
                        output::note("stopping the command, so that it cannot act on a failed connection");
                        StopTargets::command(pid, self.tunnel.folder()).with_client(event.socket_inode).stop().await;
                        return Err(own(event.failure.clone()));
                    }
                    self.protector.handle(event, &mut self.warnings);
                }
                finding = watch.next() => {
                    if let Some(failure) = self.consider(finding) {
                        output::note("stopping the command, to protect Terraform's state");
                        StopTargets::command(pid, self.tunnel.folder()).stop().await;
                        return Err(own(failure));
                    }
                }
                status = &mut finished => return status.map_err(own),
                _ = ticks.tick(), if self.kind == Kind::Command => self.note_fatal_cuts(),
            }
        }
    }

    /// Returns the failure if it must end the command.
    fn consider(&mut self, finding: Finding) -> Option<Failure> {
        match (self.kind, finding) {
            (Kind::Command, Finding::MustStop { reason, .. } | Finding::Lost(reason)) => return Some(reason),
            (Kind::Command, doubt) => self.doubts.push(doubt),
            (Kind::Shell, Finding::MustStop { terraform, reason }) => {
                drop(self.protector.stop(vec![terraform], &reason))
            }
            (Kind::Shell, other) => output::warning(other.failure().one_line()),
        }
        None
    }

    fn note_fatal_cuts(&mut self) {
        for cut in self.tunnel.cuts().into_iter().filter(|cut| cut.at.elapsed() < CUT_WINDOW) {
            if cut.process.is_some_and(|id| process::has_exited(process::pid(id))) {
                self.fatal_cuts.insert(cut.id);
            }
        }
    }

    /// `kubectl get --watch` exits 0 when it is cut, and a script then carries on.
    fn last_cut(&self) -> Option<Failure> {
        let mut cuts = self.tunnel.cuts().into_iter();
        cuts.rfind(|cut| cut.at.elapsed() < CUT_WINDOW || self.fatal_cuts.contains(&cut.id)).map(|cut| cut.failure)
    }
}
