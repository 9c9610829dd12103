//! A cluster: where its API server is, how to log in to it, and the route that leads there.

mod ahead;
mod local;
mod login;
mod proof;
mod renewal;
mod waiting;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kreach_cloud::aws::Aws;
use kreach_input::Ui;
use kreach_net::http::Connector;
use kreach_net::proxy::{EnvironmentProxy, Proxy};
use kreach_net::{Dial, Direct, Failure, Stream, Target};
use kreach_os::{lock, paths};
use kreach_route::Route;
use kreach_route::context::Context;
pub use local::LocalFront;
pub use login::Identity;
pub(crate) use login::logged_in;
pub use proof::{Proof, Step};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::config::{ClusterSpec, Destination, Entry};
use crate::hops::LocalIdentity;
use crate::lease::Gate;
pub use crate::source::{ApiServer, Credential, EksSpec, GkeSpec};
use crate::source::{Described, ExpectedServer, KubeconfigSpec, LendProxy, LocalSource, Origin, OwnContext, Source};

/// The least time between two look-ups of the same cluster.
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(2);
/// How long the programs of `command` hops get to end their own sessions.
const PROGRAMS_GRACE: Duration = Duration::from_secs(3);

/// Dialling it makes one attempt over its route. Call [`Cluster::close`] when done, so that cloud sessions end.
pub struct Cluster {
    entry: Entry,
    context: Arc<Context>,
    source: Arc<dyn Source>,
    local: Option<Arc<LocalSource>>,
    local_front: Option<LocalFront>,
    /// The context offers it to a `lease` hop for as long as this holds it.
    _gate: Option<Arc<Gate>>,
    route: Route,
    server: std::sync::Mutex<Option<Arc<ApiServer>>>,
    looked_up: Mutex<Option<Instant>>,
    credential: Mutex<Option<Credential>>,
    /// The only exec plugin that may be run, or none, once that has been pinned.
    pinned_plugin: OnceLock<Option<String>>,
    login_proven: AtomicBool,
    /// Held for writing while a proof logs in.
    proving: RwLock<()>,
    /// Cancelled once a proof has connected the hops, or has ended.
    hops_connected: CancellationToken,
    renewals: renewal::Renewals,
    queues: waiting::Queues,
    ahead: ahead::Ahead,
}

impl Cluster {
    /// Reads nothing and connects nothing yet.
    pub fn new(entry: Entry, ui: Arc<dyn Ui>) -> Arc<Self> {
        Self::with_identity(entry, ui, None)
    }

