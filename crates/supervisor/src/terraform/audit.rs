//! Judges one run of Terraform by its state and the cluster, and so does not depend on knowing what went wrong.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::process::Pid;
use kreach_reach::Cluster;
use kreach_terraform::invocation::Invocation;
use kreach_terraform::module::{Configuration, ProviderBlock};
use kreach_terraform::state::{self, Release};
use tokio::sync::{mpsc, oneshot};

use super::check::{Expected, LOGIN_VARIABLES, SERVER_VARIABLES};
use super::inventory::{self, Inventory, Storage};

/// Terraform gives up on a provider that has not started within a minute.
const LONGEST_HOLD: Duration = Duration::from_secs(45);
const IF_GONE: &str = "If the release is in fact gone, drop it first with `terraform state rm`";

pub enum Finding {
    /// This Terraform is about to do harm.
    MustStop { terraform: Pid, reason: Failure },
    /// Releases that are still installed have left the state, or would with the plan that was saved.
    Lost(Failure),
    /// The helm provider had releases to read, and never connected. That is expected only if Terraform failed.
    WentAround(Failure),
    /// kreach could not read enough to tell whether a release was lost.
    Unverified(Failure),
}

impl Finding {
    pub fn failure(&self) -> &Failure {
        match self {
            Self::MustStop { reason, .. } => reason,
            Self::Lost(failure) | Self::WentAround(failure) | Self::Unverified(failure) => failure,
        }
    }
}

pub(super) struct Audit {
    pub terraform: Pid,
    pub invocation: Invocation,
    pub configuration: Configuration,
    pub expected: Arc<Expected>,
    pub clusters: Vec<Arc<Cluster>>,
    pub findings: mpsc::UnboundedSender<Finding>,
}

/// How things stood before Terraform could act.
struct Before {
    /// Without those that a `removed` block lets go on purpose.
    releases: Vec<Release>,
    inventory: Inventory,
    /// The file of a local state, which can still be read after a script has removed Terraform's data folder.
    local_file: Option<PathBuf>,
}

impl Audit {
    /// The kinds of block that it needs, besides providers.
    pub(super) const WANTED: &[&str] = &["removed"];

    /// Terraform is held until `cleared` is sent. Once it has exited, `exited` says whether helm came through the route.
    pub(super) async fn run(mut self, cleared: oneshot::Sender<()>, exited: oneshot::Receiver<bool>) {
        let before = match tokio::time::timeout(LONGEST_HOLD, self.before_it_acts()).await.unwrap_or(Ok(None)) {
            Ok(before) => before,
            Err(reason) => return self.report(Finding::MustStop { terraform: self.terraform, reason }),
        };
        let _ = cleared.send(());
        let Ok(came_through) = exited.await else { return };

        let went_around = self.reads_every_release() && !came_through;
        match before {
            Some(before) if before.releases.is_empty() => {}
            Some(before) => match self.afterwards(&before).await {
                Ok(Some(failure)) => self.report(Finding::Lost(failure)),
                _ if went_around => self.report(Finding::WentAround(never_connected())),
                Ok(None) => {}
                Err(error) => self.report(Finding::Unverified(unreadable(&error))),
            },
            None if went_around => self.report(Finding::Unverified(never_connected())),
            None => {}
        }
    }

    fn report(&self, finding: Finding) {
        let _ = self.findings.send(finding);
    }

    fn reads_every_release(&self) -> bool {
        self.invocation.refreshes() && !self.invocation.is_targeted()
    }

    /// `None` if the state cannot be read.
    async fn before_it_acts(&mut self) -> Result<Option<Before>, Failure> {
        let read_plan = async { state::saved_plan(&self.invocation, self.invocation.saved_plan()?).await };
        let (releases, plan) = tokio::join!(state::releases(&self.invocation, &["state"]), read_plan);
        if let Some(plan) = &plan {
            self.configuration.assign_variables(plan.variables.clone());
            self.expected.check_configuration(&self.invocation, &self.configuration)?;
        }
        let Ok(mut releases) = releases.inspect_err(|error| tracing::debug!("cannot read Terraform's state: {error}"))
        else {
            return Ok(None);
        };
        let local_file = state::local_file(&self.invocation, &releases).await;
        releases.retain(|release| !self.is_removed_on_purpose(release));
        let before = Before { inventory: Inventory::take(&self.clusters, &releases).await, releases, local_file };
        if let Some(plan) = &plan {
            let lost = inventory::lost(&before.releases, &plan.releases, &before.inventory, &before.inventory);
            harmful_plan(&lost, &self.likely_cause()).map_or(Ok(()), Err)?;
        } else if self.reads_every_release() {
            before.releases.iter().try_for_each(|release| self.check_readable(release, &before.inventory))?;
        }
        Ok(Some(before))
    }

