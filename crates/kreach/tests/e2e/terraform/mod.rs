//! Terraform's state must keep every release whatever happens to the route, and credentials must stay with their cluster.

mod matrix;
mod root;
mod visitors;
mod wrappers;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{self, Kind, SSH};
use kreach_lab::{Cluster, Lab, Process, Scene, Terminal, descendants, is_running, over, tests, wait_for};
use nix::sys::signal::Signal;
use serde_json::json;

pub(crate) fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_black_hole_during_refresh_loses_no_release.needs_namespaces(),
        killing_kreach_loses_no_release,
        a_shell_stops_only_its_terraform,
        the_route_outlasts_a_cancelled_wrapper,
        a_refused_login_under_lazy_loses_no_release,
        opentofu_loses_no_release_either,
        a_command_hop_that_fails_loses_no_release,
        two_clusters_share_one_proxy_and_never_a_credential,
    ];
    for &kind in routes::ALL {
        tests.extend(over!(kind; a_lost_route_loses_no_release));
    }
    tests.extend([matrix::tests(), visitors::tests(), wrappers::tests()].into_iter().flatten());
    tests
}

const PROMPT: &str = "Enter a value";

fn installed(lab: &Lab, kind: Kind) -> Result<Scene> {
    let scene = Scene::new(lab, kind)?;
    scene.laptop.program("terraform init").ok()?;
    scene.run("terraform apply -auto-approve").ok()?;
    scene.configure(&json!({ "route-timeout": "8s" }))?;
    Ok(scene)
}

pub(crate) fn still_has_release(scene: &Scene) -> Result<()> {
    let state = scene.laptop.read("terraform.tfstate")?;
    ensure!(state.contains("helm_release"), "the state lost the release: {state:?}");
    ensure!(!scene.laptop.project().join(".terraform.tfstate.lock.info").exists(), "the state is still locked");
    ensure!(scene.has_release()?, "the release is gone");
    Ok(())
}

/// A destroy that has its plan, inside a script that would hide its failure.
fn destroy_at_prompt(scene: &Scene) -> Result<Process> {
    let mut destroy = scene.run("bash -c").arg("terraform destroy; exit 0").start()?;
    destroy.wait_for_output(PROMPT)?;
    Ok(destroy)
}

fn a_lost_route_loses_no_release(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = installed(lab, kind)?;
    let mut apply = scene.run("sh -c").arg("echo ready; read _; terraform apply -auto-approve; exit 0").start()?;
    apply.wait_for_output("ready")?;
    scene.route.take_down()?;
    writeln!(apply.stdin()?)?;
    let outcome = apply.wait()?.exited(125)?.says("hop ")?;
    still_has_release(&scene).context(outcome)?;

    scene.route.bring_back(lab)?;
    let mut destroy = destroy_at_prompt(&scene)?;
    scene.route.take_down()?;
    writeln!(destroy.stdin()?, "yes")?;
    // After a second interrupt Terraform can exit in the middle of writing its state.
    let outcome = destroy.wait()?.exited(125)?.never_says("Destroy complete")?.never_says("Two interrupts")?;
    still_has_release(&scene).context(outcome)
}

fn the_route_outlasts_a_cancelled_wrapper(lab: &Lab) -> Result<()> {
    let scene = installed(lab, SSH)?;
    let mut destroy = scene.run("bash -c").arg("echo wrapper $$; terraform destroy; exit 0").start()?;
    destroy.wait_for_output(PROMPT)?;
    let wrapper = destroy.outcome()?.stdout.split_whitespace().nth(1).context("no pid")?.parse()?;
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(wrapper), Signal::SIGTERM)?;
    destroy.wait_for_output("keeping the route up")?;
    writeln!(destroy.stdin()?, "yes")?;
    destroy.wait()?.exited(143)?.says("2 destroyed")?;
    ensure!(!scene.has_release()?, "Terraform only believed that it had removed the release");
    Ok(())
}

fn a_refused_login_under_lazy_loses_no_release(lab: &Lab) -> Result<()> {
    let scene = installed(lab, SSH)?;
    scene.laptop.write("../home/.kube/config", scene.cluster.kubeconfig(&json!({ "token": "expired" })))?;
    let destroy = scene.laptop.program("kreach run --lazy -- terraform destroy -auto-approve").run()?;
    still_has_release(&scene).context(destroy.exited(125)?.says("does not accept the credential (401) (waited")?)
}

fn opentofu_loses_no_release_either(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    scene.laptop.program("tofu init").ok()?;
    scene.run("tofu apply -auto-approve").ok()?;
    let mut destroy = scene.run("tofu destroy").env("KREACH_ROUTE_TIMEOUT", "8s").start()?;
    destroy.wait_for_output(PROMPT)?;
    scene.route.take_down()?;
    writeln!(destroy.stdin()?, "yes")?;
    destroy.wait()?.exited(125)?.never_says("Two interrupts")?;
    still_has_release(&scene)
}

