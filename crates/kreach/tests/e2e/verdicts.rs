//! `run` stops no healthy command, and lets no harmed one succeed.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA, SSH, SSM};
use kreach_lab::serve::Server;
use kreach_lab::{
    API_HOST, Lab, Program, Scene, Sshd, Terminal, Valve, descendants, free_port, is_running, over, tests,
};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_slow_answer_is_a_success,
        a_client_that_gives_up_before_the_deadline_is_no_success,
        a_cut_on_one_cluster_is_not_cleared_by_another,
        a_destination_that_is_down_fails_only_its_own_connection,
        a_command_is_stopped_even_when_kreach_has_no_files_left,
        a_script_does_not_go_on_after_helm_is_stopped,
    ];
    for kind in [SSH, SSM, LAMBDA] {
        tests.extend(over!(kind; a_suspended_command_carries_on));
    }
    tests
}

/// Opens connections through KREACH_PROXY, and reports each reply's status.
const CONNECT: &str = r#"
import os, socket, sys, urllib.parse
def connect(target):
    proxy = socket.create_connection(("127.0.0.1", urllib.parse.urlparse(os.environ["KREACH_PROXY"]).port))
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    return proxy
"#;

fn python(lab: &Lab, scene: &Scene, script: &str) -> Program {
    scene.run("").args(lab.tools().program("python")).args(["-u", "-c", &format!("{CONNECT}{script}")])
}

fn a_suspended_command_carries_on(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    scene.configure(&json!({ "route-timeout": "8s" }))?;
    let mut terminal = Terminal::start(scene.laptop.program("bash --norc"))?;
    terminal
        .send("kreach run -- helm install hello ./chart --set pod=true --wait --debug\n")?
        .expect("waiting for resource")?;
    std::thread::sleep(Duration::from_secs(1));
    terminal.send("\x1a")?.expect("Stopped")?;
    std::thread::sleep(Duration::from_secs(15));
    terminal.send("fg; exit $?\n")?;
    std::thread::sleep(Duration::from_secs(2));
    let ready = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    scene.admin(&format!("patch pod hello --subresource status -p {ready}")).ok()?;
    terminal.exits(0)?;
    ensure!(scene.has_release()?);
    Ok(())
}

fn a_slow_answer_is_a_success(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let valve = Valve::start(lab, &scene.cluster)?;
    let mut config: Value = serde_json::from_str(&scene.laptop.read("../home/.kube/config")?)?;
    config["clusters"][0]["cluster"]["server"] = format!("https://{API_HOST}:{}", valve.port()).into();
    scene.laptop.write("../home/.kube/config", config.to_string())?;
    let script = "from kubernetes import client, config; config.load_kube_config(); api = client.VersionApi()\n\
                  api.get_code(); print('ready'); input(); api.get_code(); os._exit(0)";
    let mut run = python(lab, &scene, script).start()?;
    run.wait_for_output("ready")?;
    valve.close();
    writeln!(run.stdin()?)?;
    std::thread::sleep(Duration::from_secs(12));
    valve.release_open_connections();
    run.wait()?.exited(0).map(drop)
}

fn a_client_that_gives_up_before_the_deadline_is_no_success(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let script = "import time; print('ready'); input(); waiting = connect(sys.argv[1]); time.sleep(3); waiting.close(); time.sleep(1)";
    let mut run = python(lab, &scene, script).arg(scene.cluster.host_and_port()).start()?;
    run.wait_for_output("ready")?;
    scene.route.take_down()?;
    writeln!(run.stdin()?)?;
    run.wait()?.exited(125)?.says("hop 1").map(drop)
}

fn a_cut_on_one_cluster_is_not_cleared_by_another(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let other_bastion = Sshd::start(lab, lab.public_address())?;
    let clusters = json!({ "a": scene.route.entry(), "b": { "via": [other_bastion.hop()] } });
    scene.laptop.write("kreach.yaml", json!({ "clusters": clusters }).to_string())?;
    scene.admin("create configmap seen").ok()?;
    // The command ends long after the cut, and the last thing that it does succeeds.
    let script = "kubectl --context a -n $HELM_NAMESPACE get configmaps --watch; sleep 6; kubectl --context b get namespace default";
    let mut run = scene.laptop.program("kreach run a,b -- sh -c").arg(script).start()?;
    run.wait_for_output("seen")?;
    scene.admin("create configmap event").ok()?;
    run.wait_for_output("event")?;
    scene.route.take_down()?;
    run.wait()?.exited(125)?.says("hop 1").map(drop)
}

fn a_destination_that_is_down_fails_only_its_own_connection(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let port = scene.cluster.port;
    let public_api = Server::tcp(lab, lab.public_address(), move |mut client| async move {
        let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
        Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
    })?;
    let resetting = Server::tcp(lab, lab.public_address(), |client| async move { Ok(client.readable().await?) })?;
    let closed = format!("{}:{}", lab.public_address(), free_port());
    let destinations = json!([closed, resetting.address.to_string()]);
    let script = format!(
        "print(connect('{closed}').recv(99))\n\
         database = connect('{}'); database.recv(99); database.send(b'query')\n\
         try: database.recv(99)\n\
         except ConnectionResetError: pass\n\
         print('carried on')",
        resetting.address
    );
    scene.configure(&json!({ "destinations": destinations, "route-timeout": "5s" }))?;
    python(lab, &scene, &script).run()?.exited(0)?.says("502")?.says("carried on")?;

    let mut config: Value = serde_json::from_str(&scene.laptop.read("../home/.kube/config")?)?;
    config["clusters"][0]["cluster"]["server"] = public_api.https_url().into();
    config["clusters"][0]["cluster"]["tls-server-name"] = API_HOST.into();
    scene.laptop.write("../home/.kube/config", config.to_string())?;
    scene.configure(&json!({ "via": [], "destinations": destinations, "route-timeout": "5s" }))?;
    python(lab, &scene, &script).run()?.exited(0)?.says("502")?.says("carried on")?.never_says("waited").map(drop)
}

fn a_command_is_stopped_even_when_kreach_has_no_files_left(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    scene.configure(&json!({ "route-timeout": "3s" }))?;
    let target = scene.cluster.host_and_port();
    let script = format!("{CONNECT}print('ready'); input(); held = [connect('{target}') for _ in range(200)]; input()");
    scene.laptop.write("hog.py", script)?;
    let line = "ulimit -n 1024; exec kreach run -- python3 -u hog.py";
    let mut run = scene.laptop.shell(line).start()?;
    run.wait_for_output("ready")?;
    scene.laptop.program(&format!("prlimit --nofile=64:64 --pid {}", run.pid())).ok()?;
    let family = descendants(run.pid());
    let mut keyboard = run.stdin()?;
    scene.route.take_down()?;
    writeln!(keyboard)?;
    let outcome = run.wait()?.exited(125)?;
    ensure!(!family.into_iter().any(is_running), "the command runs on after {outcome}");
    Ok(())
}

/// helm catches the interrupt and exits 1, which a shell takes for an ordinary failure.
fn a_script_does_not_go_on_after_helm_is_stopped(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    scene.configure(&json!({ "route-timeout": "3s" }))?;
    let script = "trap : INT TERM; echo ready; read _; helm install hello ./chart || echo rolling back; echo next step";
    let mut run = scene.run("bash -c").arg(script).start()?;
    run.wait_for_output("ready")?;
    scene.route.take_down()?;
    writeln!(run.stdin()?)?;
    run.wait()?.exited(125)?.never_says("rolling back")?.never_says("next step").map(drop)
}
