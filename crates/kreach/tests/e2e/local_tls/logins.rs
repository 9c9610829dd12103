//! The front never lends a login, and renews its own.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA};
use kreach_lab::{Kubelet, Lab, Scene, over, tests};
use serde_json::json;

use super::{LOCAL_SSH, proxy, scene};
use crate::kubectl_parity::renewal::{install_plugin, replace_token};
use crate::kubectl_parity::site::{KUBECONFIG, Site, plugin_user};

const WHO_AM_I: &str = "auth whoami -o jsonpath={.status.userInfo.username}";

pub(super) fn tests() -> Vec<Test> {
    let mut tests = tests![a_client_gets_only_the_login_that_it_brings, an_upgrade_gets_only_the_login_that_it_brings];
    for kind in [LOCAL_SSH, LAMBDA] {
        tests.extend(over!(kind; a_401_renews_kreachs_own_credential_once_and_the_client_never_sees_it));
    }
    tests
}

fn use_a_certificate(scene: &Scene) -> Result<()> {
    let laptop = &scene.laptop;
    let certificate = scene.cluster.authority.client("carol", "system:masters")?;
    let user = json!({
        "client-certificate": laptop.write("carol.crt", certificate.chain)?,
        "client-key": laptop.write("carol.key", certificate.key)?,
    });
    laptop.write(KUBECONFIG, scene.cluster.kubeconfig(&user)).map(drop)
}

fn a_client_gets_only_the_login_that_it_brings(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    for own_user in ["admin", "carol"] {
        if own_user == "carol" {
            use_a_certificate(&scene)?;
        }
        let proxy = proxy(&scene, "")?;
        let who = |options: &str| proxy.kubectl(&format!("{options} {WHO_AM_I}"));
        ensure!(who("").ok()? == own_user);
        ensure!(who("--as dave").ok()? == "dave");
        ensure!(who(&format!("--token {}", scene.cluster.admin_token)).ok()? == "admin");
        for wrong in ["wrong", "kreach-local-00"] {
            who(&format!("--token {wrong}")).run()?.failed()?.says("logged in")?;
        }
        proxy.kubectl("--as dave get secrets").run()?.failed()?.says("Forbidden")?;

        let mut stranger = proxy.front()?;
        let head = stranger.exchange("GET /api/v1/secrets HTTP/1.1\r\nHost: any\r\n\r\n")?;
        ensure!(head.starts_with("http/1.1 403"), "a client with no login got {head}");
    }
    let own_certificate = scene.kubectl("--client-certificate carol.crt --client-key carol.key get secrets");
    own_certificate.run()?.failed()?.says("a client's own certificate does not reach")?;

    // What the plugin hands out for the front is worth nothing at the API server.
    let config: serde_json::Value = serde_json::from_str(&scene.run("sh -c").arg("cat $KUBECONFIG").ok()?)?;
    ensure!(config["users"][0]["user"]["exec"].is_object() && config["users"][0]["user"]["token"].is_null());
    let plugin = r#"eval "$(kubectl config view --minify -o jsonpath='{..exec.command} {..exec.args[*]}')""#;
    let handed_out = scene.run("sh -c").arg(plugin).run()?.exited(0)?;
    handed_out.says("kreach-local-")?.never_says("PRIVATE KEY").map(drop)
}

fn an_upgrade_gets_only_the_login_that_it_brings(lab: &Lab) -> Result<()> {
    let scene = scene(lab)?;
    let _kubelet = Kubelet::start(lab, &scene.cluster, &scene.namespace)?;
    use_a_certificate(&scene)?;
    let proxy = proxy(&scene, "")?;
    proxy.kubectl(&format!("-n {} exec app -- echo hello", scene.namespace)).run()?.exited(0)?.says("hello")?;
    let head = proxy.front()?.exchange(&format!(
        "POST /api/v1/namespaces/{}/pods/app/exec?command=true&stdout=true HTTP/1.1\r\nHost: any\r\n\
         Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nContent-Length: 0\r\n\r\n",
        scene.namespace
    ))?;
    ensure!(head.starts_with("http/1.1 403"), "a client with no login got {head}");
    Ok(())
}

fn a_401_renews_kreachs_own_credential_once_and_the_client_never_sees_it(lab: &Lab, kind: Kind) -> Result<()> {
    let Scene { laptop, route, namespace, .. } = Scene::new(lab, kind)?;
    let site = Site::with(lab, laptop)?;
    let laptop = &site.laptop;
    install_plugin(&site, "")?;
    laptop.write(KUBECONFIG, site.cluster.kubeconfig(&plugin_user(&json!({}))))?;
    kreach_lab::configure(laptop, json!({ "via": route.entry()["via"], "tls": "local" }), &json!({}))?;
    let proxy = kreach_lab::through::RunningProxy::start(laptop, laptop.program("kreach proxy"))?;
    let runs = || anyhow::Ok(laptop.read("runs")?.lines().count());

    proxy.kubectl("get --raw /api --token wrong").run()?.failed()?;
    ensure!(runs()? == 1, "a client's own token made the plugin run");
    replace_token(&site)?;
    let create = proxy.kubectl(&format!("create --raw /api/v1/namespaces/{namespace}/configmaps -f -"));
    create.input(r#"{"metadata":{"generateName":"once-"}}"#).ok()?;
    let made = site.cluster.kubectl(&format!("-n {namespace} get configmaps -o name")).ok()?;
    ensure!(made.lines().count() == 1 && runs()? == 2, "{} runs made {made}", runs()?);
    Ok(())
}