    /// Helm takes a release for missing if it looks in the wrong place, or may not look.
    fn check_readable(&self, release: &Release, inventory: &Inventory) -> Result<(), Failure> {
        let Some(storage) = self.storage() else { return Ok(()) };
        let records = inventory.of(release);
        if records.iter().any(|record| record.storage == storage) {
            return Ok(());
        }
        if let Some(record) = records.first() {
            let place = record.storage.resource();
            let message =
                format!("the cluster keeps {} in {place}, and Terraform would look elsewhere", release.address);
            let driver = place.trim_end_matches('s');
            return Err(Failure::invalid(message)
                .with_hint(format!("set HELM_DRIVER, or the block's helm_driver, to {driver}")));
        }
        let has_own_login = self.helm_blocks().iter().any(ProviderBlock::has_own_login)
            || ["KUBE_TOKEN", "KUBE_CLIENT_CERT_DATA"].iter().any(|name| self.invocation.variable(name).is_some());
        if !has_own_login && inventory.forbids(&release.namespace, storage) {
            let message = format!(
                "this login may not list the {} in `{}`, where Helm keeps its releases",
                storage.resource(),
                release.namespace
            );
            return Err(Failure::denied(message)
                .with_hint(format!("use a login that may; Terraform would take the releases for deleted. {IF_GONE}")));
        }
        Ok(())
    }

    fn helm_blocks(&self) -> Vec<ProviderBlock<'_>> {
        let blocks = self.configuration.modules.iter().flat_map(|module| module.providers());
        blocks.filter(|block| block.provider == "helm").collect()
    }

    /// Where the helm provider looks. `None` if the blocks differ, or only Terraform can tell.
    fn storage(&self) -> Option<Storage> {
        let by_variable = Storage::of_driver(self.invocation.variable("HELM_DRIVER").unwrap_or_default());
        let mut chosen = Vec::new();
        for module in &self.configuration.modules {
            for block in module.providers().iter().filter(|block| block.provider == "helm") {
                let driver =
                    block.arguments.get("helm_driver").map_or(Some(hcl::Value::Null), |it| module.value(it))?;
                chosen.push(driver.as_str().map_or(by_variable, Storage::of_driver));
            }
        }
        let first = chosen.first().copied().unwrap_or(by_variable);
        chosen.iter().all(|storage| *storage == first).then_some(first)
    }

    fn is_removed_on_purpose(&self, release: &Release) -> bool {
        // Instance keys are in brackets, and `removed` takes none.
        let address: String = release.address.split(['[', ']']).step_by(2).collect();
        let blocks = self.configuration.modules.iter().flat_map(|module| module.blocks("removed"));
        let mut sources = blocks.filter_map(|block| block.arguments.get("from"));
        sources.any(|from| format!(".{address}.").contains(&format!(".{}.", from.to_string().trim_matches('"'))))
    }

    /// What was lost, if anything.
    async fn afterwards(&self, before: &Before) -> io::Result<Option<Failure>> {
        if let Some(file) = self.invocation.plan_to_save() {
            return match state::saved_plan(&self.invocation, file).await {
                Some(plan) => Ok(harmful_plan(&self.lost(before, &plan.releases).await, &self.likely_cause())),
                None if self.invocation.folder.join(file).is_file() => Err(io::Error::other("`show` failed")),
                None => Ok(None),
            };
        }
        if !self.invocation.writes_state() {
            return Ok(None);
        }
        let after = match &before.local_file {
            Some(file) => state::releases_in(file).await?,
            None => state::releases(&self.invocation, &["state-out", "state"]).await?,
        };
        let lost = self.lost(before, &after).await;
        let Some(first) = lost.first() else { return Ok(None) };
        let message =
            format!("Terraform dropped {} from its state, but the cluster still has it installed", addresses(&lost));
        Ok(Some(Failure::invalid(message).with_hint(format!(
            "the helm provider could not read it, so check {}. Then bring it back with `terraform import {} {}/{}`",
            self.likely_cause(),
            shlex::try_quote(&first.address).unwrap_or_default(),
            first.namespace,
            first.name
        ))))
    }

    /// kreach removes these variables, so any that Terraform has were set on purpose or by a script.
    fn likely_cause(&self) -> String {
        let is_set = |name: &&str| self.invocation.variable(name).is_some();
        let mut causes: Vec<_> = LOGIN_VARIABLES.into_iter().chain(SERVER_VARIABLES).filter(is_set).collect();
        causes.push("that block's own login and CA");
        causes.join(" and ")
    }

    async fn lost<'a>(&self, before: &'a Before, after: &[Release]) -> Vec<&'a Release> {
        // Most runs drop nothing, and need no second look at the cluster.
        if inventory::lost(&before.releases, after, &before.inventory, &before.inventory).is_empty() {
            return Vec::new();
        }
        let now = Inventory::take(&self.clusters, &before.releases).await;
        inventory::lost(&before.releases, after, &before.inventory, &now)
    }
}

fn addresses(releases: &[&Release]) -> String {
    releases.iter().map(|release| release.address.as_str()).collect::<Vec<_>>().join(" and ")
}

fn harmful_plan(lost: &[&Release], cause: &str) -> Option<Failure> {
    lost.first()?;
    let message =
        format!("the saved plan drops {} from the state, but the cluster still has it installed", addresses(lost));
    Some(Failure::invalid(message).with_hint(format!(
        "do not apply that plan. The helm provider could not read the release, so check {cause}, and plan again. \
         {IF_GONE}"
    )))
}

fn never_connected() -> Failure {
    Failure::invalid("Terraform's helm provider ran, and never came through the route").with_hint(
        "unless Terraform failed before it read its releases, it now takes them for deleted, so do not apply that plan; \
         check the helm block's arguments, and that its `exec` command works",
    )
}

fn unreadable(error: &io::Error) -> Failure {
    Failure::invalid(format!("cannot check that Terraform kept its Helm releases: {error}"))
        .with_hint("kreach reads the state or the plan once Terraform has exited, so clean up outside `kreach run`")
}
