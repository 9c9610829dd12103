//! How a kubeconfig's exec plugin is given a proxy over its own cluster's route.

use secrecy::SecretString;
use tokio::task::JoinSet;

/// A local proxy over the cluster's route, open until this is dropped.
pub struct ProxyLoan {
    pub url: SecretString,
    pub _tasks: JoinSet<()>,
}

pub type LendProxy = Box<dyn Fn() -> std::io::Result<ProxyLoan> + Send + Sync>;
