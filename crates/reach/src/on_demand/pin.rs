//! What the user approved by merging. kubectl starts a tunnel unasked, so nothing that differs from it is acted on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kreach_cluster::Cluster;
use kreach_cluster::config::{Config, Entry};
use kreach_cluster::digest::digest;
use kreach_cluster::hops::LocalIdentity;
use kreach_cluster::source::{Impersonation, KubeconfigSpec, Origin};
use kreach_input::{InputError, Text, Ui};
use kreach_net::Failure;
use kreach_net::tls::Trust;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Holds digests, since an entry may have a secret written out in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pin {
    pub cluster: String,
    pub config: PathBuf,
    pub entry: String,
    /// For a cluster that comes from a kubeconfig.
    pub origin: Option<Origin>,
    pub server: String,
}

impl Pin {
    /// The entry, if it is still the one that was merged. Runs nothing.
    pub(super) fn entry(&self) -> Result<Entry, Failure> {
        let (mut entry, digest) = read_entry(&self.config, Some(&self.cluster))
            .map_err(|error| self.outdated(format!("the entry of `{}` cannot be read: {error}", self.cluster)))?;
        if digest != self.entry {
            let (name, file) = (&self.cluster, self.config.display());
            return Err(self.outdated(format!("the entry of `{name}` in {file} has changed since it was merged")));
        }
        if let Some(origin) = &self.origin {
            entry.spec.kubeconfig.get_or_insert(KubeconfigSpec::CURRENT).pin(origin);
        }
        Ok(entry)
    }

    /// The cluster, if it still has the same API server and the same login program.
    pub(super) async fn cluster(
        &self,
        ui: Arc<dyn Ui>,
        identity: Option<LocalIdentity>,
    ) -> Result<Arc<Cluster>, Failure> {
        let (cluster, name) = (Cluster::with_identity(self.entry()?, ui, identity), &self.cluster);
        if !self.has_same_plugin(&cluster).await? {
            return Err(self.outdated(format!("the program that logs in to `{name}` has changed since it was merged")));
        }
        if !self.has_same_server(&cluster).await? {
            return Err(
                self.outdated(format!("the address, CA or `as` keys of `{name}` are not those that were merged"))
            );
        }
        Ok(cluster)
    }

    pub(super) async fn has_same_plugin(&self, cluster: &Cluster) -> Result<bool, Failure> {
        let spellings = cluster.origin().await?.map(|origin| origin.plugin_spellings).unwrap_or_default();
        Ok(self.plugin().map_or(spellings.is_empty(), |pinned| spellings.contains(pinned)))
    }

    /// kubectl leaves out an empty `as` or `as-uid` when it saves a kubeconfig.
    async fn has_same_server(&self, cluster: &Cluster) -> Result<bool, Failure> {
        let spellings = |value: &Option<String>| match value.as_deref() {
            None | Some("") => vec![None, Some(String::new())],
            Some(_) => vec![value.clone()],
        };
        let written = cluster.server().await?.impersonation.clone();
        for user in spellings(&written.user) {
            for uid in spellings(&written.uid) {
                let impersonation = Impersonation { user: user.clone(), uid, ..written.clone() };
                if server_digest_as(cluster, &impersonation).await? == self.server {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(super) fn plugin(&self) -> Option<&String> {
        self.origin.as_ref()?.plugin.as_ref()
    }

    pub(super) fn outdated(&self, message: String) -> Failure {
        Failure::invalid(message).with_hint(format!("if that is as it should be, run `{}`", self.merge_command()))
    }

    pub(super) fn merge_command(&self) -> String {
        let config = self.config.to_string_lossy();
        shlex::try_join(["kreach", "kubeconfig", &self.cluster, "--merge", "--config", &config]).unwrap_or_default()
    }
}

/// An entry and its digest, from one reading of the file. Comments, layout and other entries do not count.
pub(super) fn read_entry(config: &Path, name: Option<&str>) -> Result<(Entry, String), InputError> {
    let text = Text::read(config)?;
    let entry = Config::parse(&text, config.parent().unwrap_or(config))?.entry(name)?;
    let digest = entry_digest(&text, &entry.name)?;
    Ok((entry, digest))
}

fn entry_digest(text: &Text, name: &str) -> Result<String, InputError> {
    #[derive(Deserialize)]
    struct File {
        clusters: std::collections::BTreeMap<String, Value>,
    }
    let entry = text.yaml::<File>()?.and_then(|mut file| file.clusters.remove(name));
    entry.map(digest).ok_or_else(|| InputError::new(format!("{} has no cluster `{name}`", text.name())))
}

pub(super) async fn server_digest(cluster: &Cluster) -> Result<String, Failure> {
    server_digest_as(cluster, &cluster.server().await?.impersonation).await
}

async fn server_digest_as(cluster: &Cluster, impersonation: &Impersonation) -> Result<String, Failure> {
    let server = cluster.server().await?;
    let trust = match &server.trust {
        Trust::Bundle(pem) => String::from_utf8_lossy(pem),
        Trust::Anyone => "anyone".into(),
        Trust::System => "system".into(),
    };
    let real = cluster.real_target().await?.to_string();
    Ok(digest(json!([server.url, real, trust, server.tls_name, impersonation])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest_of(yaml: &str) -> String {
        entry_digest(&Text::from_bytes("kreach.yaml", yaml.as_bytes()).unwrap(), "prod").unwrap()
    }

    #[test]
    fn only_the_meaning_of_the_entry_counts() {
        let pinned = digest_of("clusters: {prod: {lazy: true, via: [{command: [nc, '%h']}]}}");
        let relaid = "\u{feff}# hi\r\nclusters:\r\n  a: {}\r\n  prod:\r\n    via:\r\n    - command: [nc, \"%h\"]\r\n    lazy: true";
        assert_eq!(digest_of(relaid), pinned);
        assert_ne!(digest_of("clusters: {prod: {lazy: true, via: [{command: [sh, '%h']}]}}"), pinned);
    }

    #[test]
    fn a_change_made_through_an_alias_counts() {
        for prod in ["*a", "{<<: *a}"] {
            let with =
                |program| digest_of(&format!("clusters: {{a: &a {{via: [{{command: [{program}]}}]}}, prod: {prod}}}"));
            assert_ne!(with("nc"), with("sh"));
        }
    }
}