    /// Where the route ends TLS on this machine, it shows clients `identity`, or else a new one.
    pub fn with_identity(entry: Entry, ui: Arc<dyn Ui>, identity: Option<LocalIdentity>) -> Arc<Self> {
        let spec = &entry.spec;
        let context = Context::new(&entry.root, ui, spec.aws(), spec.source().azure());
        let allowlist = spec.allowlist.as_ref().map(|path| Gate::Allowlist(paths::resolve(&entry.root, path)));
        let gate = allowlist.or_else(|| spec.eks.clone().map(|eks| Gate::Eks(eks.into()))).map(Arc::new);
        gate.iter().for_each(|gate| context.set_extension(gate));
        let real = real_source(&entry, &context);
        let local = spec.ends_tls().then(|| {
            let identity = identity.clone().unwrap_or_else(|| LocalIdentity::generate(&entry.name));
            Arc::new(LocalSource::new(real.clone(), identity, spec.route_timeout()))
        });
        let source = local.clone().map_or(real, |local| local);
        local.iter().for_each(|local| context.set_extension(local));
        let hops: Vec<_> = spec.via.iter().map(|hop| hop.value.hop()).collect();
        let route = Route::through(&hops, &context);
        let front = |cluster| LocalFront::new(&entry.name, cluster, context.ui.clone(), identity);
        let local_front = spec.has_local_front().then_some(front);
        Arc::new_cyclic(|cluster| Self {
            local_front: local_front.map(|front| front(cluster.clone())),
            entry: entry.clone(),
            context: context.clone(),
            source,
            local,
            _gate: gate,
            route,
            server: Default::default(),
            looked_up: Mutex::default(),
            credential: Mutex::default(),
            pinned_plugin: OnceLock::new(),
            login_proven: AtomicBool::new(false),
            proving: RwLock::default(),
            hops_connected: CancellationToken::new(),
            renewals: Default::default(),
            queues: Default::default(),
            ahead: Default::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.entry.name
    }

    pub fn spec(&self) -> &ClusterSpec {
        &self.entry.spec
    }

    /// The folder of kreach.yaml.
    pub fn root(&self) -> &Path {
        &self.entry.root
    }

    /// Its entry's, else its source's once that is known.
    pub fn namespace(&self) -> Option<String> {
        self.entry.spec.namespace.clone().or_else(|| self.known_server()?.namespace.clone())
    }

    /// Whether it is allowed not to exist yet.
    pub fn is_lazy(&self) -> bool {
        self.entry.spec.lazy
    }

    pub fn route_timeout(&self) -> Duration {
        self.entry.spec.route_timeout()
    }

    /// What clients see in place of the API server's certificate, where the route ends TLS on this machine.
    /// It is known before the cluster exists.
    pub fn local_identity(&self) -> Option<&LocalIdentity> {
        self.local.as_ref().map(|local| &local.identity)
    }

    /// With `tls: local`, on a route that carries bytes.
    pub fn local_front(&self) -> Option<&LocalFront> {
        self.local_front.as_ref()
    }

    /// Its local front, if `target` is that.
    pub fn local_front_at(&self, target: &Target) -> Option<&LocalFront> {
        self.local_front().filter(|front| front.is_at(target))
    }

    /// Why `target` cannot be served, if it is the real name of an API server that clients know by a local one.
    pub fn refuse_real_name(&self, target: &Target) -> Option<Failure> {
        self.local.as_ref()?.refuse_real_name(target)
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Lets the kubeconfig's exec plugin open a proxy for as long as it runs.
    pub fn offer_proxy_to_plugin(&self, lend: LendProxy) {
        self.source.offer_proxy(lend);
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Looks the API server up the first time.
    pub async fn server(&self) -> Result<Arc<ApiServer>, Failure> {
        match self.known_server() {
            Some(server) => Ok(server),
            None => self.look_up().await,
        }
    }

    pub fn known_server(&self) -> Option<Arc<ApiServer>> {
        lock(&self.server).clone()
    }

    /// Whether `target` is its API server under [`ApiServer::other_spelling`].
    pub fn is_other_spelling(&self, target: &Target) -> bool {
        self.known_server().is_some_and(|server| {
            server.other_spelling(self.name()) == target.host() && server.target.port() == target.port()
        })
    }

    /// Asks the source again, since a cluster can be replaced while kreach runs.
    pub async fn look_up(&self) -> Result<Arc<ApiServer>, Failure> {
        let mut looked_up = self.looked_up.lock().await;
        if let Some(server) =
            self.known_server().filter(|_| looked_up.is_some_and(|at| at.elapsed() < LOOK_UP_INTERVAL))
        {
            return Ok(server);
        }
        let server = Arc::new(self.source.server().await?);
        if let Some(OwnContext { name, user, url, .. }) = &server.own_context {
            tracing::debug!("`{}` is at {url}, known as the context {name} with the user {user}", self.name());
        }
        *looked_up = Some(Instant::now());
        *lock(&self.server) = Some(server.clone());
        Ok(server)
    }

    /// Renewed before it expires. `None` for a user who has no credential.
    pub async fn credential(&self) -> Result<Option<Credential>, Failure> {
        let mut held = self.credential.lock().await;
        if held.as_ref().is_none_or(Credential::is_stale) {
            match self.fetch_credential().boxed().await {
                Ok(renewed) => *held = renewed,
                Err(failure) if held.as_ref().is_some_and(Credential::is_valid) => {
                    tracing::debug!("not renewed: {failure}")
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(held.clone())
    }

    async fn fetch_credential(&self) -> Result<Option<Credential>, Failure> {
        if let Some(pinned) = self.pinned_plugin.get()
            && !self.has_plugin(pinned.as_ref()).await?
        {
            return Err(Failure::invalid(format!("the program that logs in to `{}` has changed", self.name())));
        }
        self.source.credential().await
    }

    /// Renewing a credential reads the kubeconfig again. From now on, that fails if it would run any other plugin.
    pub fn pin_plugin(&self, plugin: Option<String>) {
        let _ = self.pinned_plugin.set(plugin);
    }

    /// Whether its kubeconfig's exec plugin is [this one](Origin::plugin), or with `None` whether it has none.
    pub async fn has_plugin(&self, plugin: Option<&String>) -> Result<bool, Failure> {
        let spellings = self.origin().await?.map(|origin| origin.plugin_spellings).unwrap_or_default();
        Ok(plugin.map_or(spellings.is_empty(), |plugin| spellings.contains(plugin)))
    }

    /// The last credential, if it is still good. Fetches nothing.
    pub async fn held_credential(&self) -> Option<Credential> {
        self.credential.lock().await.clone().filter(|credential| !credential.is_stale())
    }

    /// Takes a credential that another process has fetched.
    pub async fn keep_credential(&self, credential: Credential) {
        *self.credential.lock().await = Some(credential);
    }

    /// The API server's own address, even where clients know it by a local name.
    pub async fn real_target(&self) -> Result<Target, Failure> {
        match &self.local {
            Some(local) => local.real_server().await,
            None => Ok(self.server().await?.target.clone()),
        }
    }

    /// The caller and the cluster's name in EKS, for an `eks` cluster.
    pub async fn eks(&self) -> Result<Option<(Aws, String)>, Failure> {
        match &self.entry.spec.eks {
            Some(spec) => spec.locate(&self.context).await.map(Some),
            None => Ok(None),
        }
    }

    /// Where a cluster that comes from a kubeconfig is found now. Runs no plugin.
    pub async fn origin(&self) -> Result<Option<Origin>, Failure> {
        let spec = &self.entry.spec;
        if !spec.is_from_kubeconfig() {
            return Ok(None);
        }
        spec.kubeconfig.clone().unwrap_or(KubeconfigSpec::CURRENT).origin(&self.context).await.map(Some)
    }

    /// Connects to the API server over the route, with the user's client certificate if they have one.
    pub async fn connector(self: &Arc<Self>) -> Result<Connector, Failure> {
        let (server, credential) = tokio::try_join!(self.server(), self.credential())?;
        Ok(Connector::new(self.clone(), server.tls(credential.as_ref())?).with_server_name(server.tls_name.clone()))
    }

    /// The cluster's `env`, with references resolved.
    pub async fn env(&self) -> Result<Vec<(String, SecretString)>, Failure> {
        try_join_all(self.entry.spec.env.iter().map(async |(name, value)| {
            let value = SecretString::from(self.context.resolver.text(value).await?);
            if value.expose_secret().contains('\0') {
                return Err(Failure::invalid(format!("the value of {name} holds a NUL byte")));
            }
            Ok((name.clone(), value))
        }))
        .await
    }

    pub async fn has_destination(&self, target: &Target) -> Result<bool, Failure> {
        for destination in &self.entry.spec.destinations {
            if self.context.resolver.text(&destination.value).await?.parse::<Destination>()?.admits(target) {
                return Ok(true);
            }
        }
        Ok(self.forwards().await?.iter().any(|(_, forwarded)| forwarded == target))
    }

    /// The cluster's `forwards`, with references resolved.
    pub async fn forwards(&self) -> Result<Vec<(&str, Target)>, Failure> {
        try_join_all(self.entry.spec.forwards.iter().map(async |(name, value)| {
            let target = self.context.resolver.text(value).await?.trim().parse();
            Ok((name.as_str(), target.map_err(|failure: Failure| failure.in_step(&format!("forward `{name}`")))?))
        }))
        .await
    }

    pub async fn close(&self) {
        self.local_front.iter().for_each(|front| front.pool.close());
        self.route.close().await;
        self.context.programs.close();
        let _ = tokio::time::timeout(PROGRAMS_GRACE, self.context.programs.wait()).await;
    }
}

fn real_source(Entry { name, spec, .. }: &Entry, context: &Arc<Context>) -> Arc<dyn Source> {
    let context = context.clone();
    let ca = spec.ca.clone();
    if let Some((login, server)) = spec.login.clone().zip(spec.server.clone()) {
        return Arc::new(Described { name: name.clone(), server, ca, login, context, plugin_proxy: OnceLock::new() });
    }
    Arc::new(ExpectedServer {
        source: spec.source().build(&context, spec.way()).into(),
        url: spec.server.clone(),
        ca,
        context,
    })
}

#[async_trait]
impl Dial for Cluster {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let Some(server) = self.known_server().filter(|_| self.route.hops().is_empty()) else {
            return self.route.dial(target).await;
        };
        // With no route of its own, it connects as kubectl would.
        let trust = server.trust.clone();
        match server.proxy.clone() {
            Some(url) => Proxy::new(url, Arc::new(Direct)).for_cluster(trust).dial(target).await,
            None => EnvironmentProxy::from_env().for_cluster(trust).dial(target).await,
        }
    }
}
