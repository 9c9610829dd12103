//! What a user's shell and files still hold from other work must not change where a command goes, or as whom.

use anyhow::Result;
use kreach_lab::harness::Test;
use kreach_lab::routes::{SSH, SSM};
use kreach_lab::{Lab, Scene, tests};
use serde_json::json;

use super::file::write_fleet;

pub(super) fn tests() -> Vec<Test> {
    tests![
        variables_of_another_cluster_are_not_passed_on,
        a_context_with_fewer_rights_does_not_get_the_callers_login,
        slips_in_the_personal_file_are_not_silent,
    ]
}

fn variables_of_another_cluster_are_not_passed_on(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    write_fleet(&scene, &json!({ "prod": {}, "edge": { "env": { "TF_WORKSPACE": "edge" } } }))?;
    let nested = scene.laptop.program("kreach run edge -- kreach run prod -- env").run()?.exited(0)?;
    nested.says("not passing on TF_WORKSPACE")?.never_says("TF_WORKSPACE=")?;
    let helm = scene.run("helm list").env("HELM_KUBEAPISERVER", "https://other.test").env("HELM_KUBETOKEN", "stale");
    helm.run()?.exited(0)?.says("HELM_KUBEAPISERVER").map(drop)
}

fn a_context_with_fewer_rights_does_not_get_the_callers_login(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    let arguments = ["eks", "get-token", "--cluster-name", "prod", "--role-arn", "arn:aws:iam::123456789012:role/read"];
    let as_a_role = json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": arguments } });
    for user in [json!({ "token": "of-a-viewer" }), as_a_role] {
        scene.laptop.write(scene.laptop.home().join(".kube/config"), scene.cluster.kubeconfig(&user))?;
        scene.run("kubectl --context lab get namespaces").run()?.failed()?.says("context")?;
    }
    Ok(())
}

fn slips_in_the_personal_file_are_not_silent(lab: &Lab) -> Result<()> {
    let laptop = &Scene::new(lab, SSH)?.laptop;
    laptop.write("kreach.yaml", "routes: { office: [{ ssh: { host: a } }] }\nclusters: { prod: { via: office } }")?;
    laptop.write("kreach.local.yml", "routes: { ofice: [] }")?;
    laptop.program("kreach list").run()?.exited(2)?.says("did you mean `office`?")?;
    let mistyped = laptop.program("kreach check --via ssh://bastoin").run()?;
    mistyped.failed()?.says("~/.ssh/config").map(drop)
}
