//! Prompts and Ctrl-C while a tunnel starts, and logins that need the terminal.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, SshKey, Terminal, tests, wait_for};
use serde_json::json;

use super::User;
use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_passphrase_is_asked_for_in_the_foreground_where_ctrl_c_and_stop_leave_nothing,
        the_kubeconfigs_own_plugin_always_has_the_terminal,
    ]
}

fn a_passphrase_is_asked_for_in_the_foreground_where_ctrl_c_and_stop_leave_nothing(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let key = SshKey::generate(lab, "ed25519", "open sesame")?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    let mut hop = bastion.sshd.hop();
    bastion.sshd.authorize(&[&key.public])?;
    hop["ssh"]["key"] = json!({ "file": key.path });
    bastion.configure(&json!({ "via": [hop] }))?;
    user.merge("")?;
    user.get().run()?.failed()?.says("needs a passphrase")?;

    // The shell outlives Ctrl-C, so that it is not the terminal's closing that ends the tunnel.
    let script = "trap : INT; while :; do kubectl --context prod get --raw /version; echo over; read _; stty -a; done";
    let mut terminal = Terminal::start(laptop.shell(script))?;
    terminal.expect("Passphrase for")?.expect_silence()?.send("\x03")?.expect("over")?;
    wait_for("the tunnel to clean up", || Ok((user.run_folders()? == 0).then_some(())))?;
    ensure!(user.status()?["tunnel"].is_null());

    terminal.send("\n")?.expect("Passphrase for")?.expect_silence()?;
    laptop.program("kreach status").run()?.exited(0)?.says("starting as pid")?;
    let mut waiting = user.get().start()?;
    waiting.wait_for_output("it may be at a prompt")?;
    laptop.program("kreach stop").run()?.exited(0)?.says("stopped prod")?;
    waiting.wait()?.failed()?.says("stopped while it was starting")?;
    terminal.expect("stopped while it was starting")?.expect("over")?;
    ensure!(user.run_folders()? == 0 && user.status()?["starting"].is_null());
    terminal.send("\n")?.expect(" echo ")?.expect("Passphrase for")?;
    laptop.program("kreach stop").ok()?;
    drop(terminal);

    let mut terminal = Terminal::start(user.get())?;
    terminal.expect("Passphrase for")?.expect_silence()?.send("open sesame\n")?.expect("Active")?.exits(0)?;
    drop(terminal);
    bastion.sshd.restart(lab)?;
    user.get().ok().map(drop)
}

fn the_kubeconfigs_own_plugin_always_has_the_terminal(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let cluster = &bastion.cluster;
    let user = User(&bastion.laptop);
    let version = "client.authentication.k8s.io/v1";
    let status = json!({ "token": cluster.admin_token, "expirationTimestamp": "YEAR-01-01T00:00:00Z" });
    laptop.write(
        "credential",
        json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }).to_string(),
    )?;
    laptop.script(
        "log-in",
        "printf 'Valid until: ' >&2; read year; sed \"s/YEAR/$year/\" \"$HOME/../project/credential\"",
    )?;
    let plugin = json!({ "apiVersion": version, "command": "log-in", "interactiveMode": "IfAvailable" });
    laptop.write(user.kubeconfig(), cluster.kubeconfig(&json!({ "exec": plugin })))?;
    user.merge("")?;

    // The first answer gives a credential that is already stale, so the second prompt comes after the start.
    let mut terminal = Terminal::start(user.get())?;
    terminal
        .expect("Valid until")?
        .send("2001\n")?
        .expect("Valid until")?
        .send("2999\n")?
        .expect("Active")?
        .exits(0)?;
    user.get().run()?.exited(0)?.never_says("Valid until").map(drop)
}
