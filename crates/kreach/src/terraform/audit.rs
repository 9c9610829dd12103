//! Judges one run of Terraform by its state and the cluster, and so does not depend on knowing what went wrong.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use kreach_net::Failure;
use kreach_reach::Cluster;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::invocation::Invocation;
use super::module::Configuration;
use super::state::{self, Release};
use crate::api_client::api_client;

/// The same run may have destroyed the cluster or its route.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Finding {
    /// This Terraform is about to do harm.
    MustStop { terraform: Pid, reason: Failure },
    /// Releases have left the state, and are still installed.
    Lost(Failure),
    /// The helm provider had releases to read, and never connected. That is expected only if Terraform failed.
    WentAround(Failure),
    /// The same, where it is not known whether it had any.
    MayHaveGoneAround(Failure),
}

impl Finding {
    pub(crate) fn failure(&self) -> &Failure {
        match self {
            Self::MustStop { reason, .. } => reason,
            Self::Lost(failure) | Self::WentAround(failure) | Self::MayHaveGoneAround(failure) => failure,
        }
    }
}

pub(super) struct Audit {
    pub terraform: Pid,
    pub invocation: Invocation,
    pub clusters: Vec<Arc<Cluster>>,
    pub findings: mpsc::UnboundedSender<Finding>,
    pub traits: Traits,
}

/// What a configuration says that bears on the verdict.
pub(super) struct Traits {
    /// Every helm block has kreach's login, and keeps its releases in secrets.
    reads_secrets_as_kreach: bool,
    /// A `removed` block may drop a release on purpose.
    forgets_on_purpose: bool,
}

impl Traits {
    pub(super) const WANTED: &[&str] = &["removed"];

    pub(super) fn of(invocation: &Invocation, configuration: &Configuration) -> Self {
        let modules = &configuration.modules;
        let mut helm_blocks =
            modules.iter().flat_map(|module| module.providers()).filter(|block| block.provider == "helm");
        let is_unusual = helm_blocks.any(|block| block.has_own_login() || block.arguments.contains_key("helm_driver"))
            || ["HELM_DRIVER", "KUBE_TOKEN", "KUBE_CLIENT_CERT_DATA"]
                .iter()
                .any(|name| invocation.variable(name).is_some());
        let mut removed =
            modules.iter().flat_map(|module| module.blocks("removed")).filter_map(|it| it.arguments.get("from"));
        let forgets_on_purpose =
            removed.any(|from| ["helm_release.", "module."].iter().any(|kind| from.to_string().contains(kind)));
        Self { reads_secrets_as_kreach: !is_unusual, forgets_on_purpose }
    }
}

impl Audit {
    /// Starts with Terraform. When that has exited, `exited` says whether a helm provider came through the route.
    pub(super) async fn run(self, mut exited: oneshot::Receiver<bool>) {
        let started = Timestamp::now();
        let before = state::releases(&self.invocation).await;
        let reads_every_release = self.invocation.refreshes() && !self.invocation.is_targeted();
        let check_rights = async {
            if let Some(releases) = before.as_ref().ok().filter(|_| reads_every_release) {
                self.check_rights(releases).await;
            }
            std::future::pending().await
        };
        let Ok(came_through) = (tokio::select! {
            came_through = &mut exited => came_through,
            never = check_rights => never,
        }) else {
            return;
        };

        let went_around = reads_every_release && !came_through;
        let finding = match before {
            Ok(before) if before.is_empty() => None,
            Ok(before) => match self.lost(&before, started).await {
                Some(failure) => Some(Finding::Lost(failure)),
                None => went_around.then(|| Finding::WentAround(never_connected())),
            },
            Err(error) => {
                tracing::debug!("cannot read Terraform's state: {error}");
                went_around.then(|| Finding::MayHaveGoneAround(never_connected()))
            }
        };
        finding.into_iter().for_each(|finding| drop(self.findings.send(finding)));
    }

