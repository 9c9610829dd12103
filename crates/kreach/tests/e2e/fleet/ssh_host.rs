//! `kreach ssh`, against a real sshd.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{AZURE_BASTION_SSH, SSH, SSM};
use kreach_lab::{Lab, Scene, Terminal, lock, tests};

use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_command_gets_its_words_its_input_and_its_status,
        a_shell_gets_a_terminal_and_ctrl_c,
        a_lost_or_refused_session_is_no_success,
    ]
}

fn a_command_gets_its_words_its_input_and_its_status(lab: &Lab) -> Result<()> {
    // This route's key is in a Pulumi stack, and never on disk.
    let scene = Scene::new(lab, AZURE_BASTION_SSH)?;
    let ssh = || scene.laptop.program("kreach ssh prod --");
    ensure!(ssh().args(["printf", "[%s]", "a b", "$HOME;", ""]).ok()? == "[a b][$HOME;][]");
    let outcome = ssh().arg("echo out; echo err >&2; exit 7").run()?.exited(7)?;
    ensure!(outcome.stdout == "out\n" && outcome.stderr == "err\n", "{outcome}");
    ssh().arg("kill -TERM $$").run()?.exited(143)?;
    let input = "0123456789\n".repeat(500_000);
    ensure!(ssh().arg("cat").input(input.clone()).ok()? == input);
    ensure!(scene.laptop.shell("kreach ssh -- yes | head -n 1").ok()? == "y\n");
    ensure!(scene.route.left_open() == 0);
    Ok(())
}

fn a_shell_gets_a_terminal_and_ctrl_c(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSH)?;
    let mut terminal = Terminal::start(scene.laptop.program("kreach ssh"))?;
    terminal.send("tty; echo sle''eping; sleep 600\n")?.expect("/dev/pts/")?.expect("sleeping")?;
    terminal.send("\x03")?.expect("^C")?.send("exit 3\n")?.exits(3)
}

fn a_lost_or_refused_session_is_no_success(lab: &Lab) -> Result<()> {
    let Bastion { laptop, sshd, .. } = &Bastion::new(lab)?;
    kreach_lab::configure(laptop, serde_json::json!({ "via": [sshd.hop()] }), &serde_json::Value::Null)?;
    let mut session = laptop.program("kreach ssh --").arg("echo started; sleep 600").start()?;
    session.wait_for_output("started")?;
    sshd.kill();
    session.wait()?.exited(125)?.says("was lost")?;

    *lock(&sshd.settings) = "MaxSessions 0".to_owned();
    sshd.restart(lab)?;
    laptop.program("kreach ssh -- true").run()?.exited(125)?.says("MaxSessions")?;
    Scene::new(lab, SSM)?.laptop.program("kreach ssh").run()?.exited(2)?.says("no `ssh` hop").map(drop)
}
