//! What survives what, over every route, with each fault really injected.

use std::io::{ErrorKind, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{self, Kind};
use kreach_lab::through::{ApiConnection, RunningProxy, established};
use kreach_lab::{Kubelet, Lab, Scene, over, wait_for};
use serde_json::json;

pub(crate) fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for kind in routes::in_both_modes().filter(|kind| kind.carries_streams) {
        tests.extend(over!(kind;
            clients_wait_through_a_restart_and_share_its_reconnect,
            open_connections_survive_a_black_hole_and_new_ones_a_dropped_flow.needs_namespaces(),
            a_watch_that_was_cut_is_not_a_success,
            a_client_that_stops_reading_delays_nobody_and_loses_nothing,
            many_connections_at_once_fit_the_usual_file_limit,
        ));
    }
    tests.extend(over!(routes::SSH;
        helm_waits_through_a_restart,
        a_refused_login_is_not_repeated_and_a_rotated_key_is_read_again,
        a_route_that_nobody_needs_may_stay_down,
        a_stalled_connection_stops_the_command.needs_namespaces(),
        a_watch_in_a_black_hole_is_not_a_success_even_over_a_command_hop.needs_namespaces(),
        ten_thousand_connections_leave_nothing_behind,
    ));
    tests.extend(over!(routes::SSH.with_local_tls();
        helm_waits_through_a_restart,
        a_route_that_nobody_needs_may_stay_down,
        a_stalled_connection_stops_the_command.needs_namespaces(),
        a_watch_in_a_black_hole_is_not_a_success_even_over_a_command_hop.needs_namespaces(),
    ));
    // Its streams are separate connections, so it notices a stall in its own way.
    tests.extend(over!(routes::AZURE_BASTION; a_stalled_connection_stops_the_command.needs_namespaces()));
    tests
}

fn proxy(scene: &Scene) -> Result<RunningProxy<'_>> {
    RunningProxy::start(&scene.laptop, scene.laptop.program("kreach proxy --route-timeout 45s"))
}

fn clients_wait_through_a_restart_and_share_its_reconnect(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let proxy = proxy(&scene)?;
    let mut open = proxy.front()?;
    open.ping()?;

    scene.route.take_down()?;
    if kind.local_tls {
        open.send_ping()?;
    } else {
        ensure!(open.ending() == ErrorKind::ConnectionReset, "a broken stream must not look like a clean end");
    }
    let logins = scene.route.logins();
    let waiting = (0..50).map(|_| proxy.ask(&proxy.front_target()?)).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(Duration::from_secs(2));

    scene.route.bring_back(lab)?;
    for socket in waiting {
        proxy.front_over(established(socket)?)?.ping()?;
    }
    if kind.local_tls {
        open.read_pong()?;
    }
    // A route may spread its connections over a few links, but never makes one for each client.
    let new_logins = scene.route.logins() - logins;
    ensure!(new_logins <= 8, "{new_logins} logins");
    Ok(())
}

fn open_connections_survive_a_black_hole_and_new_ones_a_dropped_flow(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let proxy = proxy(&scene)?;
    let wire = scene.laptop.wire()?;
    let mut open = proxy.front()?;
    open.ping()?;

    wire.set_black_hole(true);
    open.send_ping()?;
    let during = proxy.ask(&proxy.front_target()?)?;
    std::thread::sleep(Duration::from_secs(5));
    wire.set_black_hole(false);
    open.read_pong().context("the black hole cut an open connection")?;
    proxy.front_over(established(during)?)?.ping()?;

    wire.forget_flows();
    proxy.kubectl("get namespace default").ok()?;
    // A hop that can resume keeps the old connection; any other must break it rather than leave it hanging.
    if let Err(error) = open.ping() {
        ensure!(!kind.local_tls, error);
        ensure!(error.downcast::<std::io::Error>()?.kind() == ErrorKind::ConnectionReset);
    }
    Ok(())
}

