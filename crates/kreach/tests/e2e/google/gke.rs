//! The `gke` source, with a file and without, and `gcp-secret`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use kreach_lab::google::{INSTANCE, PROJECT, REGION, USER, ZONE};
use kreach_lab::harness::Test;
use kreach_lab::routes::Route;
use kreach_lab::serve::{self, Server, header};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, lock, tests, wait_for};
use serde_json::{Value, json};

use super::Desk;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_closed_door_is_named_and_the_dns_endpoint_needs_no_hop,
        a_token_that_ends_is_renewed,
        flags_init_and_the_provider_need_no_entry_written_by_hand,
        a_secret_is_a_reference,
    ]
}

fn a_closed_door_is_named_and_the_dns_endpoint_needs_no_hop(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let google = &desk.route.google;
    desk.configure(&json!({ "via": [] }))?;
    desk.check().run()?.exited(1)?.says("no open DNS or public endpoint")?.says("--enable-dns-access")?.says("iap")?;

    // Its certificate is from a public authority, and not from the cluster's.
    let services = Arc::clone(&google.services);
    let front = Server::public(lab, move |request| {
        let token = header(&request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        let user = token.and_then(|token| services.oauth.username(token));
        let review = json!({ "status": { "userInfo": { "username": user } } });
        std::future::ready(serve::json(if user.is_some() { 200 } else { 401 }, &review))
    })?;
    google.gke.change(PROJECT, "ml", |cluster| {
        let dns = json!({ "endpoint": front.address, "allowExternalTraffic": true });
        cluster["controlPlaneEndpointsConfig"] = json!({ "dnsEndpointConfig": dns, "ipEndpointsConfig": {} });
    });
    desk.laptop.program("kreach run -- kubectl get --raw /whoami").run()?.exited(0)?.says(USER)?;
    desk.configure(&json!({ "gke": { "project": PROJECT, "location": REGION, "name": "ml", "endpoint": "private" } }))?;
    desk.check().run()?.exited(1)?.says("--enable-ip-access")?;
    lock(&google.gke.faults).denied.push(PROJECT);
    desk.check().run()?.exited(1)?.says("container.clusters.get").map(drop)
}

fn a_token_that_ends_is_renewed(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let oauth = &desk.route.google.oauth;
    oauth.set_lifetime(3);
    let proxy = RunningProxy::start(&desk.laptop, desk.laptop.program("kreach proxy"))?;
    proxy.kubectl("auth whoami").run()?.exited(0)?.says(USER)?;
    let first = oauth.tokens();
    wait_for("the first tokens to end", || {
        Ok(first.iter().all(|token| oauth.username(token).is_none()).then_some(()))
    })?;
    oauth.set_lifetime(3600);
    proxy.kubectl("auth whoami").run()?.exited(0)?.says(USER)?;
    ensure!(oauth.tokens().len() > first.len());
    Ok(())
}

fn flags_init_and_the_provider_need_no_entry_written_by_hand(lab: &Lab) -> Result<()> {
    let Desk { laptop, cluster, route } = &Desk::new(lab)?;
    let forget = || fs_err::remove_file(laptop.project().join("kreach.yaml"));
    let written =
        || anyhow::Ok(serde_saphyr::from_str::<Value>(&laptop.read("kreach.yaml")?)?["clusters"]["ml"].take());
    let via = format!("--via iap://{ZONE}/{INSTANCE} --via ssh://");
    forget()?;
    laptop
        .program(&format!("kreach run --gke {PROJECT}/{REGION}/ml {via} -- kubectl auth whoami"))
        .run()?
        .says(USER)?;

    // What `gcloud container clusters get-credentials` writes.
    let plugin = json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "gke-gcloud-auth-plugin" } });
    let kubeconfig = cluster.kubeconfig(&plugin).replace("\"lab\"", &format!("\"gke_{PROJECT}_{REGION}_ml\""));
    laptop.write(laptop.home().join(".kube/config"), kubeconfig)?;
    for source in ["", "--from google"] {
        laptop.program(&format!("kreach init --yes {source} {via}")).ok()?;
        ensure!(written()?["gke"] == route.entry()["gke"], "{}", laptop.read("kreach.yaml")?);
        laptop.program("kreach check ml").ok()?;
        forget()?;
    }

    let mut tunnel = route.entry();
    let check = json!({ "condition": format!("${{self.host == {:?} && self.token != null}}", cluster.url()), "error_message": "no" });
    tunnel["lifecycle"] = json!({ "postcondition": [check] });
    let root = json!({
        "terraform": { "required_providers": { "kreach": { "source": "kreach/kreach" } } },
        "ephemeral": { "kreach_tunnel": { "it": tunnel } },
    });
    laptop.write("main.tf.json", root.to_string())?;
    laptop.unset_env("TF_CLI_CONFIG_FILE");
    ["kreach provider install --yes", "terraform init", "terraform plan"]
        .iter()
        .try_for_each(|line| laptop.program(line).ok().map(drop))?;
    ensure!(route.left_open() == 0);
    Ok(())
}

fn a_secret_is_a_reference(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let google = &desk.route.google;
    lock(&google.compute.0).denies_keys = true;
    google.secrets.add_version("jump-key", "not a key");
    google.secrets.add_version("jump-key", desk.route.sshd.key.private()?);
    let with_key = |name: &str| {
        let ssh = json!({ "ssh": { "user": "ops", "key": { "gcp-secret": name } } });
        desk.configure(&json!({ "via": [desk.route.entry()["via"][0], ssh] }))?;
        desk.check().run()
    };
    with_key("jump-key")?.exited(0)?;
    with_key("projects/acme/secrets/jump-key/versions/2")?.exited(0)?;
    with_key("jump-key/versions/1")?.failed()?.never_says("not a key\n")?;
    with_key("absent")?.failed()?.says("projects/acme/secrets/absent").map(drop)
}
