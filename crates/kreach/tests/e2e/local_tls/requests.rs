//! Single requests when their connection is lost, turned away or not HTTP/2.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Server};
use kreach_lab::{API_HOST, Cluster, Kubelet, Lab, Scene, Valve, tests, wait_for};
use serde_json::json;

use super::{proxy, scene};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_write_whose_reply_is_lost_is_not_sent_again_and_a_read_is,
        a_write_is_not_sent_into_a_connection_that_died_while_idle.needs_namespaces(),
        a_download_that_is_cut_fails,
        no_write_is_lost_or_repeated_when_the_server_says_go_away,
        a_server_with_a_path_and_no_http2_works_and_no_reply_is_kept,
        a_client_that_gives_up_on_a_lost_route_is_not_a_success,
    ]
}

fn post(scene: &Scene, token: &str, padding: usize) -> String {
    let body =
        json!({ "metadata": { "generateName": "made-" }, "data": { "padding": "x".repeat(padding) } }).to_string();
    format!(
        "POST /api/v1/namespaces/{}/configmaps HTTP/1.1\r\nHost: any\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        scene.namespace,
        body.len()
    )
}

fn made(scene: &Scene) -> Result<usize> {
    Ok(scene.admin("get configmaps -o name").ok()?.lines().count())
}

fn set_server(scene: &Scene, url: &str) -> Result<()> {
    let cluster = json!({ "server": url, "certificate-authority-data": scene.cluster.ca_base64() });
    let kubeconfig = kreach_lab::kubeconfig(&cluster, &json!({ "token": scene.cluster.admin_token }));
    scene.laptop.write(scene.laptop.home().join(".kube/config"), kubeconfig).map(drop)
}

fn a_write_whose_reply_is_lost_is_not_sent_again_and_a_read_is(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let valve = Valve::start(lab, &scene.cluster)?;
    set_server(&scene, &format!("https://{API_HOST}:{}", valve.port()))?;
    let proxy = proxy(&scene, "--route-timeout 45s")?;
    let mut writer = proxy.front()?;
    let mut reader = proxy.front()?;
    reader.ping()?;

    valve.close_at_a_large_request();
    writer.0.get_mut().write_all(post(&scene, &scene.cluster.admin_token, 100_000).as_bytes())?;
    wait_for("the write to be made", || Ok((made(&scene)? == 1).then_some(())))?;
    reader.send_ping()?;
    scene.route.take_down()?;
    valve.open();
    scene.route.bring_back(lab)?;

    let head = writer.read_reply()?;
    ensure!(head.starts_with("http/1.1 502") && !head.contains("retry-after"), "{head}");
    reader.read_pong()?;
    ensure!(made(&scene)? == 1, "the write was sent again");
    Ok(())
}

fn a_write_is_not_sent_into_a_connection_that_died_while_idle(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let proxy = proxy(&scene, "--route-timeout 45s")?;
    let mut client = proxy.front()?;
    client.ping()?;
    scene.laptop.wire()?.forget_flows();
    std::thread::sleep(Duration::from_millis(1200));
    let head = client.exchange(&post(&scene, &scene.cluster.admin_token, 0))?;
    ensure!(head.starts_with("http/1.1 201") && made(&scene)? == 1, "{head}");
    Ok(())
}

fn a_download_that_is_cut_fails(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    (0..1000).for_each(|_| kubelet.log(&"x".repeat(50_000)));
    let proxy = proxy(&scene, "")?;
    let logs = || proxy.kubectl(&format!("-n {} logs app", scene.namespace));
    let mut download = logs().with(|kubectl| kubectl.stdout(Stdio::piped()).stderr(Stdio::null())).spawn()?;
    let mut output = download.stdout.take().context("no output")?;
    output.read_exact(&mut [0])?;
    // The download's client has stopped reading, and holds nobody up.
    ensure!(logs().ok()?.len() == 1000 * 50_001);

    scene.route.take_down()?;
    scene.route.bring_back(lab)?;
    let rest = std::io::copy(&mut output, &mut std::io::sink())?;
    ensure!(rest < 50_000_000 && !download.wait()?.success(), "a cut after {rest} bytes looked like the end");
    Ok(())
}

fn no_write_is_lost_or_repeated_when_the_server_says_go_away(lab: &Lab) -> Result<()> {
    let cluster = std::sync::Arc::new(Cluster::start_with(lab, "--goaway-chance 0.02")?);
    let scene = Scene::with_cluster(lab, super::LOCAL_SSH, cluster)?;
    let proxy = proxy(&scene, "")?;
    let request = post(&scene, &scene.cluster.admin_token, 0);
    let mut clients = (0..8).map(|_| proxy.front()).collect::<Result<Vec<_>>>()?;
    for _ in 0..100 {
        clients.iter_mut().try_for_each(|client| client.0.get_mut().write_all(request.as_bytes()))?;
        for client in &mut clients {
            let head = client.read_reply()?;
            ensure!(head.starts_with("http/1.1 201"), "{head}");
        }
    }
    ensure!(made(&scene)? == 800, "{} were made", made(&scene)?);
    Ok(())
}

fn a_server_with_a_path_and_no_http2_works_and_no_reply_is_kept(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let tls = scene.cluster.authority.server(&[API_HOST])?.server_config(None)?;
    let server = Server::http(lab, Ipv4Addr::LOCALHOST, Some(tls), |request| async move {
        let header = |name| serve::header(&request, name).unwrap_or_default().to_owned();
        let seen = json!([request.uri().to_string(), header("host"), header("authorization"), fastrand::u64(..)]);
        let mut reply = serve::json(200, &seen);
        reply.headers_mut().insert("cache-control", http::HeaderValue::from_static("max-age=600"));
        reply
    })?;
    let host = format!("{API_HOST}:{}", server.address.port());
    set_server(&scene, &format!("https://{host}/k8s/clusters/c-1"))?;
    let replies = scene.run("sh -c").arg("for _ in 1 2 3; do kubectl get --raw /x?y=z; echo; done").ok()?;
    let expected = format!(r#"["/k8s/clusters/c-1/x?y=z","{host}","Bearer {}","#, scene.cluster.admin_token);
    let distinct: HashSet<_> = replies.lines().filter(|line| line.starts_with(&expected)).collect();
    ensure!(distinct.len() == 3, "{replies}");
    Ok(())
}

fn a_client_that_gives_up_on_a_lost_route_is_not_a_success(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let script = "echo ready; read _; kubectl get --raw /api --request-timeout 2s | cat";
    let mut run = scene.run("sh -c").arg(script).start()?;
    run.wait_for_output("ready")?;
    scene.route.take_down()?;
    writeln!(run.stdin()?)?;
    run.wait()?.exited(125)?.says("hop 1").map(drop)
}
