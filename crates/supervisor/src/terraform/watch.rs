//! Notices each Terraform that a command or a shell starts, under whatever wrapper, as it loads its first provider.
//!
//! That is to read the provider's schema, well before any release is read. The provider is held there until the run has
//! been checked. Only Linux shows enough of other processes for this.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kreach_os::process::{self, Pid};
use kreach_reach::{Cluster, Tunnel};
use kreach_terraform::invocation::Invocation;
use kreach_terraform::module::Configuration;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::audit::{Audit, Finding};
use super::check::Expected;
use super::hold::Hold;
use super::protector::Protector;
use crate::child::terraform::Provider;

const POLL_WHILE_IDLE: Duration = Duration::from_millis(100);
const POLL_BESIDE_TERRAFORM: Duration = Duration::from_millis(20);

pub struct Watch {
    expected: Arc<Expected>,
    protector: Protector,
    clusters: Vec<Arc<Cluster>>,
    child: Pid,
    /// `None` for a Terraform that is no concern of this tunnel's.
    runs: HashMap<Pid, Option<Run>>,
    /// Those of runs that have ended.
    last_audits: Vec<AbortOnDropHandle<()>>,
    reporter: mpsc::UnboundedSender<Finding>,
    findings: mpsc::UnboundedReceiver<Finding>,
    ticks: tokio::time::Interval,
}

#[derive(Default)]
struct Run {
    /// Started once a helm provider has been seen, or any other for a saved plan.
    pending_audit: Option<Audit>,
    hold: Option<Hold>,
    audit: Option<(AbortOnDropHandle<()>, oneshot::Sender<bool>)>,
}

impl Run {
    fn see(&mut self, provider: Provider) {
        let is_due = |audit: &mut Audit| provider.is_helm || audit.invocation.saved_plan().is_some();
        if let Some(audit) = self.pending_audit.take_if(is_due) {
            let (clear, cleared) = oneshot::channel();
            let (exit, exited) = oneshot::channel();
            self.hold = Some(Hold::until(cleared));
            self.audit = Some((AbortOnDropHandle::new(tokio::spawn(audit.run(clear, exited))), exit));
        }
        self.hold.take_if(Hold::is_cleared);
        if let Some(hold) = &mut self.hold {
            hold.suspend(provider.pid);
        }
    }
}

impl Watch {
    pub fn new(expected: Expected, protector: Protector, tunnel: &Tunnel, child: Pid) -> Self {
        let (reporter, findings) = mpsc::unbounded_channel();
        let mut ticks = tokio::time::interval(POLL_WHILE_IDLE);
        ticks.reset();
        let clusters = tunnel.clusters().to_vec();
        Self {
            expected: expected.into(),
            protector,
            clusters,
            child,
            runs: HashMap::new(),
            last_audits: Vec::new(),
            reporter,
            findings,
            ticks,
        }
    }

    /// May be cancelled.
    pub async fn next(&mut self) -> Finding {
        loop {
            tokio::select! {
                biased;
                Some(finding) = self.findings.recv() => return finding,
                _ = self.ticks.tick() => self.look(),
            }
            let is_busy = self.protector.clients.saw_terraform() || !self.runs.is_empty();
            self.ticks.reset_after(if is_busy { POLL_BESIDE_TERRAFORM } else { POLL_WHILE_IDLE });
        }
    }

    /// Waits for the verdicts on the Terraforms that have exited.
    pub async fn finish(mut self) -> Vec<Finding> {
        self.end_runs();
        futures_util::future::join_all(self.last_audits).await;
        std::iter::from_fn(|| self.findings.try_recv().ok()).collect()
    }

    fn look(&mut self) {
        for provider in self.protector.clients.running() {
            if !self.runs.contains_key(&provider.terraform)
                && let Ok(invocation) = Invocation::of_running(provider.terraform)
            {
                let run = self.is_ours(provider, &invocation).then(|| self.start_run(provider.terraform, invocation));
                self.runs.insert(provider.terraform, run);
            }
            if let Some(Some(run)) = self.runs.get_mut(&provider.terraform) {
                run.see(provider);
            }
        }
        self.end_runs();
        for (terraform, run) in &mut self.runs {
            if run.is_some() && self.protector.is_stopping(*terraform) {
                *run = None;
            } else if run.is_some()
                && let Err(reason) = self.protector.check_files()
            {
                let _ = self.reporter.send(Finding::MustStop { terraform: *terraform, reason });
            }
        }
    }

    fn is_ours(&self, provider: Provider, invocation: &Invocation) -> bool {
        let kubeconfig = invocation.variable("KUBE_CONFIG_PATH").unwrap_or_default();
        // A nested kreach protects the Terraforms that it started.
        let is_inner = Tunnel::is_tunnels_file(Path::new(kubeconfig)) && Path::new(kubeconfig).exists();
        let descends = || process::ancestors(provider.pid).any(|ancestor| ancestor == self.child);
        invocation.may_use_cluster() && (self.expected.is_own_file(kubeconfig) || (!is_inner && descends()))
    }

    fn start_run(&self, terraform: Pid, invocation: Invocation) -> Run {
        let configuration = Configuration::read(&invocation, Audit::WANTED);
        let checked = self.expected.check_variables(&invocation);
        if let Err(reason) = checked.and_then(|()| self.expected.check_configuration(&invocation, &configuration)) {
            let _ = self.reporter.send(Finding::MustStop { terraform, reason });
            return Run::default();
        }
        let audit = Audit {
            terraform,
            invocation,
            configuration,
            expected: self.expected.clone(),
            clusters: self.clusters.clone(),
            findings: self.reporter.clone(),
        };
        Run { pending_audit: Some(audit), ..Run::default() }
    }

    fn end_runs(&mut self) {
        self.last_audits.retain(|audit| !audit.is_finished());
        let clients = &self.protector.clients;
        for (terraform, run) in self.runs.extract_if(|terraform, _| process::has_exited(*terraform)) {
            if let Some((audit, exit)) = run.and_then(|run| run.audit) {
                let connected = clients.connected();
                let _ = exit.send(connected.iter().any(|provider| provider.terraform == terraform && provider.is_helm));
                self.last_audits.push(audit);
            }
            clients.forget(terraform);
        }
    }
}
