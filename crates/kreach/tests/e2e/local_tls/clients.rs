//! Clients that come by the front, clients that pass it by, and how the mode is chosen.

use std::io::Write;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{LAMBDA, SSH};
use kreach_lab::{Lab, Scene, tests};
use serde_json::json;

use super::scene;
use crate::on_demand::User;

const SERVER: &str = "kubectl config view --minify -o jsonpath={..server}";

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_flag_overrides_the_file_and_no_key_is_end_to_end,
        the_node_client_works,
        a_provider_block_that_names_the_real_server_passes_the_front_by,
        an_on_demand_context_uses_the_front_and_still_serves_the_real_server,
        terraform_is_stopped_before_it_sees_a_401_or_a_lost_route_through_the_front,
        stale_provider_variables_never_cost_a_release_through_the_front,
        only_a_reading_kubectl_starts_early_and_a_failed_proof_still_wins,
    ]
}

fn the_flag_overrides_the_file_and_no_key_is_end_to_end(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let server = |options: &str| scene.laptop.program(&format!("kreach run {options} -- {SERVER}")).ok();
    ensure!(server("")? == scene.cluster.url());
    ensure!(server("--tls local")?.starts_with("https://prod.kreach.invalid:"));
    scene.configure(&json!({ "tls": "local" }))?;
    ensure!(server("")? == server("--tls local")? && server("--tls end-to-end")? == scene.cluster.url());
    scene.laptop.program("kreach check --tls locl").run()?.exited(2)?.says("`local` or `end-to-end`")?;
    scene.configure(&json!({ "tls": true }))?;
    scene.laptop.program("kreach check").run()?.exited(2)?.says("local")?.says("kreach.yaml")?;

    let scene = Scene::new(lab, LAMBDA)?;
    scene.laptop.program("kreach check --tls end-to-end").run()?.exited(2)?.says("cannot carry TLS from end to end")?;
    scene.laptop.program("kreach run --tls local -- kubectl get namespace default").ok().map(drop)
}

fn the_node_client_works(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let script = scene.laptop.write("client.mjs", include_str!("client.mjs"))?;
    let node = scene.run("").args(lab.tools().program("node")).arg(script).arg(lab.tools().node_packages());
    node.arg(&scene.namespace).run()?.exited(0)?.says("ADDED from-node").map(drop)
}

fn a_provider_block_that_names_the_real_server_passes_the_front_by(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let cluster = &scene.cluster;
    let server =
        format!("host = {:?}\ncluster_ca_certificate = base64decode({:?})", cluster.url(), cluster.ca_base64());
    let own_token = format!("token = {:?}", cluster.admin_token);
    let blocks = format!(
        "provider \"kubernetes\" {{\n{server}\n{own_token}\n}}\nprovider \"helm\" {{\nkubernetes = {{\n{server}\n}}\n}}\n"
    );
    scene.laptop.write("providers.tf", blocks)?;
    scene.laptop.program("terraform init").ok()?;
    scene.run("terraform apply -auto-approve").run()?.exited(0)?.says("2 added")?;
    ensure!(scene.has_release()?);
    Ok(())
}

fn an_on_demand_context_uses_the_front_and_still_serves_the_real_server(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let user = User(&scene.laptop);
    let server = || scene.laptop.program(SERVER).args(["--context", "prod"]).ok();
    user.merge("")?;
    user.get().ok()?;
    ensure!(server()? == scene.cluster.url());

    scene.configure(&json!({ "tls": "local" }))?;
    user.get().run()?.failed()?.says("has changed since it was merged")?;
    user.merge("")?;
    ensure!(server()?.contains(".kreach.invalid:"));
    user.get().arg("-v=6").run()?.exited(0)?.says("Active")?.says(".kreach.invalid:")?;
    user.get().args(["--server", &scene.cluster.url()]).run()?.exited(0)?.says("Active")?;
    user.get().args(["--server", "https://db.lab.internal"]).run()?.failed()?.says("will not be sent")?;
    user.get().args(["--token", "wrong"]).run()?.failed()?.says("logged in")?;

    scene.laptop.program("kreach stop").ok()?;
    user.get().ok()?;
    let leaks = scene
        .laptop
        .shell("grep -rl $TOKEN ~/.local/state/kreach/on-demand $TMPDIR")
        .env("TOKEN", &scene.cluster.admin_token)
        .run()?;
    ensure!(leaks.stdout.is_empty(), "the token is in {}", leaks.stdout);
    Ok(())
}

