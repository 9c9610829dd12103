//! Azure: its stand-ins, logins, AKS clusters and the Bastion hop. The shared suites run over its two routes as well.

mod bastion;
mod differential;
mod jumpbox;
mod logins;
mod stand_ins;

use anyhow::Result;
use kreach_lab::Laptop;
use kreach_lab::harness::Test;
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    [bastion::tests(), differential::tests(), jumpbox::tests(), logins::tests(), stand_ins::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// Writes a kreach.yaml with this one cluster.
pub(crate) fn configure(laptop: &Laptop, entry: &Value) -> Result<()> {
    laptop.write("kreach.yaml", format!("{:#}\n", json!({ "clusters": { "analytics": entry } }))).map(drop)
}
