//! `tls: local`: a [`Front`] ends the client's TLS, and its requests go on over a [`Pool`] of warm connections.
//!
//! The front has a name and a port of its own. Clients that ask for the API server by its real name pass it by.

mod carrier;
mod connect;
mod headers;
mod reply;
mod upgrade;

use std::sync::{Arc, Once, OnceLock, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use carrier::WarmCarrier;
use kreach_front::{Front, LocalIdentity, placeholder_host};
use kreach_input::Ui;
use kreach_net::{Dial, Failure, Opaque, Stream, Target};
use kreach_upstream::Pool;
use tokio::sync::OnceCell;

use super::{ApiServer, Cluster, Credential};

/// With this port, the front's name stands for a cluster that does not exist yet.
const PLACEHOLDER_PORT: u16 = 443;
const FIRST_PORT: u16 = 1024;

pub struct LocalFront {
    name: String,
    cluster: Weak<Cluster>,
    ui: Arc<dyn Ui>,
    identity: OnceLock<LocalIdentity>,
    front: OnceCell<Front>,
    /// The first that was looked up. A kubeconfig that changes later cannot send requests, or the login, elsewhere.
    server: OnceCell<Arc<ApiServer>>,
    pub(super) pool: Opaque<Pool>,
}

impl LocalFront {
    pub(super) fn new(name: &str, cluster: Weak<Cluster>, ui: Arc<dyn Ui>, identity: Option<LocalIdentity>) -> Self {
        Self {
            name: name.to_owned(),
            cluster,
            ui,
            identity: identity.map(OnceLock::from).unwrap_or_default(),
            front: OnceCell::new(),
            server: OnceCell::new(),
            pool: Opaque::new(Pool::default()),
        }
    }

    /// Made at first use, because the first key of a process takes some 35 ms.
    pub fn identity(&self) -> &LocalIdentity {
        self.identity.get_or_init(|| LocalIdentity::generate(&self.name))
    }

    /// kubectl names its cache after the URL, so the port tells apart clusters that have one name in different files.
    pub fn url(&self, real: Option<&ApiServer>) -> String {
        let hash = digest(&SHA256, real.map_or("", |server| &server.url).as_bytes());
        let number = hash.as_ref().first_chunk().copied().map_or(0, u16::from_be_bytes);
        format!("https://{}:{}", placeholder_host(&self.name), FIRST_PORT + number % (u16::MAX - FIRST_PORT))
    }

    pub fn is_at(&self, target: &Target) -> bool {
        target.port() != PLACEHOLDER_PORT && target.host() == placeholder_host(&self.name)
    }

    /// What its clients get in place of the cluster's credential.
    pub fn credential(&self) -> Option<Credential> {
        Credential::new(Some(self.identity().secret()), None, None)
    }

    /// Needs no route.
    pub async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let start = async || {
            let carrier = WarmCarrier {
                cluster: self.cluster.clone(),
                secret: self.identity().secret(),
                explained_anonymity: Once::new(),
            };
            Front::new(self.identity(), Arc::new(carrier), self.ui.clone())
        };
        self.front.get_or_try_init(start).await?.dial(target).await
    }
}
