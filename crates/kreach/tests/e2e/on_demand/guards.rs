//! What an on-demand context refuses to do unasked.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA, SSH, SSM};
use kreach_lab::{Lab, Scene, SshKey, over, tests};
use serde_json::json;

use super::{User, wait_for_end};
use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_changed_login_program_or_server_needs_a_new_merge,
        a_context_names_the_link_that_kreach_was_called_by,
        a_refused_login_ends_the_tunnel_and_the_next_call_says_why
    ];
    for kind in [SSH, SSM, LAMBDA] {
        tests.extend(over!(kind; a_taken_port_gets_nothing_and_a_changed_entry_needs_a_new_merge));
    }
    tests
}

fn a_taken_port_gets_nothing_and_a_changed_entry_needs_a_new_merge(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let laptop = &scene.laptop;
    let user = User(&scene.laptop);
    let port = user.merge("")?;
    let other_program = laptop.enter(|| Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?))?;
    other_program.set_nonblocking(true)?;
    user.get().run()?.failed()?.says(&format!("127.0.0.1:{port}"))?.says("kreach kubeconfig prod --merge")?;
    laptop.program(&format!("kreach kubeconfig --merge --yes --port {port}")).run()?.exited(1)?.says("in use")?;

    let older = laptop.write("older", laptop.read(user.kubeconfig())?)?;
    user.merge("")?;
    user.get().ok()?;
    user.get().env("KUBECONFIG", older).run()?.failed()?.says("has replaced this context")?;
    ensure!(other_program.accept().is_err(), "a client connected to the other program");

    laptop.write("kreach.yaml", format!("# A comment changes nothing.\n{}", laptop.read("kreach.yaml")?))?;
    user.get().ok()?;
    laptop.script("new-hop", "touch \"$HOME/ran\"")?;
    scene.configure(&json!({ "via": [{ "command": ["new-hop"] }] }))?;
    user.get().run()?.failed()?.says("has changed since it was merged")?.says("--merge")?;
    laptop.program("kreach stop").ok()?;
    user.get().run()?.failed()?.says("has changed since it was merged")?;
    laptop.program("kreach status").run()?.says("merge it again")?;
    ensure!(!laptop.home().join("ran").exists());

    scene.configure(&json!({ "route-timeout": "30s" }))?;
    user.get().run()?.failed()?;
    laptop.program("kreach kubeconfig --merge --yes").ok()?;
    user.get().ok().map(drop)
}

fn a_changed_login_program_or_server_needs_a_new_merge(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let cluster = &bastion.cluster;
    let user = User(&bastion.laptop);
    let checked_in = cluster.kubeconfig(&json!({ "token": cluster.admin_token }));
    laptop.write("edge", &checked_in)?;
    bastion.configure(&json!({ "kubeconfig": { "path": "edge" } }))?;
    user.merge("")?;
    let elsewhere = format!("https://127.0.0.1:{}", kreach_lab::free_port());
    user.get().arg("--server").arg(&elsewhere).run()?.failed()?.says("will not be sent")?;

    laptop.script("new-login", "touch \"$HOME/ran\"")?;
    let plugin = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "new-login" });
    laptop.write("edge", cluster.kubeconfig(&json!({ "exec": plugin })))?;
    user.get().run()?.failed()?.says("the program that logs in")?;
    laptop.write("edge", checked_in.replace(&cluster.url(), &elsewhere))?;
    user.get().run()?.failed()?.says("not those that were merged")?;
    ensure!(!laptop.home().join("ran").exists() && bastion.sshd.logins() == 0);

    laptop.write("edge", &checked_in)?;
    user.get().ok()?;
    laptop.write("edge", cluster.kubeconfig(&json!({ "exec": plugin })))?;
    user.get().run()?.failed()?.says("the program that logs in")?;
    ensure!(!laptop.home().join("ran").exists());

    laptop.write("edge", cluster.kubeconfig(&json!({})))?;
    laptop.program("kreach kubeconfig").run()?.exited(2)?.says("has no credential").map(drop)
}

fn a_refused_login_ends_the_tunnel_and_the_next_call_says_why(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let sshd = &bastion.sshd;
    let user = User(&bastion.laptop);
    user.merge("")?;
    user.get().ok()?;
    let tunnel = user.tunnel()?;
    sshd.authorize(&[&SshKey::generate(lab, "ed25519", "")?.public])?;
    sshd.restart(lab)?;
    user.get().run()?.failed()?.says("hop 1")?;
    wait_for_end(tunnel)?;
    user.get().run()?.failed()?.says("kreach: error: prod: hop 1")?;
    sshd.authorize(&[&sshd.key.public])?;
    user.get().ok().map(drop)
}

fn a_context_names_the_link_that_kreach_was_called_by(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let link = laptop.home().join("current");
    fs_err::rename(laptop.bin().join("kreach"), &link)?;
    let context = laptop.program("env").arg(&link).arg("kubeconfig").ok()?;
    ensure!(context.contains(&format!("command: {}", link.display())), "{context}");
    Ok(())
}
