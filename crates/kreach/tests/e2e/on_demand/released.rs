//! A context and its record, as the last release merged them.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, free_port, tests};
use serde_json::{Value, json};

use super::User;
use crate::released::digest;
use crate::ssh::{Bastion, ssh_command};

const CONFIG: &str = include_str!("../released/samples/on-demand/kreach.yaml");
const UPSTREAM: &str = include_str!("../released/samples/on-demand/upstream.kubeconfig");
const MERGED: &str = include_str!("../released/samples/on-demand/merged.kubeconfig");
const RECORD: &str = include_str!("../released/samples/on-demand/record.json");
const RECORD_PATH: &str = "on-demand/d3a1db00b669/record.json";

pub(super) fn tests() -> Vec<Test> {
    tests![a_context_connects_unchanged_and_its_pin_migrates]
}

/// What ties a context to its record. It covers the folder and the port, which the test has to change.
fn stamp(record: &str) -> Result<String> {
    let record: Value = serde_json::from_str(record)?;
    let data = &record["data"];
    let pin = &data["pin"];
    let origin = json!([pin["origin"]["files"], pin["origin"]["context"], pin["origin"]["plugin"]]);
    let password = &data["proxy-password"];
    Ok(digest(json!([pin["cluster"], pin["config"], pin["entry"], origin, pin["server"], data["port"], password])))
}

fn a_context_connects_unchanged_and_its_pin_migrates(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(laptop);
    let port = free_port().to_string();
    let moved = |sample: &str| sample.replace("15001", &port).replace("/tmp/sample", &laptop.root().to_string_lossy());
    let record = moved(RECORD);
    ensure!(MERGED.contains(&stamp(RECORD)?), "the test's stamp is not the release's");
    let merged = moved(MERGED).replace(&stamp(RECORD)?, &stamp(&record)?);
    laptop.write("kreach.yaml", CONFIG)?;
    laptop.write("upstream.kubeconfig", UPSTREAM.replace("TOKEN", &bastion.cluster.admin_token))?;
    laptop.write(user.kubeconfig(), &merged)?;
    let record_path = laptop.write(user.state().join(RECORD_PATH), &record)?;
    laptop.program("chmod -R go=").arg(user.state()).ok()?;
    let ssh = ssh_command(&bastion.sshd.hop()["ssh"]).join(" ");
    laptop.script("to-api", &format!("exec {}", ssh.replace("%h:%p", &bastion.cluster.host_and_port())))?;
    let an_edit_is_refused = || {
        laptop.write("kreach.yaml", CONFIG.replace("to-api", "other"))?;
        user.get().run()?.failed()?.says("has changed since it was merged")?;
        laptop.write("kreach.yaml", CONFIG)
    };

    an_edit_is_refused()?;
    user.get().ok()?;
    ensure!(laptop.read(&record_path)?.contains("resolved-entry-v1"));
    ensure!(laptop.read(user.kubeconfig())? == merged);

    an_edit_is_refused()?;
    laptop.program("kreach stop").ok()?;
    laptop.write("kreach.yaml", format!("{CONFIG}    lazy: false\n"))?;
    user.get().ok().map(drop)
}
