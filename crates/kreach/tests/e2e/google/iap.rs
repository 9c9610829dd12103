//! The `iap` hop, and the keys that it gives the `ssh` hop after it.

use std::io::{Read, Write};

use anyhow::{Context, Result, anyhow, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::Route;
use kreach_lab::serve::Server;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, SshKey, lock, tests};
use nix::sys::signal::Signal;
use serde_json::json;

use super::Desk;

pub(super) fn tests() -> Vec<Test> {
    tests![
        no_byte_is_lost_or_repeated_when_sockets_are_cut,
        a_key_in_the_metadata_disturbs_nothing_and_goes_at_the_end,
        a_host_key_must_be_one_that_the_instance_publishes,
        a_host_key_that_is_not_published_is_trusted_only_the_first_time,
        each_close_code_names_its_fix,
    ]
}

fn no_byte_is_lost_or_repeated_when_sockets_are_cut(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let iap = &desk.route.google.iap;
    let echo = Server::echo(lab)?;
    let target = format!("db.lab.internal:{}", echo.address.port());
    desk.configure(&json!({ "destinations": [target] }))?;
    iap.cut_every(1_000_000);
    let mut proxy = RunningProxy::start(&desk.laptop, desk.laptop.program("kreach proxy"))?;
    let socket = proxy.connect(&target)?;
    // Resuming then needs a new one.
    desk.route.google.oauth.revoke_tokens();

    let mut sent = vec![0; 8_000_000];
    fastrand::Rng::with_seed(22).fill(&mut sent);
    let mut received = vec![0; sent.len()];
    let echoed = std::thread::scope(|scope| {
        let upload = scope.spawn(|| (&socket).write_all(&sent));
        (&socket).read_exact(&mut received)?;
        anyhow::Ok(upload.join().map_err(|_| anyhow!("the upload panicked"))??)
    });
    echoed.context(proxy.process.outcome()?)?;
    ensure!(received == sent && iap.resumptions() >= 10, "{} resumptions", iap.resumptions());
    desk.route.google.oauth.revoke_tokens();
    proxy.process.signal(Signal::SIGINT)?;
    proxy.process.wait()?;
    ensure!(desk.route.left_open() == 0, "the key was left");
    Ok(())
}

fn a_key_in_the_metadata_disturbs_nothing_and_goes_at_the_end(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let compute = || lock(&desk.route.google.compute.0);
    let theirs = "ana:ssh-ed25519 AAAA ana@desk\n\nbo:ssh-rsa BBBB\n";
    compute().metadata =
        [("enable-oslogin", "false"), ("ssh-keys", theirs)].map(|(key, value)| (key.into(), value.into())).into();
    compute().conflicts = 2;
    desk.configure(&json!({ "via": [desk.route.entry()["via"][0], { "ssh": { "user": "ops" } }] }))?;
    let mut proxy = RunningProxy::start(&desk.laptop, desk.laptop.program("kreach proxy"))?;
    proxy.kubectl("get namespaces").ok()?;
    ensure!(desk.route.left_open() == 1 && compute().os_login_keys.is_empty());
    proxy.process.signal(Signal::SIGTERM)?;
    proxy.process.wait()?;
    let after = compute().metadata.clone();
    ensure!(after["ssh-keys"] == theirs && after.len() == 4, "{after:?}");

    compute().denies_keys = true;
    desk.check().run()?.exited(1)?.says("compute.instances.setMetadata")?;
    compute().metadata.clear();
    desk.check().run()?.exited(1)?.says("roles/compute.osLogin").map(drop)
}

fn a_host_key_must_be_one_that_the_instance_publishes(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    let compute = || lock(&desk.route.google.compute.0);
    compute().published_host_keys = vec![SshKey::generate(lab, "ed25519", "")?.public];
    desk.check().run()?.exited(1)?.says("host key")?;
    ensure!(desk.route.logins() == 0 && desk.route.left_open() == 0);
    compute().published_host_keys.clear();
    let pinned = json!({ "ssh": { "host-key": desk.route.sshd.host_key.public } });
    desk.configure(&json!({ "via": [desk.route.entry()["via"][0], pinned] }))?;
    desk.check().ok().map(drop)
}

fn a_host_key_that_is_not_published_is_trusted_only_the_first_time(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    lock(&desk.route.google.compute.0).published_host_keys.clear();
    desk.check().ok()?;
    let remembered = desk.laptop.shell("grep -rl '^compute\\.' ~").ok()?;
    let record = desk.laptop.read(remembered.trim())?;
    let name = record.split(' ').next().context("nothing is remembered")?;
    desk.laptop.write(remembered.trim(), format!("{name} {}\n", SshKey::generate(lab, "ed25519", "")?.public))?;
    desk.check().run()?.exited(1)?.says("host key").map(drop)
}

fn each_close_code_names_its_fix(lab: &Lab) -> Result<()> {
    let desk = Desk::new(lab)?;
    for (code, fix) in [
        (4001, "starts a new one"),
        (4003, "35.235.240.0/20"),
        (4004, "log in"),
        (4008, "a proxy that changes WebSocket messages"),
        (4033, "roles/iap.tunnelResourceAccessor"),
        (4047, "start it"),
        (4051, "start it"),
        (4080, "try again"),
    ] {
        desk.route.google.iap.refuse_with(Some(code));
        desk.check().run()?.exited(1)?.says(&code.to_string())?.says(fix)?;
    }
    ensure!(desk.route.left_open() == 0);
    desk.configure(&json!({ "via": [desk.route.entry()["via"][0]] }))?;
    desk.check().run()?.exited(2)?.says("follow it with `ssh: {}`").map(drop)
}
