//! The `azure-bastion` hop by itself: its SKUs, its odd replies, its limit, and the deletion of its sessions.

use std::io::Write;

use anyhow::{Result, ensure};
use kreach_lab::azure::Upgrade;
use kreach_lab::harness::Test;
use kreach_lab::routes::{AzureRoute, Route};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Laptop, Outcome, Sshd, WebProxy, tests, wait_for};
use nix::sys::signal::Signal;
use serde_json::json;

use super::configure;

pub(super) fn tests() -> Vec<Test> {
    tests![
        each_sku_and_each_odd_reply_works_or_is_explained,
        sessions_are_deleted_on_every_way_out,
        a_deletion_that_gets_no_answer_is_sent_again_on_the_way_out,
        a_connection_past_the_limit_fails_alone,
        a_route_that_cannot_work_is_refused_on_load,
        the_bastion_is_reached_through_the_hop_before_it,
        every_azure_service_is_reached_through_https_proxy.needs_namespaces(),
    ]
}

fn set_up(lab: &Lab) -> Result<(AzureRoute, Laptop)> {
    let laptop = Laptop::new(lab)?;
    let route = AzureRoute::start(lab, &*lab.cluster()?)?.logged_in(&laptop);
    configure(&laptop, &route.entry())?;
    Ok((route, laptop))
}

fn each_sku_and_each_odd_reply_works_or_is_explained(lab: &Lab) -> Result<()> {
    let (AzureRoute { azure, bastion, .. }, laptop) = set_up(lab)?;
    let check = || -> Result<Outcome> {
        let outcome = laptop.program("kreach -vvv check").run()?;
        ensure!(bastion.live_sessions() == 0, "a session was left by {outcome}");
        bastion.tokens().iter().try_fold(outcome, |outcome, token| outcome.never_says(token))
    };
    bastion.set_upgrade(Upgrade::Refused);
    check()?.exited(1)?.says("hop 1 (azure-bastion hub)")?.says("Invalid header in /webtunnelv2/[hidden]")?;
    bastion.set_upgrade(Upgrade::RefusedLate);
    check()?.exited(1)?.says("hop 1 (azure-bastion hub)")?.says("HTTP 502: No such backend")?;
    bastion.set_upgrade(Upgrade::Bare);
    check()?.exited(0)?;

    let set = |sku: &str, tunnelling: bool| {
        azure.arm.update(&bastion.id, |description| {
            description["sku"]["name"] = sku.into();
            description["properties"]["enableTunneling"] = tunnelling.into();
        });
    };
    set("Developer", false);
    check()?.exited(0)?;
    set("Basic", false);
    check()?.failed()?.says("has the Basic SKU")?.says("az network bastion update")?;
    set("Premium", false);
    check()?.failed()?.says("native client support turned off")?;
    azure.arm.set_forbidden(true);
    check()?.exited(1)?.says("Azure Kubernetes Service Cluster User Role").map(drop)
}

fn sessions_are_deleted_on_every_way_out(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let cluster = lab.cluster()?;
    let live = |count| wait_for(&format!("{count} sessions"), || Ok((route.left_open() == count).then_some(())));
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let start = || RunningProxy::start(&laptop, laptop.program("kreach proxy"));
        let mut proxies = [start()?, start()?];
        let mut connections = Vec::new();
        for proxy in proxies.iter().cycle().take(6) {
            connections.push(proxy.api(&cluster)?);
        }
        connections.iter_mut().try_for_each(|connection| connection.ping())?;
        live(6)?;
        // One client leaves, and one leaves before its session has even opened.
        connections.pop();
        drop(proxies[0].ask(&cluster.host_and_port())?);
        live(5)?;
        for proxy in &mut proxies {
            proxy.process.signal(signal)?;
            proxy.process.wait()?;
        }
        ensure!(route.left_open() == 0, "{signal} left a session");
    }

    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    live(0)?;
    route.bastion.refuse_deletions(4);
    proxy.api(&cluster)?.ping()?;
    live(0)?;
    laptop.program("kreach run -- sh -c").arg("kubectl get --raw /livez; exit 7").run()?.exited(7)?;
    ensure!(route.left_open() == 0, "a failed command left a session");
    Ok(())
}

