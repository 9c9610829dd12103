//! A tunnel owns the listening port, the routes, the kubeconfigs that point at them, and the clean-up of all three.

mod aliases;
pub mod control;
mod folder;
mod kubeconfig;
mod no_proxy;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use folder::RunFolder;
use futures_util::future::{join_all, try_join_all};
use kreach_cluster::Cluster;
use kreach_cluster::config::EXPORTED_VARIABLES;
use kreach_cluster::source::{ContextSummary, OUTER_KUBECONFIG, contexts_at_hand};
use kreach_input::Ui;
use kreach_net::{Failure, FailureKind, Target};
use kreach_os::paths;
use kreach_os::socket::{self, SharedListener};
use kreach_os::{ipc, locked_folder};
pub(crate) use kubeconfig::ordinary_server as cluster_entry;
pub use kubeconfig::{Names, is_generated};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::proxy;
pub use crate::proxy::{CAN_CHECK_OWNER, ClientLookup, Cut, RouteEvent, RouteEventKind, lend_route_to_plugin};
use crate::proxy::{Client, ClientKind, Cuts, Directory, Entrance, EventSender, Password, Proxy};

#[doc(hidden)]
pub type Trouble = RouteEvent;
#[doc(hidden)]
pub use RouteEventKind as TroubleKind;

/// Starts the variable of each forward.
pub const FORWARD_PREFIX: &str = "KREACH_FORWARD_";
pub const SOCKS_VARIABLE: &str = "KREACH_SOCKS_PROXY";

pub struct Tunnel {
    proxy: Arc<Proxy>,
    port: u16,
    listener: SharedListener,
    folder: RunFolder,
    program: PathBuf,
    users_contexts: OnceLock<Vec<ContextSummary>>,
    event_queue: mpsc::Receiver<RouteEvent>,
    tasks: JoinSet<()>,
}

impl Tunnel {
    /// Listens on `port`, or on any if it is 0, but connects nothing. `program` is the kreach that clients will run
    /// for credentials. Call [`Tunnel::close`] on every way out.
    pub fn open(clusters: Vec<Arc<Cluster>>, port: u16, program: &Path) -> Result<Self, Failure> {
        Self::open_with(clusters, port, program, Password::random().map_err(local_failure)?)
    }

    /// For a kubeconfig that outlives the tunnel.
    pub(crate) fn open_with(
        clusters: Vec<Arc<Cluster>>,
        port: u16,
        program: &Path,
        password: Password,
    ) -> Result<Self, Failure> {
        let listener = listen(port)?;
        clusters.iter().for_each(lend_route_to_plugin);
        let open = || {
            let folder = RunFolder::create()?;
            let (events, event_queue) = EventSender::new();
            let proxy = Arc::new(Proxy {
                directory: Directory(clusters),
                password,
                events,
                cuts: Cuts::default(),
                lookup: OnceLock::new(),
                connections: Arc::default(),
            });
            let port = listener.local_addr()?.port();
            let copy = socket::share(&listener)?;
            let mut tasks = JoinSet::new();
            tasks.spawn(control::serve(ipc::listen(&folder.socket())?, proxy.clone()));
            tasks.spawn(proxy.clone().serve(listener, Entrance::Proxy));
            for cluster in &proxy.directory.0 {
                tasks.spawn(cluster.clone().keep_one_ahead());
                tasks.spawn(cluster.clone().keep_warm());
            }
            std::io::Result::Ok(Self {
                proxy,
                port,
                listener: copy,
                folder,
                program: program.to_owned(),
                users_contexts: OnceLock::new(),
                event_queue,
                tasks,
            })
        };
        open().map_err(local_failure)
    }

    /// Adds a plain port that leads to `target`, or with none to the API server. Returns the port.
    pub fn forward(&mut self, port: u16, target: Option<Target>) -> Result<u16, Failure> {
        let listener = listen(port)?;
        let port = listener.local_addr().map_err(local_failure)?.port();
        self.tasks.spawn(self.proxy.clone().serve(listener, Entrance::Forward(target)));
        Ok(port)
    }