fn a_watch_that_was_cut_is_not_a_success(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    if kind.local_tls {
        scene.configure(&json!({ "route-timeout": "3s" }))?;
    }
    scene.admin("create configmap seen").ok()?;
    let mut watch = scene.kubectl("get configmaps --watch").start()?;
    watch.wait_for_output("seen")?;
    // The watch is a second request, which an event proves to be under way.
    scene.admin("create configmap event").ok()?;
    watch.wait_for_output("event")?;
    scene.route.take_down()?;
    watch.wait()?.exited(125)?.says("hop ")?;
    Ok(())
}

fn a_client_that_stops_reading_delays_nobody_and_loses_nothing(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    let proxy = proxy(&scene)?;
    let mut other = proxy.front()?;
    other.ping()?;

    let mut content = vec![0; kind.bulk_bytes];
    fastrand::Rng::with_seed(5).fill(&mut content);
    std::fs::write(kubelet.folder().join("bulk"), &content)?;
    // The API server loses the end of an output that is still in its socket when the command exits, so this one stays.
    let download =
        proxy.kubectl(&format!("-n {} exec -i app -- sh -c", scene.namespace)).arg("cat bulk; touch sent; cat");
    let mut stalled = download.with(|kubectl| kubectl.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
    let mut output = stalled.stdout.take().context("no output")?;
    let mut received = vec![0];
    output.read_exact(&mut received)?;
    let began = std::time::Instant::now();
    wait_for("the pod to send all that it can", || {
        other.ping()?;
        let held_back = scene.route.slows_one_stream() && began.elapsed() > Duration::from_secs(5);
        Ok((held_back || kubelet.folder().join("sent").exists()).then_some(()))
    })?;
    proxy.front()?.ping()?;

    received.resize(content.len(), 0);
    output.read_exact(&mut received[1..])?;
    ensure!(stalled.wait()?.success() && received == content);
    let held = proxy
        .process
        .memory("RssAnon")?
        .max(proxy.process.memory("VmHWM")?.saturating_sub(proxy.process.memory("RssFile")?));
    ensure!(held < 64 << 10, "kreach held {held} KiB");
    Ok(())
}

fn many_connections_at_once_fit_the_usual_file_limit(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let limit = scene.laptop.shell("ulimit -Sn 1024; exec kreach run -- sh -c 'ulimit -Sn'").ok()?;
    ensure!(limit == "1024\n", "the child's limit is {limit}");

    let proxy =
        RunningProxy::start(&scene.laptop, scene.laptop.shell("ulimit -Sn 512; exec kreach proxy --route-timeout 45"))?;
    // The API server drops a client that has sent no request after 32 s, and a busy machine can take that long for all.
    let mut open = Vec::new();
    while open.len() < kind.connections {
        open.extend(ping_together(&proxy, (kind.connections - open.len()).min(250))?);
    }
    let files = proxy.open_files()?;
    ensure!(files > kind.connections, "kreach holds only {files} files");
    Ok(())
}

/// Opens connections in one burst. Each starts TLS before any is waited for.
fn ping_together(proxy: &RunningProxy<'_>, count: usize) -> Result<Vec<ApiConnection>> {
    let asked = (0..count).map(|_| proxy.ask(&proxy.front_target()?)).collect::<Result<Vec<_>>>()?;
    let mut open = Vec::new();
    for socket in asked {
        let mut connection = proxy.front_over(established(socket)?)?;
        connection.say_hello()?;
        open.push(connection);
    }
    open.iter_mut().try_for_each(ApiConnection::send_ping)?;
    open.iter_mut().try_for_each(ApiConnection::read_pong)?;
    Ok(open)
}

fn helm_waits_through_a_restart(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let mut helm = scene.run("helm install hello ./chart --set pod=true --wait --debug").start()?;
    helm.wait_for_output("waiting for resource")?;
    scene.route.take_down()?;
    std::thread::sleep(Duration::from_secs(3));
    scene.route.bring_back(lab)?;
    let ready = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    scene.admin(&format!("patch pod hello --subresource status -p {ready}")).ok()?;
    helm.wait()?.exited(0)?;
    ensure!(scene.has_release()?);
    Ok(())
}

fn a_refused_login_is_not_repeated_and_a_rotated_key_is_read_again(lab: &Lab, _: Kind) -> Result<()> {
    let crate::ssh::Bastion { laptop, cluster, sshd } = crate::ssh::Bastion::new(lab)?;
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let restart = || -> Result<()> {
        let mut open = proxy.api(&cluster)?;
        open.ping()?;
        sshd.restart(lab)?;
        open.ending();
        Ok(())
    };

    let rotated = kreach_lab::SshKey::generate(lab, "ed25519", "")?;
    std::fs::copy(&rotated.path, &sshd.key.path)?;
    sshd.authorize(&[&rotated.public])?;
    restart()?;
    proxy.api(&cluster)?.ping()?;
    ensure!(sshd.refused_logins() == 0, "the old key was offered");

    sshd.authorize(&[])?;
    restart()?;
    for _ in 0..30 {
        let refusal = proxy.connect(&cluster.host_and_port()).err().context("connected without a key")?;
        ensure!(refusal.to_string().contains("refused the login as ops"), "{refusal}");
    }
    ensure!(sshd.refused_logins() == 1, "{} refused logins", sshd.refused_logins());
    Ok(())
}

fn a_route_that_nobody_needs_may_stay_down(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    scene.configure(&json!({ "route-timeout": "1s" }))?;
    let mut run = scene.run("sh -c").arg("echo ready; read _; sleep 3; echo finished").start()?;
    run.wait_for_output("ready")?;
    scene.route.take_down()?;
    writeln!(run.stdin()?)?;
    run.wait()?.exited(0)?.says("finished")?;
    Ok(())
}

fn a_stalled_connection_stops_the_command(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let _kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    scene.configure(&json!({ "route-timeout": "5s" }))?;
    let script = format!("trap 'exit 0' INT; kubectl -n {} exec -i app -- cat; exit 0", scene.namespace);
    let mut run = scene.run("sh -c").arg(script).start()?;
    let mut keyboard = run.stdin()?;
    writeln!(keyboard, "echoed")?;
    run.wait_for_output("echoed")?;
    scene.laptop.wire()?.set_black_hole(true);
    writeln!(keyboard, "lost")?;
    run.wait()?.exited(125)?.says(&format!("hop 1 ({}", kind.name))?.says("waited 5s")?;
    Ok(())
}

/// Such a hop cannot be pinged, and the watch gives up by itself 15 s after its first unanswered keep-alive.
fn a_watch_in_a_black_hole_is_not_a_success_even_over_a_command_hop(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let command = crate::ssh::ssh_command(&scene.route.entry()["via"][0]["ssh"]);
    // With the local front, kubectl's keep-alives are answered, and it is the route timeout that ends the watch.
    scene.configure(&json!({ "via": [{ "command": command }], "route-timeout": kind.local_tls.then_some("5s") }))?;
    scene.admin("create configmap seen").ok()?;
    let mut watch = scene.kubectl("get configmaps --watch").env("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "2").start()?;
    watch.wait_for_output("seen")?;
    scene.admin("create configmap event").ok()?;
    watch.wait_for_output("event")?;
    scene.laptop.wire()?.set_black_hole(true);
    watch.wait()?.exited(125)?.says("hop 1 (command ssh): the API server does not answer")?;
    Ok(())
}

fn ten_thousand_connections_leave_nothing_behind(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let echo = kreach_lab::serve::Server::echo(lab)?;
    let target = format!("db.lab.internal:{}", echo.address.port());
    scene.configure(&json!({ "destinations": [target] }))?;
    let proxy = proxy(&scene)?;
    let files = proxy.open_files()?;
    let churn = |rounds| -> Result<u64> {
        for _ in 0..rounds {
            let asked = (0..100).map(|_| proxy.ask(&target)).collect::<Result<Vec<_>>>()?;
            for (index, socket) in asked.into_iter().enumerate() {
                // Every way of leaving: before the reply, at once, and with data unread.
                if index % 3 > 0 {
                    established(socket)?.write_all(&b"x"[..index % 3 - 1])?;
                }
            }
        }
        wait_for("files to close", || Ok((proxy.open_files()? <= files).then_some(())))?;
        proxy.process.memory("RssAnon")
    };
    let warm = churn(10)?;
    let after = churn(100)?;
    ensure!(after < warm + 2048, "memory grew from {warm} to {after} KiB");
    Ok(())
}
