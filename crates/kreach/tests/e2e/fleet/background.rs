//! `kreach proxy --background`.

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::SSH;
use kreach_lab::{Lab, Scene, is_running, tests, wait_for};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub(super) fn tests() -> Vec<Test> {
    tests![it_outlives_its_command_until_it_is_stopped, a_dead_route_or_a_killed_proxy_leaves_nothing_listed]
}

fn listed(scene: &Scene) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&scene.laptop.program("kreach status --json").ok()?)?)
}

fn it_outlives_its_command_until_it_is_stopped(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let laptop = &scene.laptop;
    // The substitution ends only when the proxy has let go of the pipe.
    let start = r#"eval "$(kreach proxy prod --background 2> note)" && kubectl get namespace default"#;
    laptop.shell(&format!(r#"{start} && test -z "$KREACH_FORWARD_DB""#)).env("KREACH_FORWARD_DB", "of another").ok()?;
    laptop.shell(r#"eval "$(kreach proxy prdo --background)""#).run()?.failed()?;
    let proxy = listed(&scene)?.pop().context("no proxy is listed")?;
    let variables = proxy["variables"].as_str().context("no variables")?;
    let over_socks = "HTTPS_PROXY=$KREACH_SOCKS_PROXY KUBECONFIG=~/.kube/config kubectl get namespace default";
    laptop.shell(&format!(". {variables} && {over_socks}")).ok()?;
    laptop.program("kreach list").run()?.says("running")?;
    laptop.program("kreach proxy --background").run()?.exited(1)?.says("running already")?.says(variables)?;

    laptop.program("kreach stop pro*").run()?.exited(0)?.says("stopped the proxy for prod")?;
    ensure!(listed(&scene)?.is_empty() && !std::path::Path::new(variables).exists());
    laptop.program(&format!("kreach proxy --background --port {}", proxy["port"])).ok()?;
    laptop.program("kreach stop --all").ok().map(drop)
}

fn a_dead_route_or_a_killed_proxy_leaves_nothing_listed(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    scene.laptop.program("kreach proxy --background").ok()?;
    let pid = Pid::from_raw(listed(&scene)?[0]["pid"].as_i64().context("no pid")?.try_into()?);
    scene.route.take_down()?;
    wait_for("the route to show as down", || Ok(listed(&scene)?[0]["fault"].is_string().then_some(())))?;
    kill(pid, Signal::SIGKILL)?;
    wait_for("the proxy to end", || Ok((!is_running(pid)).then_some(())))?;
    ensure!(listed(&scene)?.is_empty());

    let outcome = scene.laptop.program("kreach proxy --background").run()?.exited(1)?.says("hop 1")?;
    ensure!(outcome.stdout == "false\n" && listed(&scene)?.is_empty(), "{outcome}");
    Ok(())
}