    /// Gives each of the clusters' `forwards` a port. Returns the variables that name them.
    pub async fn open_forwards(&mut self) -> Result<BTreeMap<String, String>, Failure> {
        let mut variables = BTreeMap::new();
        for cluster in self.clusters().to_vec() {
            for (name, target) in cluster.forwards().await? {
                let address = format!("127.0.0.1:{}", self.forward(0, Some(target))?);
                if variables.insert(format!("{FORWARD_PREFIX}{name}"), address).is_some() {
                    return Err(Failure::invalid(format!("more than one of these clusters has a forward `{name}`"))
                        .with_hint("give them different names, or run one cluster at a time"));
                }
            }
        }
        Ok(variables)
    }

    /// Fails for a target that the proxy would refuse. Call it after [`Tunnel::prove`].
    pub async fn check_target(&self, target: &Target) -> Result<(), Failure> {
        self.proxy.directory.check(target).await
    }

    /// Proves every route, and writes the kubeconfigs. A lazy cluster may still be missing, or not admit the caller yet.
    pub async fn prove(&self, ui: &dyn Ui) -> Result<(), Failure> {
        try_join_all(self.clusters().iter().map(async |cluster| {
            let proof = cluster.prove().await;
            let Some(failure) = proof.failure else { return Ok(()) };
            let missing = failure.kind == FailureKind::Missing;
            if cluster.is_lazy() && (missing || (proof.reached && failure.kind == FailureKind::Denied)) {
                ui.note(&format!(
                    "{}: {failure}; starting anyway, and trying again at the first connection",
                    cluster.name()
                ));
                return Ok(());
            }
            let step = failure
                .step
                .as_ref()
                .map_or_else(|| cluster.name().to_owned(), |step| format!("{}: {step}", cluster.name()));
            let lazily = missing.then_some("if this command creates it, add --lazy");
            let hints: Vec<_> = [failure.hint.as_deref(), lazily].into_iter().flatten().collect();
            let hint = (!hints.is_empty()).then(|| hints.join("; "));
            Err(Failure { step: Some(step), hint, ..failure })
        }))
        .await?;
        for warning in self.clusters().iter().flat_map(|cluster| aliases::warnings(cluster, self.users_contexts())) {
            ui.warn(&warning);
        }
        self.write_own_kubeconfigs().await
    }

    /// For a client that may start while [`Tunnel::prove`] is still at work. Returns once the hops are connected, and
    /// the kubeconfigs written.
    pub async fn hops_connected(&self) -> Result<(), Failure> {
        join_all(self.clusters().iter().map(|cluster| cluster.hops_connected())).await;
        self.write_own_kubeconfigs().await
    }

    async fn write_own_kubeconfigs(&self) -> Result<(), Failure> {
        for kind in [ClientKind::Ordinary, ClientKind::Terraform] {
            self.write_kubeconfig(&self.folder.kubeconfig(kind), kind == ClientKind::Terraform).await?;
        }
        Ok(())
    }

    /// Writes a kubeconfig that works for as long as this tunnel is open. It holds no credential for any cluster.
    pub async fn write_kubeconfig(&self, path: &Path, terraform: bool) -> Result<(), Failure> {
        let document = self.kubeconfig(ClientKind::terraform_if(terraform)).await;
        paths::write_private(path, format!("{document:#}\n").as_bytes()).map_err(local_failure)
    }

    async fn kubeconfig(&self, kind: ClientKind) -> serde_json::Value {
        kubeconfig::generate(self, kind, self.users_contexts()).await
    }

    /// They only add aliases, so a failure to read them is ignored. An `eks` cluster needs no kubeconfig at all.
    fn users_contexts(&self) -> &[ContextSummary] {
        self.users_contexts.get_or_init(|| contexts_at_hand().unwrap_or_default())
    }

    /// The names that a client may choose among. Call it after [`Tunnel::prove`].
    pub async fn names(&self) -> Names {
        Names::of(&self.kubeconfig(ClientKind::Ordinary).await)
    }

    /// The kubeconfig for Terraform's providers, which [`Tunnel::prove`] writes.
    pub fn terraform_kubeconfig(&self) -> PathBuf {
        self.folder.kubeconfig(ClientKind::Terraform)
    }