fn a_black_hole_during_refresh_loses_no_release(lab: &Lab) -> Result<()> {
    let scene = installed(lab, SSH)?;
    // The default, which must beat every one of the providers' own timeouts.
    scene.configure(&json!({}))?;
    scene.laptop.wire()?.set_round_trip(Duration::from_millis(300));
    let mut destroy = scene.run("terraform destroy -auto-approve -target helm_release.hello").start()?;
    destroy.wait_for_output("Refreshing state")?;
    std::thread::sleep(Duration::from_millis(600));
    scene.laptop.wire()?.set_black_hole(true);
    destroy.wait()?.exited(125)?;
    still_has_release(&scene)
}

fn killing_kreach_loses_no_release(lab: &Lab) -> Result<()> {
    let scene = installed(lab, SSH)?;
    let mut destroy = destroy_at_prompt(&scene)?;
    let mut keyboard = destroy.stdin()?;
    let family = descendants(destroy.pid());
    // Stopped first, so that Terraform is already trying to connect when kreach dies.
    destroy.signal(Signal::SIGSTOP)?;
    writeln!(keyboard, "yes")?;
    destroy.wait_for_output("helm_release.hello: Destroying")?;
    destroy.signal(Signal::SIGKILL)?;
    wait_for("the child to stop", || Ok((!family.iter().copied().any(is_running)).then_some(())))?;
    let outcome = destroy.wait()?.never_says("Destroy complete")?;
    still_has_release(&scene).context(outcome)
}

fn a_shell_stops_only_its_terraform(lab: &Lab) -> Result<()> {
    let scene = installed(lab, SSH)?;
    let mut terminal = Terminal::start(scene.laptop.program("kreach shell").env("SHELL", "/bin/bash"))?;
    terminal.expect("this shell reaches prod")?.send("mkfifo keys; terraform destroy 0<>keys &\n")?.expect(PROMPT)?;
    scene.route.take_down()?;
    // The job in the foreground is not the one at fault.
    terminal.send("echo yes > keys; sh -c 'read _; exit 9'\n")?.expect("stopping Terraform")?.expect("Error: ")?;
    wait_for("the lock", || Ok((!scene.laptop.project().join(".terraform.tfstate.lock.info").exists()).then_some(())))?;
    still_has_release(&scene)?;
    scene.route.bring_back(lab)?;
    terminal.send("\ntest $? = 9 && kubectl get namespace default && exit 9\n")?.exits(9)
}

/// Such a hop cannot confirm a connection, so the client is told yes before the failure shows.
fn a_command_hop_that_fails_loses_no_release(lab: &Lab) -> Result<()> {
    let scene = installed(lab, SSH)?;
    let command = crate::ssh::ssh_command(&scene.route.entry()["via"][0]["ssh"]);
    scene.configure(&json!({ "via": [{ "command": command }], "route-timeout": "15s" }))?;
    let mut destroy = destroy_at_prompt(&scene)?;
    scene.route.take_down()?;
    writeln!(destroy.stdin()?, "yes")?;
    destroy.wait()?.exited(125)?.says("hop 1 (command ssh)")?.says("Connection refused")?;
    still_has_release(&scene)
}

fn two_clusters_share_one_proxy_and_never_a_credential(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let edge = Cluster::start(lab)?;
    let laptop = &scene.laptop;
    edge.kubectl("create namespace").arg(&scene.namespace).ok()?;
    laptop.write("edge.kubeconfig", edge.kubeconfig(&json!({ "token": edge.admin_token })))?;
    let prod = scene.route.entry();
    let clusters = json!({ "prod": prod, "edge": { "kubeconfig": { "path": "edge.kubeconfig" }, "via": prod["via"] } });
    laptop.write("kreach.yaml", json!({ "clusters": clusters }).to_string())?;
    let inline = |token: &str| {
        let login =
            format!("host = {:?}\ncluster_ca_certificate = base64decode({:?})\n{token}", edge.url(), edge.ca_base64());
        let providers = format!(
            "provider \"kubernetes\" {{\nconfig_context = \"prod\"\n}}\nprovider \"helm\" {{\nkubernetes = {{\n{login}\n}}\n}}"
        );
        laptop.write("providers.tf", providers)
    };
    let terraform =
        |clusters: &str, line: &str| laptop.program(&format!("kreach run {clusters} -- terraform {line}")).run();

    inline(&format!("token = {:?}", edge.admin_token))?;
    laptop.program("terraform init").ok()?;
    terraform("prod,edge", "apply -auto-approve")?.exited(0)?;
    scene.admin("get configmap settings").ok()?;
    edge.kubectl("get configmap hello -n").arg(&scene.namespace).ok()?;

    let carrier = laptop
        .program("kreach run prod,edge -- sh -c")
        .arg("KUBECONFIG=$KUBE_CONFIG_PATH kubectl config view --minify");
    carrier.run()?.exited(0)?.says("proxy-url")?.never_says("exec")?.never_says("certificate")?;

    let unlisted = terraform("prod", "destroy -auto-approve")?.exited(125)?;
    unlisted.says(&edge.host_and_port())?.says("prod,OTHER")?;
    inline("")?;
    terraform("prod", "destroy -auto-approve")?.exited(125)?.says("the credential for `prod` will not be sent to")?;
    ensure!(laptop.read("terraform.tfstate")?.contains("helm_release"), "the state lost the release");
    Ok(())
}
