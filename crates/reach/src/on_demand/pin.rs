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

use super::approval::Approval;

/// Holds digests, since an entry may have a secret written out in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pin {
    pub cluster: String,
    pub config: PathBuf,
    /// Of the entry's own YAML. Contexts are stamped with it, and a record without `resolved_entry` is checked by it.
    pub entry: String,
    /// [`ClusterSpec::digest`](kreach_cluster::config::ClusterSpec::digest), which also covers what the entry takes
    /// from elsewhere.
    #[serde(default, rename = "resolved-entry-v1")]
    pub resolved_entry: Option<String>,
    #[serde(default, rename = "approval-v1")]
    pub approval: Option<Approval>,
    /// For a cluster that comes from a kubeconfig.
    pub origin: Option<Origin>,
    pub server: String,
}

impl Pin {
    /// The entry, as far as it is still the one that was merged. Runs nothing.
    pub(super) fn entry(&self) -> Result<Entry, Failure> {
        let (mut entry, is_unchanged) = self.present_entry()?;
        if !is_unchanged && !self.approval.as_ref().is_some_and(|approval| approval.narrow(&mut entry.spec)) {
            let name = &self.cluster;
            let file = self.config.display();
            let lines = self.approval.iter().flat_map(|approval| approval.difference(&entry.spec));
            let lines: String = lines.map(|line| format!("\n  {line}")).collect();
            return Err(
                self.outdated(format!("the entry of `{name}` in {file} has changed since it was merged{lines}"))
            );
        }
        if let Some(origin) = &self.origin {
            entry.spec.kubeconfig.get_or_insert(KubeconfigSpec::CURRENT).pin(origin);
        }
        Ok(entry)
    }

    pub(super) fn has_changed(&self) -> bool {
        !self.present_entry().is_ok_and(|(_, is_unchanged)| is_unchanged)
    }

    /// The entry as the file has it now, and whether that is the one that was merged.
    fn present_entry(&self) -> Result<(Entry, bool), Failure> {
        let unreadable = |error: InputError| {
            let merge = self.merge_command();
            Failure::invalid(format!("the entry of `{}` cannot be read: {error}", self.cluster)).with_hint(match error
                .hint()
            {
                Some(hint) if error.line().is_some() => hint.to_owned(),
                _ => format!("fix the file, or run `{merge}` with the place to which it has moved"),
            })
        };
        let text = Text::read(&self.config).map_err(unreadable)?;
        let entry = parse_entry(&text, &self.config, Some(&self.cluster)).map_err(unreadable)?;
        let is_unchanged = self.approved_digest(&text).map_err(unreadable)? == Some(entry.spec.digest());
        Ok((entry, is_unchanged))
    }

    /// Adds what an earlier release did not store, if the entry is unchanged. Returns whether it did.
    pub(super) fn migrate(&mut self) -> bool {
        if self.approval.is_some() {
            return false;
        }
        let Ok((entry, true)) = self.present_entry() else { return false };
        self.resolved_entry = Some(entry.spec.digest());
        self.approval = Some(Approval::of(&entry.spec));
        true
    }

    /// A pin of raw YAML approved that YAML alone, and nothing that the rest of the file may add to it.
    fn approved_digest(&self, text: &Text) -> Result<Option<String>, InputError> {
        if self.resolved_entry.is_some() {
            return Ok(self.resolved_entry.clone());
        }
        let written = written_entry(text, &self.cluster)?;
        if digest(written.clone()) != self.entry {
            return Ok(None);
        }
        let alone = json!({ "clusters": { &self.cluster: written } }).to_string();
        let entry = Config::parse(&Text::from_bytes(text.name(), alone.as_bytes())?, Path::new(""))?.entry(None)?;
        Ok(Some(entry.spec.digest()))
    }