    /// Helm takes a refusal to list its secrets for a missing release.
    async fn check_rights(&self, releases: &[Release]) {
        if !self.traits.reads_secrets_as_kreach {
            return;
        }
        let clients = self.clients();
        for namespace in releases.iter().map(|release| &release.namespace).collect::<BTreeSet<_>>() {
            let answers = join_all(clients.iter().map(|client| may_list_secrets(client, namespace))).await;
            if answers.iter().all(|answer| *answer == Some(false)) {
                let message =
                    format!("this login may not list the secrets in `{namespace}`, where Helm keeps its releases");
                let reason = Failure::denied(message)
                    .with_hint("use a login that may; Terraform would take the releases for deleted");
                return drop(self.findings.send(Finding::MustStop { terraform: self.terraform, reason }));
            }
        }
    }

    async fn lost(&self, before: &[Release], started: Timestamp) -> Option<Failure> {
        if !self.invocation.writes_state() || self.traits.forgets_on_purpose {
            return None;
        }
        let after = state::releases(&self.invocation).await.ok()?;
        let clients = self.clients();
        let dropped = before.iter().filter(|release| !after.iter().any(|other| other.is_same(release)));
        let lost = join_all(dropped.map(async |release| {
            // The state does not say which cluster it was in, and another may have a release of the same name.
            let answers = join_all(clients.iter().map(|client| is_untouched(client, release, started))).await;
            answers.iter().all(|answer| *answer == Some(true)).then_some(release)
        }));
        let lost: Vec<_> = lost.await.into_iter().flatten().collect();
        let addresses: Vec<_> = lost.iter().map(|release| release.address.as_str()).collect();
        let first = lost.first()?;
        let message = format!(
            "Terraform dropped {} from its state, but the cluster still has it installed",
            addresses.join(" and ")
        );
        Some(Failure::invalid(message).with_hint(format!(
            "the helm provider could not read it, so check that block's own login and CA. \
             Then bring it back with `terraform import {} {}/{}`",
            shlex::try_quote(&first.address).unwrap_or_default(),
            first.namespace,
            first.name
        )))
    }

    fn clients(&self) -> Vec<kube::Client> {
        self.clusters.iter().cloned().map(api_client).collect()
    }
}

fn never_connected() -> Failure {
    Failure::invalid("Terraform's helm provider ran, and never came through the route").with_hint(
        "unless Terraform failed before it read its releases, it now takes them for deleted, so do not apply that plan; \
         check the helm block's arguments, and that its `exec` command works",
    )
}

/// `None` if the cluster does not say.
async fn may_list_secrets(client: &kube::Client, namespace: &str) -> Option<bool> {
    let review =
        json!({ "spec": { "resourceAttributes": { "verb": "list", "resource": "secrets", "namespace": namespace } } });
    let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let request = request.header(http::header::CONTENT_TYPE, "application/json").body(review.to_string().into_bytes());
    ask(client, request.ok()?).await?["status"]["allowed"].as_bool()
}

/// Whether the release is installed, and was last written before `since`. `None` if the cluster does not say.
async fn is_untouched(client: &kube::Client, release: &Release, since: Timestamp) -> Option<bool> {
    let is_name = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if !is_name(&release.name) || !is_name(&release.namespace) {
        return None;
    }
    let selector = format!("owner=helm,name={}", release.name);
    let parameters = kube::api::ListParams::default().labels(&selector);
    let secrets = kube::core::Request::new(format!("/api/v1/namespaces/{}/secrets", release.namespace));
    let list = ask(client, secrets.list_metadata(&parameters).ok()?).await?;
    let revisions = list["items"].as_array()?.iter().map(|secret| &secret["metadata"]["labels"]);
    let number = |label: &Value| label.as_str().and_then(|text| text.parse::<i64>().ok()).unwrap_or_default();
    let Some(latest) = revisions.max_by_key(|labels| number(&labels["version"])) else { return Some(false) };
    // A script may have installed it again already.
    let written = number(&latest["createdAt"]).max(number(&latest["modifiedAt"]));
    Some(latest["status"] != "uninstalled" && written <= since.as_second())
}

async fn ask(client: &kube::Client, request: http::Request<Vec<u8>>) -> Option<Value> {
    tokio::time::timeout(CLUSTER_TIMEOUT, client.request(request)).await.ok()?.ok()
}
