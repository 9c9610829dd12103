//! How an exec plugin is found, what it is given, and what it may print.

use std::net::Ipv4Addr;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Server};
use kreach_lab::{API_HOST, Lab, Sshd, WebProxy, free_port, tests, wait_for};
use serde_json::{Value, json};

use super::site::Expect::{OnlyKreach, Refusal, User};
use super::site::{ANA, EXEC_V1, KUBECONFIG, Site, WHO_AM_I, exec_credential, plugin_user};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_plugin_may_print_what_kubectl_takes_and_runs_once,
        a_plugin_is_started_as_kubectl_starts_it,
        a_plugin_reaches_a_private_issuer_over_the_route,
    ]
}

fn a_plugin_may_print_what_kubectl_takes_and_runs_once(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let laptop = &site.laptop;
    let token = site.token("ana");
    site.set_plugin(&json!({}))?;
    laptop.script("plugin", "echo run >> runs; cat printed")?;
    let until =
        |expires: Value| exec_credential(&json!({ "token": token, "expirationTimestamp": expires })).to_string();
    let soon = Timestamp::now() + SignedDuration::from_secs(100);
    let issued = site.cluster.authority.client("cleo", "staff")?;
    let certificate = exec_credential(&json!({ "clientCertificateData": issued.chain, "clientKeyData": issued.key }));
    let yaml = format!("apiVersion: {EXEC_V1}\nkind: ExecCredential\nstatus:\n  token: {token}\n");
    for (case, printed, expect) in [
        ("a token that lasts 100 s", until(json!(soon)), ANA),
        ("Go's zero time", until(json!("0001-01-01T00:00:00Z")), ANA),
        ("a null expiry", until(Value::Null), ANA),
        ("an expiry with an offset", until(json!("2099-01-01T00:00:00.123456+02:00")), ANA),
        ("YAML", yaml, ANA),
        ("a byte-order mark", format!("\u{feff}{}\r\n", until(Value::Null)), ANA),
        ("a certificate", certificate.to_string(), User("cleo")),
        ("no credential", exec_credential(&json!({})).to_string(), Refusal("not an ExecCredential")),
    ] {
        laptop.write("printed", printed)?;
        laptop.write("runs", "")?;
        site.compare(case, expect)?;
        let runs = laptop.read("runs")?.lines().count();
        site.check(runs == 2, || format!("{case}: the two sides ran the plugin {runs} times in all"));
    }
    site.finish()
}

fn a_plugin_is_started_as_kubectl_starts_it(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let laptop = &site.laptop;
    let prints = |user| format!("echo '{}'", exec_credential(&json!({ "token": site.token(user) })));
    laptop.script("plugin", &format!("echo \"$KUBERNETES_EXEC_INFO\" >> told; {}", prints("ana")))?;
    laptop.script("other/plugin", &prints("ben"))?;
    let other_path = json!([{ "name": "PATH", "value": laptop.bin().join("other") }]);
    for (case, keys, expect) in [
        ("a PATH of its own", json!({ "env": other_path }), ANA),
        ("a relative command", json!({ "command": "./missing/../../../bin/other/plugin" }), User("ben")),
        ("null keys", json!({ "args": null, "env": null, "provideClusterInfo": null, "installHint": null }), ANA),
        ("one that is missing", json!({ "command": "absent", "installHint": "ask Ben" }), Refusal("ask Ben")),
        ("one that insists on a terminal", json!({ "interactiveMode": "Always" }), OnlyKreach),
    ] {
        site.set_plugin(&keys)?;
        site.compare(case, expect)?;
    }

    let proxy = WebProxy::start(lab)?;
    let cluster = json!({
        "proxy-url": proxy.url(),
        "disable-compression": true,
        "extensions": [{ "name": "client.authentication.k8s.io/exec", "extension": { "audience": "lab" } }],
    });
    site.set_kubeconfig(&cluster, &plugin_user(&json!({ "provideClusterInfo": true })))?;
    laptop.write("told", "")?;
    site.compare("the cluster's details", ANA)?;
    let told =
        serde_json::Deserializer::from_str(&laptop.read("told")?).into_iter().collect::<Result<Vec<Value>, _>>()?;
    site.check(told.len() == 2 && told[0] == told[1], || format!("the plugin was told {told:#?}"));
    site.finish()
}

/// Without kreach, this takes `ssh -D` and a proxy variable.
fn a_plugin_reaches_a_private_issuer_over_the_route(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    let laptop = &site.laptop;
    let credential = exec_credential(&json!({ "token": site.token("ana") }));
    let tls = lab.authority().server(&[API_HOST])?.server_config(None)?;
    let issuer =
        Server::http(lab, Ipv4Addr::LOCALHOST, Some(tls), move |_| std::future::ready(serve::json(200, &credential)))?;
    let issuer = format!("{API_HOST}:{}", issuer.address.port());
    let fetch = format!("kubectl --kubeconfig /dev/null --server https://{issuer} --token none get --raw /token");
    laptop.script("plugin", &format!("HTTPS_PROXY=${{KREACH_PROXY:-${{HTTPS_PROXY:?}}}} exec {fetch}"))?;
    laptop.write(KUBECONFIG, site.cluster.kubeconfig(&plugin_user(&json!({}))))?;

    let known = laptop.write("known_hosts", format!("* {}\n", sshd.host_key.public))?;
    let known = known.display();
    let key = sshd.key.path.display();
    let ssh = format!("ssh -F none -o UserKnownHostsFile={known} -i {key} -p {} ops@{}", sshd.port, sshd.address);
    let port = free_port();
    let _socks = laptop.program(&format!("{ssh} -N -D 127.0.0.1:{port}")).start()?;
    wait_for("ssh -D", || laptop.enter(|| Ok(std::net::TcpStream::connect(("127.0.0.1", port)).ok())))?;
    let kubectl = site.bash(&format!("HTTPS_PROXY=socks5://127.0.0.1:{port} {WHO_AM_I}"))?;

    // A `command` hop might ask something, so it is usually not started until the plugin has finished.
    let command = json!({ "command": format!("{ssh} -W %h:%p").split(' ').collect::<Vec<_>>() });
    for hop in [sshd.hop(), command] {
        kreach_lab::configure(laptop, json!({ "via": [hop], "destinations": [issuer] }), &json!({}))?;
        site.judge(&hop.to_string(), ANA, &kubectl, &site.bash(&format!("kreach run -- {WHO_AM_I}"))?);
    }
    site.bash("kreach check")?.exited(0)?.says("You are ana")?;
    site.bash("kreach token")?.exited(0)?.says(&site.token("ana"))?;
    kreach_lab::configure(laptop, json!({ "via": [sshd.hop()] }), &json!({}))?;
    site.bash("kreach check")?.exited(1)?.says("list it under `destinations`")?;
    site.finish()
}
