//! Watches and followed logs outlive the route. An exec cannot, and says so.

use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{self, Kind};
use kreach_lab::{Kubelet, Lab, Process, Scene, over, tests};
use serde_json::json;

use super::{proxy, scene};

pub(super) fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_watch_and_a_log_see_a_thousand_events_once_each_across_ten_restarts,
        outside_run_a_watch_outlasts_the_route_timeout,
        an_exec_that_was_cut_is_not_a_success,
    ];
    for kind in routes::ALL.iter().filter(|kind| kind.carries_streams) {
        tests.extend(over!(kind.with_local_tls(); a_watch_outlives_a_dropped_flow_and_a_restart.needs_namespaces()));
    }
    tests
}

fn name(number: usize) -> String {
    format!("event-{number:04}")
}

fn create(scene: &Scene, numbers: Range<usize>) -> Result<Process> {
    let item = |number| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name(number) } });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": numbers.map(item).collect::<Vec<_>>() });
    scene.admin("create --validate=false -f").arg(scene.laptop.write("events.json", list.to_string())?).start()
}

/// The first event is listed and the second watched, so after both the watch is under way.
fn prove_watching(scene: &Scene, watch: &mut Process) -> Result<()> {
    for number in 0..2 {
        create(scene, number..number + 1)?.wait()?.exited(0)?;
        watch.wait_for_output(&name(number))?;
    }
    Ok(())
}

fn saw_once_each(watch: &mut Process, prefix: &str, count: usize) -> Result<()> {
    watch.wait_for_output(&format!("{}\n", name(count - 1)))?;
    let outcome = watch.outcome()?;
    let expected: String = (0..count).map(|number| format!("{prefix}{}\n", name(number))).collect();
    ensure!(outcome.stdout == expected && outcome.status.is_none(), "{outcome}");
    Ok(())
}

fn a_watch_and_a_log_see_a_thousand_events_once_each_across_ten_restarts(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    let mut watch = scene.kubectl("get configmaps --watch -o name").start()?;
    let mut logs = scene.kubectl("logs -f app").start()?;
    prove_watching(&scene, &mut watch)?;
    let log = |numbers: Range<usize>| numbers.for_each(|number| kubelet.log(&name(number)));
    log(0..2);
    logs.wait_for_output(&name(1))?;
    for first in (2..1002).step_by(100) {
        // The route is lost while events are on their way, and more happen while it is down.
        let mut creating = create(&scene, first..first + 100)?;
        watch.wait_for_output(&name(first))?;
        log(first..first + 50);
        scene.route.take_down()?;
        log(first + 50..first + 100);
        creating.wait()?.exited(0)?;
        scene.route.bring_back(lab)?;
        logs.wait_for_output(&name(first + 99))?;
    }
    saw_once_each(&mut watch, "configmap/", 1002)?;
    saw_once_each(&mut logs, "", 1002)
}

/// A laptop that wakes on another network finds its flows dropped.
fn a_watch_outlives_a_dropped_flow_and_a_restart(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    scene.configure(&json!({ "route-timeout": "45s" }))?;
    let mut watch = scene.kubectl("get configmaps --watch -o name").start()?;
    prove_watching(&scene, &mut watch)?;
    scene.laptop.wire()?.forget_flows();
    create(&scene, 2..10)?.wait()?.exited(0)?;
    saw_once_each(&mut watch, "configmap/", 10)?;
    scene.route.take_down()?;
    create(&scene, 10..20)?.wait()?.exited(0)?;
    scene.route.bring_back(lab)?;
    saw_once_each(&mut watch, "configmap/", 20)
}

fn outside_run_a_watch_outlasts_the_route_timeout(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let mut proxy = proxy(&scene, "--route-timeout 2s")?;
    let mut watch = proxy.kubectl(&format!("-n {} get configmaps --watch -o name", scene.namespace)).start()?;
    prove_watching(&scene, &mut watch)?;
    scene.route.take_down()?;
    proxy.process.wait_for_output("waited 2s")?;
    proxy.kubectl("get --raw /api").run()?.failed()?.says("hop 1")?;
    create(&scene, 2..5)?.wait()?.exited(0)?;
    scene.route.bring_back(lab)?;
    saw_once_each(&mut watch, "configmap/", 5)
}

fn an_exec_that_was_cut_is_not_a_success(lab: &Lab) -> Result<()> {
    for websockets in ["true", "false"] {
        let scene = scene(lab)?;
        let _kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
        let script = format!("kubectl -n {} exec -i app -- cat; exit 0", scene.namespace);
        let mut run = scene.run("sh -c").arg(script).env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets).start()?;
        let mut keyboard = run.stdin()?;
        writeln!(keyboard, "echoed")?;
        run.wait_for_output("echoed")?;
        scene.route.take_down()?;
        run.wait()?.exited(125)?.says("hop 1")?;
    }
    Ok(())
}