    /// The cluster, if it still has the same API server and the same login program.
    pub(super) async fn cluster(
        &self,
        ui: Arc<dyn Ui>,
        identity: Option<LocalIdentity>,
    ) -> Result<Arc<Cluster>, Failure> {
        let cluster = Cluster::with_identity(self.entry()?, ui, identity);
        let name = &self.cluster;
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
        cluster.has_plugin(self.plugin()).await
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

/// An entry and the digest of its own YAML, from one reading of the file. Comments, layout and other entries do not count.
pub(super) fn read_entry(config: &Path, name: Option<&str>) -> Result<(Entry, String), InputError> {
    let text = Text::read(config)?;
    let entry = parse_entry(&text, config, name)?;
    let digest = digest(written_entry(&text, &entry.name)?);
    Ok((entry, digest))
}

fn parse_entry(text: &Text, config: &Path, name: Option<&str>) -> Result<Entry, InputError> {
    match name {
        Some(name) => Config::parse_entry(text, config, name),
        None => Config::parse_as(text, config)?.entry(None),
    }
}

fn written_entry(text: &Text, name: &str) -> Result<Value, InputError> {
    #[derive(Deserialize)]
    struct File {
        clusters: std::collections::BTreeMap<String, Value>,
    }
    // One that only the personal file has is written nowhere in this one.
    Ok(text.yaml::<File>()?.and_then(|mut file| file.clusters.remove(name)).unwrap_or_default())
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
        let text = Text::from_bytes("kreach.yaml", yaml.as_bytes()).unwrap();
        parse_entry(&text, Path::new("/kreach.yaml"), Some("prod")).unwrap().spec.digest()
    }

    #[test]
    fn a_default_that_is_written_out_is_no_change_and_every_setting_is_one() {
        let entry = |keys: &str| digest_of(&format!("clusters: {{prod: {{{keys}}}}}"));
        assert_eq!(entry("lazy: false, env: {}, destinations: [], kubeconfig: {}"), entry(""));
        assert_eq!(entry("via: [{ssh: {host: a, port: 22}}]"), entry("via: [{ssh: {port: '22', host: a, user: ~}}]"));
        assert_eq!(entry("route-timeout: 10"), entry("route-timeout: 10s"));
        let settings = [
            "",
            "lazy: true",
            "route-timeout: 10s",
            "via: [{lambda: {function: f}}]",
            "via: [{lambda: {function: f, streaming: false}}]",
            "via: [{ssh: {host: a, user: '007'}}]",
            "via: [{ssh: {host: a, user: '7'}}]",
            "via: [{ssh: {host: a, key: {file: k}}}]",
            "via: [{ssh: {host: a, key: {env: k}}}]",
            "via: [{ssh: {host: a, key: {aws-secret: k}}}]",
            "via: [{ssh: {host: a, key: {aws-secret: k, profile: p}}}]",
            "via: [{ssh: {host: a, key: {aws-parameter: k}}}]",
        ];
        assert_eq!(std::collections::HashSet::from(settings.map(entry)).len(), settings.len());
    }

    /// Records hold this digest, so a key that is added to kreach.yaml must not change it.
    #[test]
    fn the_digest_of_an_entry_is_that_of_the_keys_that_it_sets() {
        for keys in [
            json!({ "eks": { "name": "p" }, "via": [{ "ssm": { "instance": "i-0123456789abcdef0" } }, { "ssh": {} }] }),
            json!({ "kubeconfig": { "from": { "env": "K" } }, "via": [{ "lambda": { "function": "f" } }] }),
            json!({ "aks": { "name": "p", "resource-group": "g" }, "via": [{ "azure-bastion": { "name": "b" } }] }),
            json!({ "via": [{ "command": ["nc"] }, { "proxy": "http://p:1" }], "destinations": ["db:1"] }),
        ] {
            assert_eq!(digest_of(&json!({ "clusters": { "prod": keys } }).to_string()), digest(keys));
        }
    }

    #[test]
    fn a_pin_of_raw_yaml_migrates_only_while_its_entry_is_unchanged() {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("kreach.yaml");
        let save = |keys: &str| fs_err::write(&config, format!("clusters: {{prod: {{{keys}}}}}")).unwrap();
        let merged = "env: {ACCOUNT: 012345678901}, route-timeout: 10, via: [{command: [nc, '%h']}]";
        save(merged);
        let (_, entry) = read_entry(&config, None).unwrap();
        let stored = json!({ "cluster": "prod", "config": config, "entry": entry, "origin": null, "server": "" });
        let mut pin: Pin = serde_json::from_value(stored).unwrap();
        assert!(pin.entry().is_ok());

        save(&merged.replace("nc", "sh"));
        assert!(!pin.migrate() && pin.entry().is_err());
        save(merged);
        assert!(pin.migrate() && pin.entry == entry);
        save(&format!("{merged}, lazy: false"));
        assert!(pin.entry().is_ok());
        save(&merged.replace("nc", "sh"));
        assert!(pin.entry().is_err());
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
