//! What is kept on disk for one on-demand cluster, in a private folder of its own.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use kreach_cluster::digest::digest;
use kreach_cluster::hops::LocalIdentity;
use kreach_net::Failure;
use kreach_os::paths;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::pin::Pin;
use super::{FORMAT_VERSION, POLL, local};

const RECORD: &str = "record.json";
/// Where the running tunnel's socket is.
pub(super) const ADDRESS: &str = "tunnel.json";
/// The id of the process that holds [`RUNNING`]. That process ends when this file is removed.
pub(super) const OWNER: &str = "tenant.json";
/// Why the last start failed, for the calls that were waiting on it.
pub(super) const LAST_FAILURE: &str = "failure.json";
/// Held while the record is replaced, so that a migration cannot undo a merge.
const SAVING: &str = "saving.lock";
/// Held by the call that starts a tunnel.
pub(super) const STARTING: &str = "starting.lock";
/// Held by the tunnel. The kernel releases it after a crash, so it never goes stale.
pub(super) const RUNNING: &str = "running.lock";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Record {
    pub pin: Pin,
    /// The API server's URL, as the context has it.
    pub url: String,
    /// The API server's own address, which behind a local front is not the one in `url`.
    #[serde(default)]
    pub real_server: String,
    pub port: u16,
    #[serde(serialize_with = "exposed")]
    pub proxy_password: SecretString,
    pub idle_seconds: u64,
    pub certificate: Option<StoredCertificate>,
}

/// For a route that ends TLS on this machine.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredCertificate {
    pub signed: Timestamp,
    host: String,
    authority: String,
    certificate: String,
    #[serde(serialize_with = "exposed")]
    key: SecretString,
}

impl StoredCertificate {
    pub(super) fn sign(cluster: &str) -> Self {
        let LocalIdentity { host, authority, certificate, key } = LocalIdentity::generate(cluster);
        Self { signed: Timestamp::now(), host, authority, certificate, key }
    }

    /// Its dates are whole days, so it may end up to one early.
    pub(super) fn has_expired(&self) -> bool {
        Timestamp::now().duration_since(self.signed).as_hours() / 24 >= i64::from(LocalIdentity::LIFETIME_DAYS - 1)
    }

    pub(super) fn identity(&self) -> LocalIdentity {
        let Self { host, authority, certificate, key, .. } = self.clone();
        LocalIdentity { host, authority, certificate, key }
    }
}

pub(super) fn exposed<S: Serializer>(secret: &SecretString, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(secret.expose_secret())
}

impl Record {
    /// Ties a context to this record, so that an older context cannot send a credential to an older port.
    pub(super) fn stamp(&self) -> String {
        let Pin { cluster, config, entry, origin, server, .. } = &self.pin;
        let origin = origin.as_ref().map(|origin| json!([origin.files, origin.context, origin.plugin]));
        digest(json!([cluster, config, entry, origin, server, self.port, self.proxy_password.expose_secret()]))
    }

    /// Where its context leads, for people.
    pub(super) fn destination(&self) -> String {
        format!("{} (from {})", self.real_server, self.pin.config.display())
    }

    pub(super) fn identity(&self) -> Option<LocalIdentity> {
        self.certificate.as_ref().map(StoredCertificate::identity)
    }

    pub(super) fn idle(&self) -> Duration {
        Duration::from_secs(self.idle_seconds)
    }
}

/// The folder of one cluster of one kreach.yaml.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct StateFolder(pub(super) PathBuf);

impl StateFolder {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub(super) fn of(config: &Path, cluster: &str) -> Self {
        Self(parent().join(&digest(json!([config.to_string_lossy(), cluster]))[..12]))
    }

    pub fn all() -> Result<Vec<Self>, Failure> {
        Self::within(&parent(), RECORD)
    }

    /// The folders in `parent` that hold `file`.
    pub(super) fn within(parent: &Path, file: &str) -> Result<Vec<Self>, Failure> {
        let entries = match fs_err::read_dir(parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(local)?,
        };
        let folders = entries.flatten().map(|entry| entry.path());
        Ok(folders.filter(|folder| folder.join(file).exists()).map(Self).collect())
    }

    pub(super) fn record(&self) -> Result<Record, Failure> {
        self.read(RECORD)?.ok_or_else(|| {
            Failure::invalid(format!("{} is missing or damaged", self.0.join(RECORD).display()))
                .with_hint("run `kreach kubeconfig CLUSTER --merge` again")
        })
    }

    pub(super) async fn save(&self, record: &Record) -> Result<(), Failure> {
        paths::create_private_folder(&self.0).map_err(local)?;
        let _saving = self.lock(SAVING).await?;
        self.write(RECORD, record)
    }

    /// The record, brought up to date on disk if an earlier release wrote it. Its stamp stays the same.
    pub(super) async fn migrated_record(&self) -> Result<Record, Failure> {
        let _saving = self.lock(SAVING).await?;
        let mut record = self.record()?;
        if record.pin.migrate() {
            self.write(RECORD, &record)?;
        }
        Ok(record)
    }

    /// `None` if the file is missing or damaged.
    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Failure> {
        let path = self.0.join(name);
        let stored: Value = match fs_err::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes.map_err(local)?).unwrap_or_default(),
        };
        if stored["version"].as_u64().is_some_and(|version| version > FORMAT_VERSION.into()) {
            return Err(
                Failure::invalid(format!("a newer kreach wrote {}", path.display())).with_hint("upgrade kreach")
            );
        }
        Ok(T::deserialize(&stored["data"]).ok())
    }

    pub(super) fn write(&self, name: &str, data: &impl Serialize) -> Result<(), Failure> {
        let stored = json!({ "version": FORMAT_VERSION, "data": serde_json::to_value(data).map_err(local)? });
        paths::write_durably(&self.0.join(name), format!("{stored:#}\n").as_bytes()).map_err(local)
    }

    /// Waits for the lock, which is held until the file is dropped.
    pub(super) async fn lock(&self, name: &str) -> Result<File, Failure> {
        let (file, _) = fs_err::File::create(self.0.join(name)).map_err(local)?.into_parts();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
                Err(TryLockError::Error(error)) => {
                    return Err(local(format!("cannot lock a file in {}: {error}", self.0.display())));
                }
            }
        }
    }

    pub(super) fn is_locked(&self, name: &str) -> bool {
        File::open(self.0.join(name)).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Where the tunnel's warnings go once it has left the terminal.
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }
}

fn parent() -> PathBuf {
    paths::state_folder().join("on-demand")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_reads_as_absent_and_a_newer_format_asks_for_an_upgrade() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path().to_owned());
        state.write("file", &7).unwrap();
        assert_eq!(state.read("file").unwrap(), Some(7));
        fs_err::write(folder.path().join("file"), "{\"vers").unwrap();
        assert_eq!(state.read::<u8>("file").unwrap(), None);
        fs_err::write(folder.path().join("file"), r#"{"version": 2, "data": 7}"#).unwrap();
        assert_eq!(state.read::<u8>("file").unwrap_err().hint.as_deref(), Some("upgrade kreach"));
    }
}
