//! A mapping, aws-auth and an access entry, as the last release wrote them.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica, role_arn, role_mapping};
use kreach_lab::{Lab, tests};
use serde_json::{Value, json};

use super::fixture::{Desk, Prod};
use crate::released::to_create;

const MAPPING: &str = include_str!("../released/samples/mapping.json");
const AWS_AUTH: &str = include_str!("../released/samples/aws-auth.json");

pub(super) fn tests() -> Vec<Test> {
    tests![every_entry_keeps_its_owner]
}

fn every_entry_keeps_its_owner(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    prod.apply(include_str!("../released/samples/mapping-crd.yaml"))?;
    prod.cluster.kubectl("wait --for condition=Established --timeout 120s crd --all").ok()?;
    for sample in [MAPPING, AWS_AUTH] {
        prod.cluster.kubectl("create -f -").input(to_create(sample)?.to_string()).ok()?;
    }
    prod.cluster.kubectl("replace --subresource status -f -").input(with_live_metadata(&prod, MAPPING)?).ok()?;
    let stored = prod.roles()?;

    let replica = Replica::start(Operator::install(lab, &prod.cluster, &[])?.program(lab)?)?;
    prod.apply(role_mapping("new", "new", &["readers"]))?;
    prod.wait_for_reason("new", "Synced")?;
    prod.wait_for_reason("dev", "Synced")?;
    ensure!(prod.roles()?.starts_with(&stored), "the stored entries changed: {}", prod.roles()?);
    prod.delete("dev")?;
    prod.wait_for_roles("the operator's entry to go", |roles| !roles.contains("ROLE/dev"))?;
    drop(replica);

    let ci = role_mapping("ci", "ci", &["deployers"]).to_string();
    desk.kreach("apply --yes -f -").input(ci).ok()?;
    let roles = prod.roles()?;
    ensure!(!roles.contains("ROLE/old") && roles.contains("ROLE/ci") && roles.contains("ROLE/nodes"), "{roles}");

    an_access_entry_keeps_its_owner(&prod, &desk)
}

/// A write to the status must name the object's present version.
fn with_live_metadata(prod: &Prod, sample: &str) -> Result<String> {
    let live: Value = serde_json::from_str(&prod.cluster.kubectl("get -o json iamidentitymapping dev").ok()?)?;
    let mut object: Value = serde_json::from_str(sample)?;
    object["metadata"] = live["metadata"].clone();
    Ok(object.to_string())
}

fn an_access_entry_keeps_its_owner(prod: &Prod, desk: &Desk) -> Result<()> {
    let sample: Value = serde_json::from_str(include_str!("../released/samples/access-entry.json"))?;
    let mut entry = json!({});
    for key in ["clusterName", "principalArn", "kubernetesGroups", "tags", "username"] {
        entry[key] = sample["accessEntry"][key].clone();
    }
    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").ok()?;
    prod.entries.add_principal(&role_arn("ops"));
    desk.laptop.program("aws eks create-access-entry --cli-input-json").arg(entry.to_string()).ok()?;
    let apply = |groups| {
        desk.kreach("apply --yes --backend access-entries -f -").input(role_mapping("ops", "ops", groups).to_string())
    };
    apply(&["readers"]).run()?.exited(0)?.says("nothing to change")?;
    apply(&["deployers"]).run()?.exited(0)?.never_says("adopt")?;
    desk.who(&role_arn("ops"))?.says("deployers").map(drop)
}