fn terraform_is_stopped_before_it_sees_a_401_or_a_lost_route_through_the_front(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let laptop = &scene.laptop;
    scene.configure(&json!({ "route-timeout": "3s" }))?;
    laptop.program("terraform init").ok()?;
    let start = |then: &str| {
        let script = format!("echo ready; read _; KUBE_CONFIG_PATH=$KUBECONFIG {then}");
        let mut run = scene.run("sh -c").arg(script).start()?;
        run.wait_for_output("ready")?;
        anyhow::Ok(run)
    };
    let mut apply = start("terraform apply -auto-approve")?;
    writeln!(apply.stdin()?)?;
    apply.wait()?.exited(0)?;

    let mut refused = start("KUBE_TOKEN=stale terraform destroy -auto-approve")?;
    writeln!(refused.stdin()?)?;
    refused.wait()?.exited(125)?;
    ensure!(laptop.program("terraform state list").ok()?.contains("helm_release.hello"));

    let mut lost = start("terraform destroy -auto-approve")?;
    scene.route.take_down()?;
    writeln!(lost.stdin()?)?;
    lost.wait()?.exited(125)?.says("hop 1")?;
    ensure!(laptop.program("terraform state list").ok()?.contains("helm_release.hello") && scene.has_release()?);
    Ok(())
}

fn stale_provider_variables_never_cost_a_release_through_the_front(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let laptop = &scene.laptop;
    let user = User(laptop);
    user.merge("")?;
    laptop.program("terraform init").ok()?;
    let terraform = |arguments: &str| {
        // kreach can add its reason to a pipe, but not to a file.
        let line = format!("terraform {arguments} -auto-approve -target helm_release.hello 2>&1 | cat");
        let program = laptop.program("bash -o pipefail -c").arg(line);
        program.env("KUBE_CONFIG_PATH", laptop.home().join(".kube/config")).env("KUBE_CTX", "prod")
    };
    terraform("apply").ok()?;

    let carol = scene.cluster.authority.client("carol", "system:masters")?;
    let other_authority = ("KUBE_CLUSTER_CA_CERT_DATA", carol.chain.as_str());
    let certificate = [("KUBE_CLIENT_CERT_DATA", carol.chain.as_str()), ("KUBE_CLIENT_KEY_DATA", carol.key.as_str())];
    for (variables, named) in [
        (&[other_authority][..], "KUBE_CLUSTER_CA_CERT_DATA"),
        (&[("KUBE_TLS_SERVER_NAME", "kubernetes")], "KUBE_TLS_SERVER_NAME"),
        (&certificate, "KUBE_CLIENT_CERT_DATA"),
        (&[other_authority, ("KUBE_TOKEN", &scene.cluster.admin_token)], "KUBE_TOKEN"),
    ] {
        let destroy = variables.iter().fold(terraform("destroy"), |program, (name, value)| program.env(name, value));
        destroy.run()?.failed()?.says(named)?;
        ensure!(laptop.program("terraform state list").ok()?.contains("helm_release.hello"), "{named}");
    }
    terraform("destroy").ok()?;
    ensure!(!scene.has_release()?);
    Ok(())
}

fn only_a_reading_kubectl_starts_early_and_a_failed_proof_still_wins(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let laptop = &scene.laptop;
    laptop.write(laptop.home().join(".kube/config"), scene.cluster.kubeconfig(&json!({ "token": "stale" })))?;
    let outcome = scene.kubectl("get configmaps").run()?.exited(125)?;
    outcome.says("does not accept the credential (401)")?.never_says("logged in")?;

    laptop.script("kubectl", "echo started")?;
    scene.kubectl("delete configmap a").run()?.exited(125)?.never_says("started")?;
    // It may have ended in success before the proof has failed.
    scene.kubectl("get configmaps").run()?.exited(125)?;
    scene.route.take_down()?;
    scene.kubectl("get configmaps").run()?.exited(125)?.never_says("started").map(drop)
}
