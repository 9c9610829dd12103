//! The jobs of the CI guide, run step by step as a runner would: with no terminal, and with secrets in variables.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use kreach_lab::harness::Test;
use kreach_lab::manual::{Page, repository};
use kreach_lab::routes::{SSH, SSM};
use kreach_lab::{Lab, Scene, Sshd, items, tests};
use serde_json::{Value, json};

pub(super) fn tests() -> Vec<Test> {
    tests![the_github_workflow_deploys, the_gitlab_job_deploys]
}

/// The guide's YAML sample that has this key at its top.
fn sample(key: &str) -> Result<Value> {
    let page = Page::read(&repository().join("docs/guides/ci.md"))?;
    let samples = page.examples.iter().filter(|example| example.language == "yaml");
    let mut documents = samples.filter_map(|example| serde_saphyr::from_str::<Value>(&example.text).ok());
    documents.find(|document| !document[key].is_null()).with_context(|| format!("no sample has `{key}`"))
}

fn the_github_workflow_deploys(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    for line in items(&sample("jobs")?["jobs"]["deploy"]["steps"]).filter_map(|step| step["run"].as_str()) {
        scene.laptop.shell(line).ok()?;
    }
    ensure!(scene.has_release()?);
    Ok(())
}

fn the_gitlab_job_deploys(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    let bastion = Sshd::start(lab, lab.public_address())?;
    let mut file = sample("clusters")?;
    let hop = &mut file["clusters"]["edge"]["via"][0]["ssh"];
    for key in ["host", "port", "user", "host-key"] {
        hop[key] = bastion.hop()["ssh"][key].clone();
    }
    laptop.write("kreach.yaml", file.to_string())?;
    fs_err::remove_dir_all(laptop.home().join(".kube"))?;
    laptop.set_env("BASTION_KEY", BASE64_STANDARD.encode(bastion.key.private()?));
    laptop.set_env("EDGE_KUBECONFIG", scene.cluster.kubeconfig(&json!({ "token": scene.cluster.admin_token })));
    for line in items(&sample("deploy")?["deploy"]["script"]).filter_map(Value::as_str) {
        laptop.shell(line).ok()?;
    }
    ensure!(!scene.admin("get secrets -o name -l name=app,status=deployed").ok()?.is_empty());
    Ok(())
}
