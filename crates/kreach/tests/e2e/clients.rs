//! The main job, with the real clients, over every route.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{self, Kind};
use kreach_lab::{Kubelet, Lab, Scene, free_port, over, wait_for};

pub(crate) fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for kind in routes::in_both_modes() {
        tests.extend(over!(kind; kubectl_helm_and_python_work, terraform_applies_a_saved_plan_and_destroys));
        if kind.carries_streams {
            tests.extend(over!(kind; exec_cp_and_port_forward_work));
        }
    }
    tests.extend(
        over!(routes::LAMBDA_UNSTREAMED; kubectl_helm_and_python_work, terraform_applies_a_saved_plan_and_destroys),
    );
    tests.extend(over!(routes::SSH; opentofu_applies_a_saved_plan_and_destroys));
    tests
}

fn kubectl_helm_and_python_work(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    scene.laptop.program("kreach check").run()?.exited(0)?.says("hop 1")?.says("system:masters")?;
    scene.kubectl("get namespace default").run()?.exited(0)?.says("Active")?;
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}, data: {a: b}}";
    scene.kubectl("apply -f -").input(format!("---\n{manifest}")).ok()?;
    ensure!(scene.admin("get configmap applied -o jsonpath={.data.a}").ok()? == "b");

    let mut watch = scene.kubectl("get configmaps --watch -o name").start()?;
    watch.wait_for_output("configmap/applied")?;
    scene.admin("create configmap later").ok()?;
    watch.wait_for_output("configmap/later")?;
    watch.signal(nix::sys::signal::SIGTERM)?;
    watch.wait()?;

    let kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    kubelet.log("first");
    let mut logs = scene.kubectl("logs -f app").start()?;
    logs.wait_for_output("first")?;
    kubelet.log("second");
    logs.wait_for_output("second")?;
    kubelet.end_log();
    ensure!(logs.wait()?.exited(0)?.stdout == "first\nsecond\n");

    scene.run("helm install hello ./chart --wait").ok()?;
    ensure!(scene.has_release()?);

    let script = scene.laptop.write("client.py", include_str!("python_client.py"))?;
    let python = scene.run("").args(lab.tools().program("python")).arg(script).arg(&scene.namespace);
    python.run()?.exited(0)?.says("ADDED from-python")?;

    ensure!(scene.route.left_open() == 0, "a session was left open");
    ensure!(scene.laptop.shell("ls $TMPDIR | grep kreach").run()?.stdout.is_empty(), "a folder was left behind");
    Ok(())
}

fn exec_cp_and_port_forward_work(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    let stranger = scene.cluster.kubectl("get --raw /containerLogs/a/b/c --tls-server-name 127.0.0.1 --server");
    stranger.arg(kubelet.url()).run()?.failed()?;

    let mut content = vec![0; kind.bulk_bytes.min(5_000_000) / 5];
    fastrand::Rng::with_seed(7).fill(&mut content);
    scene.laptop.write("sent", &content)?;
    for websockets in ["true", "false"] {
        scene.laptop.set_env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets);
        scene.laptop.set_env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        scene.kubectl("exec -i app -- sh -c").arg("rev; exit 7").input("olleh\n").run()?.exited(7)?.says("hello")?;
        scene.kubectl(&format!("cp sent app:{websockets}")).ok()?;
        scene.kubectl(&format!("cp app:{websockets} {websockets}")).ok()?;
        ensure!(std::fs::read(scene.laptop.project().join(websockets))? == content);

        let port = free_port();
        let mut forward = scene.kubectl(&format!("port-forward pod/app {port}:80")).start()?;
        forward.wait_for_output("Forwarding from")?;
        let mut socket =
            wait_for("the port", || scene.laptop.enter(|| Ok(TcpStream::connect(("127.0.0.1", port)).ok())))?;
        let mut echoed = [0; 4];
        socket.write_all(b"ping")?;
        socket.read_exact(&mut echoed)?;
        ensure!(&echoed == b"ping");
    }
    Ok(())
}

fn terraform_applies_a_saved_plan_and_destroys(lab: &Lab, kind: Kind) -> Result<()> {
    apply_a_saved_plan_and_destroy(&Scene::new(lab, kind)?, "terraform")
}

fn opentofu_applies_a_saved_plan_and_destroys(lab: &Lab, kind: Kind) -> Result<()> {
    apply_a_saved_plan_and_destroy(&Scene::new(lab, kind)?, "tofu")
}

fn apply_a_saved_plan_and_destroy(scene: &Scene, terraform: &str) -> Result<()> {
    scene.laptop.program(terraform).arg("init").ok()?;
    scene.run(terraform).args(["plan", "-out", "saved"]).run()?.exited(0)?.says("2 to add")?;
    scene.run(terraform).args(["apply", "saved"]).ok()?;
    ensure!(scene.has_release()?);
    scene.admin("get configmap settings").ok()?;
    scene.run(terraform).args(["destroy", "-auto-approve"]).run()?.exited(0)?.says("2 destroyed")?;
    ensure!(!scene.has_release()?);
    Ok(())
}
