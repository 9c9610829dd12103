//! The cluster's entry in kreach.yaml: trying it with another route, and writing that route into it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kreach_cluster::Cluster;
use kreach_cluster::cluster::Proof;
use kreach_cluster::config::{self, Config, Entry, edit};
use kreach_input::Text;
use kreach_provision::Site;
use kreach_reach::Ui;
use serde_json::{Map, Value, json};

use super::target::Target;
use crate::rewrite::rewrite;
use kreach_console::error::{Error, Result};

pub(super) struct EntryFile {
    pub path: PathBuf,
    pub name: String,
    /// Those that a new entry gets, and one that exists gets if it lacks them.
    defaults: Map<String, Value>,
}

impl EntryFile {
    /// `source` is what goes under `eks`.
    pub(super) fn locate(given: Option<&Path>, name: String, source: Value, site: &Site) -> Result<Self> {
        let path = match given {
            Some(path) => path.to_owned(),
            None => config::locate_or_users(&std::env::current_dir()?)?.unwrap_or_else(|| config::FILE_NAME.into()),
        };
        let defaults = [("eks", source), ("server", json!(site.endpoint)), ("tls", json!("local"))];
        Ok(Self { path, name, defaults: defaults.into_iter().map(|(key, value)| (key.to_owned(), value)).collect() })
    }

    /// Fails if the file has an entry of this name for any other cluster.
    pub(super) async fn check_is_for(&self, site: &Site, ui: Arc<dyn Ui>) -> Result<()> {
        let text = self.read()?;
        if edit::keys_of(&text, &self.name)?.is_none() {
            return Ok(());
        }
        let entry = self.entry_in(&text)?;
        let place = format!("`{}` in {}", self.name, self.path.display());
        if entry.spec.eks.is_none() {
            return Err(Error::usage(format!("{place} is not an `eks` cluster"))
                .with_hint("give it an `eks` key, or give the new entry another name with --name"));
        }
        // The entry's own login counts here, whatever the options say, because that is what its users will have.
        let target = Target::of(entry, ui).await.map_err(|error| error.within(&place))?;
        let arn = Site::arn_of(&target.aws, &target.name).await.map_err(|error| Error::from(error).within(&place))?;
        if arn != site.arn {
            return Err(Error::usage(format!("{place} is not {}", site.arn))
                .with_hint("check your profile and region, or give the new entry another name with --name"));
        }
        Ok(())
    }

    /// `None` if there is no entry, or it has no hops.
    pub(super) fn route(&self) -> Result<Option<Value>> {
        let via = edit::keys_of(&self.read()?, &self.name)?.and_then(|keys| keys.get("via").cloned());
        Ok(via.filter(|via| via.is_string() || via.as_array().is_some_and(|hops| !hops.is_empty())))
    }

    /// Fails if this route could not be written, or does not fit the entry's other keys.
    pub(super) fn check(&self, via: &Value) -> Result<()> {
        let edited = self.edited(via)?;
        let is_read_only = self.path.metadata().is_ok_and(|file| file.permissions().readonly());
        if is_read_only && edited.as_str() != self.read()?.as_str() {
            return Err(Error::usage(format!("{} is read-only", self.path.display()))
                .with_hint("make it writable, or name another file with --config"));
        }
        self.entry_in(&edited).map(drop)
    }

    pub(super) async fn prove(&self, via: &Value, ui: Arc<dyn Ui>) -> Result<Proof> {
        let cluster = Cluster::new(self.entry_in(&self.edited(via)?)?, ui);
        let proof = cluster.prove().await;
        cluster.close().await;
        Ok(proof)
    }

    /// Reads the file anew, since minutes may have passed. Returns whether it changed.
    pub(super) fn write(&self, via: &Value) -> Result<bool> {
        let edited = self.edited(via)?;
        if edited.as_str() == self.read()?.as_str() {
            return Ok(false);
        }
        rewrite(&self.path, edited.as_str())?;
        Ok(true)
    }

    fn edited(&self, via: &Value) -> Result<Text> {
        let text = self.read()?;
        let written = edit::keys_of(&text, &self.name)?.unwrap_or_default();
        let is_direct = *via == json!([]) && written.is_object() && self.entry_in(&text)?.spec.via.is_empty();
        if written["via"] == *via || is_direct {
            return Ok(text);
        }
        let mut keys = self.defaults.clone();
        keys.retain(|key, _| written.get(key).is_none());
        keys.insert("via".to_owned(), via.clone());
        Ok(edit::set_keys(&text, &self.name, &keys)?)
    }

    fn read(&self) -> Result<Text> {
        if self.path.symlink_metadata().is_ok() {
            return Ok(Text::read(&self.path)?);
        }
        let folder = std::path::absolute(&self.path)?.with_file_name("");
        if !folder.is_dir() {
            return Err(Error::usage(format!("there is no folder {}", folder.display()))
                .with_hint("check --config and KREACH_CONFIG"));
        }
        Ok(Text::from_bytes(&self.path.display().to_string(), b"")?)
    }

    fn entry_in(&self, text: &Text) -> Result<Entry> {
        let mut entry = Config::parse_as(text, &self.path)?.entry(Some(&self.name))?;
        // A personal route must not pass the proof in place of the one that the team gets.
        entry.spec.via = Config::parse(text, &entry.root)?.entry(Some(&self.name))?.spec.via;
        Ok(entry)
    }
}
