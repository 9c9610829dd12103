//! What `kreach status` says of one on-demand context.

use std::path::{Path, PathBuf};

use kreach_net::Failure;
use serde::Serialize;

use super::StateFolder;
use super::wire::{Activity, Reply, Request};

#[derive(Debug, Serialize)]
pub struct Status {
    pub cluster: String,
    pub config: PathBuf,
    pub port: u16,
    pub log: PathBuf,
    /// Whether its entry no longer is the one that was merged.
    pub changed: bool,
    pub tunnel: Option<Activity>,
    /// The process of a tunnel that does not serve yet, and may be waiting at a prompt.
    pub starting: Option<u32>,
}

impl StateFolder {
    pub fn cluster(&self) -> Result<String, Failure> {
        Ok(self.record()?.pin.cluster)
    }

    /// That of a cluster of this kreach.yaml, if it has an on-demand context.
    pub fn find(config: &Path, cluster: &str) -> Option<Self> {
        Some(Self::of(&std::path::absolute(config).ok()?, cluster)).filter(|state| state.0.is_dir())
    }

    /// `None` unless its tunnel is serving.
    pub async fn activity(&self) -> Result<Option<Activity>, Failure> {
        Ok(match self.ask(&Request::StatusV1).await? {
            Some(Reply::Status(activity)) => Some(activity),
            _ => None,
        })
    }

    pub async fn status(&self) -> Result<Status, Failure> {
        let record = self.record()?;
        let tunnel = self.activity().await?;
        let starting = self.owner()?.filter(|_| tunnel.is_none());
        let changed = record.pin.has_changed();
        let pin = record.pin;
        Ok(Status {
            cluster: pin.cluster,
            config: pin.config,
            port: record.port,
            log: self.log(),
            changed,
            tunnel,
            starting,
        })
    }
}