    /// The files without which a client cannot come through this tunnel, of those that exist now.
    pub fn needed_files(&self) -> Vec<PathBuf> {
        let files = [
            self.folder.kubeconfig(ClientKind::Ordinary),
            self.terraform_kubeconfig(),
            self.folder.socket(),
            self.program.clone(),
        ];
        files.into_iter().filter(|file| file.exists()).collect()
    }

    /// Whether this is a file in the folder of any tunnel.
    pub fn is_tunnels_file(path: &Path) -> bool {
        paths::is_generated(path)
    }

    /// From now on, asks `lookup` which program is behind each connection. Only the first call counts.
    pub fn look_up_clients_with(&self, lookup: Arc<dyn ClientLookup>) {
        let _ = self.proxy.lookup.set(lookup);
    }

    /// What points a child at this tunnel.
    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        let names: Vec<_> = self.clusters().iter().map(|cluster| cluster.name()).collect();
        let proxy = self.proxy.password.url(Client::default(), self.port);
        // With the `h`, a client leaves names for the far side to resolve.
        let socks = (SOCKS_VARIABLE, proxy.expose_secret().replacen("http", "socks5h", 1).into());
        let values = [
            self.folder.kubeconfig(ClientKind::Ordinary).into(),
            self.folder.kubeconfig(ClientKind::Terraform).into(),
            proxy.expose_secret().into(),
            names.join(",").into(),
            self.clusters().first().map(|cluster| cluster.root().into()).unwrap_or_default(),
        ];
        let outer = std::env::var_os("KUBECONFIG").filter(|list| !paths::is_generated(list.as_ref()));
        EXPORTED_VARIABLES
            .into_iter()
            .zip(values)
            .chain([socks])
            .chain(outer.map(|list| (OUTER_KUBECONFIG, list)))
            .collect()
    }

    /// The proxy, for a client whose failures are reported as [`RouteEvent::terraform`].
    pub fn terraform_proxy_url(&self) -> SecretString {
        self.proxy.password.url(ClientKind::Terraform.into(), self.port)
    }

    /// The command and arguments of an exec plugin that asks this tunnel for a cluster's credential.
    pub fn credential_plugin(&self, cluster: &str, terraform: bool) -> (String, Vec<String>) {
        let socket = self.folder.socket().to_string_lossy().into_owned();
        let args = ["__credential", "--socket", &socket, cluster].into_iter().chain(terraform.then_some("--terraform"));
        (self.program.to_string_lossy().into_owned(), args.map(str::to_owned).collect())
    }

    pub fn clusters(&self) -> &[Arc<Cluster>] {
        &self.proxy.directory.0
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many clients' connections are open.
    pub(crate) fn connections(&self) -> usize {
        Arc::strong_count(&self.proxy.connections) - 1
    }

    /// The listening socket. While anyone holds a copy, clients wait instead of being refused.
    pub fn listener(&self) -> &SharedListener {
        &self.listener
    }

    /// The private folder that holds this tunnel's files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Removes the folders of tunnels that were killed, from the place where this one's is or was.
    pub fn sweep_beside(folder: &Path) {
        folder.parent().into_iter().for_each(locked_folder::sweep);
    }

    /// The next failure that a client is about to see. Clients that fail wait until this is called.
    pub async fn next_event(&mut self) -> RouteEvent {
        match self.event_queue.recv().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }

    #[doc(hidden)]
    pub async fn trouble(&mut self) -> RouteEvent {
        self.next_event().await
    }

    /// Why a client's connection was cut within `window`, if none has connected to the same target since.
    pub fn cut_within(&self, window: Duration) -> Option<Failure> {
        self.cuts().into_iter().rfind(|cut| cut.at.elapsed() < window).map(|cut| cut.failure)
    }

    /// The connections that were cut or left unanswered, with none to the same target since.
    pub fn cuts(&self) -> Vec<Cut> {
        self.proxy.cuts.standing()
    }

    pub async fn close(mut self) {
        self.tasks.shutdown().await;
        join_all(self.clusters().iter().map(|cluster| cluster.close())).await;
    }
}

fn listen(port: u16) -> Result<TcpListener, Failure> {
    proxy::bind(port).map_err(|error| {
        Failure::rejected(format!("cannot listen on 127.0.0.1:{port}: {error}")).with_hint("choose another port")
    })
}

fn local_failure(error: std::io::Error) -> Failure {
    Failure::rejected(error.to_string())
}
