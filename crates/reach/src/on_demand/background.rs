//! Proxies that run in the background until they are stopped. Each has a state folder and its lock, as an on-demand
//! tunnel does, and ends in the same way.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use kreach_cluster::digest::digest;
use kreach_net::Failure;
use kreach_os::paths;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::RUNNING;
use super::tunnel_lock::TunnelLock;
use super::{StateFolder, local};

const RECORD: &str = "proxy.json";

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
        };
        lock.state.write(RECORD, &proxy)?;
        Ok(Self(lock))
    }

    pub fn log(&self) -> PathBuf {
        self.0.state.log()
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