fn a_deletion_that_gets_no_answer_is_sent_again_on_the_way_out(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let cluster = lab.cluster()?;
    let mut proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    wait_for("the first session to end", || Ok((route.left_open() == 0).then_some(())))?;
    route.bastion.stall_deletions(1);
    proxy.api(&cluster)?.ping()?;
    wait_for("the deletion to stall", || Ok((route.bastion.deletions_yet_to_stall() == 0).then_some(())))?;
    ensure!(route.left_open() == 1);
    proxy.process.signal(Signal::SIGTERM)?;
    proxy.process.wait()?.never_says("could not close cleanly")?;
    ensure!(route.left_open() == 0);
    Ok(())
}

fn a_connection_past_the_limit_fails_alone(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let cluster = lab.cluster()?;
    route.azure.arm.update(&route.bastion.id, |description| description["properties"]["scaleUnits"] = 1.into());
    let mut proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let connect = || {
        let mut connection = proxy.api(&cluster)?;
        connection.ping().map(|()| connection)
    };
    let mut connections = (0..40).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    let refusal = connect().err().map(|error| error.to_string()).unwrap_or_default();
    ensure!(refusal.contains("at most 40 connections"), "{refusal:?}");
    connections.iter_mut().try_for_each(|connection| connection.ping())?;
    connections.pop();
    let mut unanswered = connect()?;

    // kreach cannot open a connection to check on a silent one either, and must not blame the API server for that.
    unanswered.0.get_mut().write_all(b"GET /")?;
    proxy.process.wait_for_output("at most 40 connections at once (waited")
}

fn a_route_that_cannot_work_is_refused_on_load(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let aks = json!({ "resource-group": "g", "name": "c" });
    let bastion = json!({ "azure-bastion": { "name": "hub" } });
    for (entry, cause) in [
        (json!({ "via": [bastion] }), "has no `target`"),
        (json!({ "aks": aks, "via": [bastion, { "ssh": {} }] }), "has no `target`"),
        (json!({ "aks": aks, "via": [bastion], "destinations": ["db:5432"] }), "out of reach"),
        (json!({ "aks": aks, "via": [{ "azure-bastion": { "name": "hub", "target": "jumpbox" } }] }), "resource id"),
        (json!({ "aks": { "name": "c" } }), "has no `resource-group`"),
    ] {
        configure(&laptop, &entry)?;
        laptop.program("kreach check").run()?.exited(2)?.says(cause)?;
    }
    Ok(())
}

fn the_bastion_is_reached_through_the_hop_before_it(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    let mut entry = route.entry();
    entry["via"] = json!([sshd.hop(), entry["via"][0]]);
    configure(&laptop, &entry)?;
    laptop.program("kreach run -- kubectl get namespace default").ok()?;
    ensure!(route.left_open() == 0, "the session must be deleted while the hop before is still up");

    *kreach_lab::lock(&sshd.settings) = "AllowTcpForwarding no".into();
    sshd.restart(lab)?;
    let sessions = route.bastion.sessions_created();
    laptop.program("kreach check").run()?.exited(1)?.says("hop 1 (ssh")?;
    ensure!(route.bastion.sessions_created() == sessions);
    Ok(())
}

fn every_azure_service_is_reached_through_https_proxy(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let proxy = WebProxy::start(lab)?;
    let route = AzureRoute::start(lab, &*lab.cluster()?)?.with_jumpbox(lab)?.logged_in(&laptop);
    configure(&laptop, &route.entry())?;
    laptop.set_env("HTTPS_PROXY", proxy.url());
    laptop.program("kreach check").ok()?;
    let mut tunnels = proxy.take_tunnels();
    tunnels.sort();
    tunnels.dedup();
    // Entra, Resource Manager, Blob Storage, Key Vault and the Bastion.
    ensure!(tunnels.len() == 5, "{tunnels:?}");
    laptop.program("kreach check").env("NO_PROXY", lab.public_address().to_string()).ok()?;
    ensure!(proxy.take_tunnels().is_empty());
    Ok(())
}
