//! An operator on a cluster of its own, with a login to each of several sites.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kreach_lab::operator::{Operator, Replica};
use kreach_lab::{Cluster, Lab, wait_for};
use serde_json::{Value, json};

use super::site::{CALLER, Site};

pub(super) struct Operated<'a> {
    lab: &'a Lab,
    pub cluster: Cluster,
    operator: Operator,
    profiles: PathBuf,
}

/// The group `sg-1` of the site with this index.
pub(super) fn group_of(site: usize) -> String {
    format!("outscale: {{ profile: site-{site}, securityGroup: sg-1 }}")
}

impl<'a> Operated<'a> {
    pub(super) fn new<'b>(lab: &'a Lab, sites: impl IntoIterator<Item = &'b Site<'b>>) -> Result<Self> {
        Self::on(lab, Cluster::start(lab)?, sites)
    }

    pub(super) fn on<'b>(
        lab: &'a Lab,
        cluster: Cluster,
        sites: impl IntoIterator<Item = &'b Site<'b>>,
    ) -> Result<Self> {
        let operator = Operator::install(lab, &cluster, &[])?;
        let profile = |(index, Site { outscale, .. }): (usize, &Site)| {
            let endpoints = json!({ "api": outscale.endpoint() });
            let profile =
                json!({ "access_key": outscale.keys.id, "secret_key": outscale.keys.secret, "endpoints": endpoints });
            (format!("site-{index}"), profile)
        };
        let profiles = lab.new_folder("profiles")?.join("osc.json");
        fs_err::write(&profiles, sites.into_iter().enumerate().map(profile).collect::<Value>().to_string())?;
        Ok(Self { lab, cluster, operator, profiles })
    }

    pub(super) fn start(&self, options: &[&str]) -> Result<Replica> {
        let program = self.operator.program(self.lab)?.args(["--standalone", "--caller", CALLER]).args(options);
        Replica::start(program.env("OSC_CONFIG_FILE", &self.profiles).env("SSL_CERT_FILE", self.lab.authority_file()))
    }

    pub(super) fn put(&self, manifest: String) -> Result<()> {
        self.cluster.kubectl("apply -f -").input(manifest).ok().map(drop)
    }

    pub(super) fn annotate(&self, name: &str, annotation: &str) -> Result<()> {
        self.cluster.kubectl("annotate --overwrite apiallowlist").args([name, annotation]).ok().map(drop)
    }

    pub(super) fn get(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.cluster.kubectl("get -o json apiallowlist").arg(name).ok()?)?)
    }

    /// Waits until the Ready condition of the object's present generation has this reason, and gives its message.
    pub(super) fn reaches(&self, name: &str, reason: &str) -> Result<String> {
        let waited = wait_for(&format!("{name} to be {reason}"), || {
            // Watching costs less than starting kubectl again and again.
            let condition = format!("--for=jsonpath={{.status.conditions[0].reason}}={reason}");
            self.cluster.kubectl("wait --timeout 200s apiallowlist").args([name, &condition]).ok()?;
            let object = self.get(name)?;
            Ok(ready(&object).filter(|(found, _)| *found == reason).map(|(_, message)| message.to_owned()))
        });
        waited.with_context(|| self.get(name).map(|object| object.to_string()).unwrap_or_default())
    }
}

/// The reason and message of an object's Ready condition, once that is about its present generation.
pub(super) fn ready(object: &Value) -> Option<(&str, &str)> {
    let ready = &object["status"]["conditions"][0];
    let is_current = ready["observedGeneration"] == object["metadata"]["generation"];
    ready["reason"].as_str().zip(ready["message"].as_str()).filter(|_| is_current)
}
