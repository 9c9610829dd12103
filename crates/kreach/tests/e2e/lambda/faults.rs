//! The shared fault suite's claims, for a route whose connections end on the client's own machine.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Kubelet, Lab, Sshd, over, tests, wait_for};
use serde_json::json;

use super::{BOTH_WAYS, REQUEST, Setting};

pub(super) fn tests() -> Vec<Test> {
    let once = tests![
        a_watch_outlasts_an_outage_but_not_a_lost_route,
        lambda_is_called_through_the_hop_before_it,
        many_connections_succeed_beside_a_client_that_stops_reading
    ];
    let twice =
        BOTH_WAYS.into_iter().flat_map(|kind| over!(kind; lost_packets_delay_or_stop_the_command.needs_namespaces()));
    once.into_iter().chain(twice).collect()
}

fn a_watch_outlasts_an_outage_but_not_a_lost_route(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.configure(&json!({ "route-timeout": "10s" }))?;
    setting.create(["before".to_owned()], String::new)?;
    let mut watch = setting.kubectl("get configmaps --watch -o name").start()?;
    watch.wait_for_output("before")?;

    setting.route.take_down()?;
    setting.create(["during".to_owned()], String::new)?;
    wait_for("a refusal", || Ok((setting.function.usage().refused > 0).then_some(())))?;
    setting.route.bring_back(lab)?;
    watch.wait_for_output("during")?;

    setting.route.take_down()?;
    let outcome = watch.wait()?.exited(125)?.says("hop 1 (lambda relay)")?.says("waited 10s")?;
    ensure!(outcome.stdout == "configmap/before\nconfigmap/during\n", "{outcome}");
    Ok(())
}

fn lost_packets_delay_or_stop_the_command(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    let wire = setting.laptop.wire()?;
    let proxy = RunningProxy::start(&setting.laptop, setting.laptop.program("kreach proxy"))?;
    let create = |name: &str| proxy.kubectl(&format!("-n {} create configmap {name}", setting.namespace));
    wire.forget_flows();
    create("after-a-dropped-flow").ok()?;
    proxy.kubectl("get --raw /version").ok()?;
    wire.forget_flows();
    proxy.kubectl("get --raw /version").ok()?;

    wire.set_black_hole(true);
    let mut during = create("during-a-black-hole").start()?;
    std::thread::sleep(Duration::from_secs(5));
    wire.set_black_hole(false);
    during.wait()?.exited(0)?;

    setting.configure(&json!({ "route-timeout": "3s" }))?;
    let mut run = setting.run("sh -c").arg("echo ready; read _; kubectl get --raw /version; echo acted").start()?;
    run.wait_for_output("ready")?;
    wire.set_black_hole(true);
    writeln!(run.stdin()?)?;
    run.wait()?.exited(125)?.says("waited 3s")?.never_says("Error from server")?;
    Ok(())
}

fn many_connections_succeed_beside_a_client_that_stops_reading(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let kubelet = Kubelet::start(lab, &setting.cluster, &setting.namespace)?;
    let line = "x".repeat(9999);
    let lines = LAMBDA.bulk_bytes / (line.len() + 1);
    (0..lines).for_each(|_| kubelet.log(&line));
    let proxy = RunningProxy::start(&setting.laptop, setting.laptop.program("kreach proxy"))?;
    let logs = proxy.kubectl(&format!("-n {} logs app", setting.namespace));
    let mut stalled = logs.with(|kubectl| kubectl.stdout(Stdio::piped())).spawn()?;
    let mut output = stalled.stdout.take().context("no output")?;
    let mut received = vec![0];
    output.read_exact(&mut received)?;

    let many = setting.laptop.program("python").args([REQUEST, "/livez/ping", "--connections"]);
    many.arg(LAMBDA.connections.to_string())
        .env("KUBECONFIG", &proxy.kubeconfig)
        .run()?
        .exited(0)?
        .says("status 200")?;
    let held = proxy.process.memory("RssAnon")?;
    ensure!(held < 64 << 10, "kreach held {held} KiB");

    output.read_to_end(&mut received)?;
    ensure!(stalled.wait()?.success() && received == format!("{line}\n").repeat(lines).as_bytes());
    Ok(())
}

fn lambda_is_called_through_the_hop_before_it(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let bastion = Sshd::start(lab, lab.public_address())?;
    setting.configure(&json!({ "via": [bastion.hop(), { "lambda": { "function": "relay" } }] }))?;
    setting.kubectl("get namespace default").run()?.exited(0)?.says("Active")?;
    ensure!(bastion.logins() == 1);
    bastion.kill();
    setting.kubectl("get namespace default").run()?.exited(125)?.says("hop 1 (ssh")?;
    Ok(())
}
