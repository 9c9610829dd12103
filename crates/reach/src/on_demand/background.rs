//! Proxies that run in the background until they are stopped. Each has a state folder and its lock, as an on-demand
//! tunnel does, and ends in the same way.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kreach_cluster::Cluster;
use kreach_cluster::digest::digest;
use kreach_net::Failure;
use kreach_os::paths;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fault::route_fault;
use super::record::RUNNING;
use super::tunnel_lock::TunnelLock;
use super::{StateFolder, local};

const RECORD: &str = "proxy.json";
const LOOK_FOR_FAULTS_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BackgroundProxy {
    /// With commas between, if there are several.
    pub cluster: String,
    /// The folder of its kreach.yaml.
    pub root: PathBuf,
    pub port: u16,
    pub pid: u32,
    pub started: Timestamp,
    pub log: PathBuf,
    /// A file that a shell can read, to get the variables that the proxy printed.
    pub variables: PathBuf,
    /// Why its route is not up, if it is not.
    #[serde(default)]
    pub fault: Option<String>,
}

/// Held by the proxy's own process, from before its first question to its end.
pub struct Registration(TunnelLock);

impl BackgroundProxy {
    pub fn running() -> Result<Vec<Self>, Failure> {
        let folders = StateFolder::within(&parent(), RECORD)?.into_iter().filter(|state| state.is_locked(RUNNING));
        folders.filter_map(|state| state.read(RECORD).transpose()).collect()
    }

    pub fn serves(&self, cluster: &str) -> bool {
        self.cluster.split(',').any(|name| name == cluster)
    }

    /// Returns once it has closed its route and its port. False if it had ended already.
    pub async fn stop(&self) -> Result<bool, Failure> {
        folder(&self.root, &self.cluster).stop().await
    }
}

impl Registration {
    /// A second proxy is refused, and not shared: the same name may lead elsewhere under another login.
    pub async fn take(root: &Path, cluster: &str, port: u16, variables: PathBuf) -> Result<Self, Failure> {
        let state = folder(root, cluster);
        if let Some(other) = state.read::<BackgroundProxy>(RECORD)?.filter(|_| state.is_locked(RUNNING)) {
            let file = other.variables.display();
            return Err(Failure::rejected(format!(
                "a proxy for `{cluster}` is running already, on port {}",
                other.port
            ))
            .with_hint(format!("its variables are in {file}; `kreach stop {cluster}` ends it")));
        }
        paths::create_private_folder(&state.0).map_err(local)?;
        let lock = TunnelLock::take(state).await?;
        let proxy = BackgroundProxy {
            cluster: cluster.to_owned(),
            root: root.to_owned(),
            port,
            pid: std::process::id(),
            started: Timestamp::now(),
            log: lock.state.log(),
            variables,
            fault: None,
        };
        lock.state.write(RECORD, &proxy)?;
        Ok(Self(lock))
    }

    pub fn log(&self) -> PathBuf {
        self.0.state.log()
    }

    /// Keeps the record's `fault` up to date, for ever.
    pub async fn report_faults(&self, clusters: &[Arc<Cluster>]) -> Infallible {
        let mut reported = None;
        loop {
            let fault = clusters.iter().find_map(|cluster| route_fault(cluster));
            if fault != reported
                && let Ok(Some(proxy)) = self.0.state.read::<BackgroundProxy>(RECORD)
                && self.0.state.write(RECORD, &BackgroundProxy { fault: fault.clone(), ..proxy }).is_ok()
            {
                reported = fault;
            }
            tokio::time::sleep(LOOK_FOR_FAULTS_EVERY).await;
        }
    }

    /// Returns once [`BackgroundProxy::stop`] has been called.
    pub async fn stopped(&self) {
        self.0.revoked().await;
    }
}

fn parent() -> PathBuf {
    paths::state_folder().join("proxies")
}

fn folder(root: &Path, cluster: &str) -> StateFolder {
    StateFolder::at(parent().join(&digest(json!([root.to_string_lossy(), cluster]))[..12]))
}
