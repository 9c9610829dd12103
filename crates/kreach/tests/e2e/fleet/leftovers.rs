//! What a user's shell and files still hold from other work must not change where a command goes, or as whom.

use anyhow::{Context, Ok, Result, ensure};
use kreach_lab::aws::ACCOUNT;
use kreach_lab::harness::Test;
use kreach_lab::routes::{SSH, SSM};
use kreach_lab::{Lab, Scene, tests};
use serde_json::{Value, json};

use super::file::write_fleet;

pub(super) fn tests() -> Vec<Test> {
    tests![
        variables_of_another_cluster_are_not_passed_on,
        a_context_with_fewer_rights_does_not_get_the_callers_login,
        a_context_with_a_profile_is_offered_only_while_that_profile_logs_in,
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

/// A kubeconfig's user who logs in with the AWS CLI.
fn plugin(options: &[&str], env: Value) -> Value {
    let arguments = [&["eks", "get-token", "--cluster-name", "prod"], options].concat();
    json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": arguments, "env": env } })
}

fn a_context_with_fewer_rights_does_not_get_the_callers_login(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    let with_profile = |name: &str| plugin(&[], json!([{ "name": "AWS_PROFILE", "value": name }]));
    let kubectl_as = |user| {
        scene.laptop.write(scene.laptop.home().join(".kube/config"), scene.cluster.kubeconfig(&user))?;
        scene.run("kubectl --context lab get namespaces").run()
    };
    for user in [
        json!({ "token": "of-a-viewer" }),
        plugin(&["--role-arn", "arn:aws:iam::123456789012:role/read"], json!([])),
        plugin(&["--profile", "viewer"], json!([])),
        plugin(&["--profile=viewer"], json!([])),
        plugin(&["--prof", "viewer"], json!([])),
        plugin(&[], json!([{ "name": "AWS_CONFIG_FILE", "value": "other" }])),
        with_profile("viewer"),
        // kreach uses the keys in the environment, and no profile.
        with_profile("default"),
        json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws-vault" } }),
    ] {
        kubectl_as(user)?.failed()?.says("context")?;
    }
    kubectl_as(plugin(&[], json!([])))?.exited(0)?.never_says("warning")?;

    // Whatever its role, `aws eks update-kubeconfig --alias lab` names the user after the cluster.
    let names = scene.run("kubectl config get-contexts --output name").ok()?;
    let arn = names.lines().find(|name| name.starts_with("arn:")).context("no context is named by the ARN")?;
    let viewer = plugin(&["--role-arn", "arn:aws:iam::123456789012:role/read"], json!([]));
    let mut kubeconfig: Value = serde_json::from_str(&scene.cluster.kubeconfig(&viewer))?;
    kubeconfig["users"][0]["name"] = json!(arn);
    kubeconfig["contexts"][0]["context"]["user"] = json!(arn);
    scene.laptop.write(scene.laptop.home().join(".kube/config"), kubeconfig.to_string())?;
    scene.run("kubectl --context lab get namespaces").run()?.failed()?.says("context")?;

    kubeconfig["contexts"][0]["name"] = json!("prod");
    kubeconfig["contexts"][0]["context"]["namespace"] = json!("team");
    scene.laptop.write(scene.laptop.home().join(".kube/config"), kubeconfig.to_string())?;
    let warned = scene.run("kubectl get namespaces").run()?.exited(0)?;
    warned.says("context prod has a login of its own")?.says("has the namespace team").map(drop)
}

fn a_context_with_a_profile_is_offered_only_while_that_profile_logs_in(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    let laptop = &scene.laptop;
    let mut credentials = "[default]\n".to_owned();
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        credentials += &format!("{} = {}\n", name.to_lowercase(), laptop.env()[name].display());
        laptop.unset_env(name);
    }
    laptop.write(laptop.home().join(".aws/credentials"), credentials)?;
    let user = plugin(&["--profile", "default"], json!([]));
    laptop.write(laptop.home().join(".kube/config"), scene.cluster.kubeconfig(&user))?;
    let is_offered =
        || Ok(scene.run("kubectl config get-contexts --output name").ok()?.lines().any(|name| name == "lab"));
    ensure!(is_offered()?, "the context has the same login as kreach");

    laptop.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", laptop.write("oidc", "valid-login")?);
    laptop.set_env("AWS_ROLE_ARN", format!("arn:aws:iam::{ACCOUNT}:role/ci"));
    ensure!(!is_offered()?, "the variables give kreach another login");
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
