//! Passwords, keyboard-interactive and key-then-code logins: asked once, and never repeated unasked.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Process, Sshd, Terminal, lock, tests};

use super::Door;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_password_comes_from_askpass_and_a_wrong_one_is_sent_once,
        a_password_is_typed_once_and_outlasts_the_session,
        keyboard_interactive_logins_work,
        a_code_is_never_sent_twice,
    ]
}

const PASSWORDS_ONLY: &str = "PasswordAuthentication yes\nPubkeyAuthentication no";
const AFTER_A_PAUSE: &str = "echo started; read _; kubectl get namespace default";

impl Door<'_> {
    fn answer_with(&self, command: &str) -> Result<()> {
        self.laptop.write("asked", "")?;
        self.laptop.set_env("SSH_ASKPASS", self.laptop.script("askpass", &format!("echo \"$1\" >> asked; {command}"))?);
        self.laptop.set_env("SSH_ASKPASS_REQUIRE", "force");
        Ok(())
    }

    fn times_asked(&self) -> Result<usize> {
        Ok(self.laptop.read("asked")?.lines().count())
    }

    /// Takes the place of sshd.
    fn start_question_server(&self) -> Result<Process> {
        self.sshd.kill();
        let server = self.lab.program("python")?.args(["-c", include_str!("question_server.py")]);
        let server = server.args([self.sshd.address.to_string(), self.sshd.port.to_string()]);
        let mut server = server.arg(&self.sshd.host_key.path).arg(Sshd::PASSWORD).start()?;
        server.wait_for_output("listening")?;
        Ok(server)
    }

    fn run_on_terminal(&self) -> Result<Terminal> {
        Terminal::start(
            self.laptop.program("kreach run --via ssh://door --route-timeout 3s -- sh -c").arg(AFTER_A_PAUSE),
        )
    }
}

fn a_password_comes_from_askpass_and_a_wrong_one_is_sent_once(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let failures = || door.sshd.log().matches("Failed password").count();
    door.set_server(PASSWORDS_ONLY)?;
    door.kreach("door")
        .run()?
        .exited(1)?
        .says("asks for a password, and there is nobody to ask")?
        .says("SSH_ASKPASS")?;
    door.answer_with("exit 1")?;
    door.kreach("door").run()?.exited(1)?.says("none was given")?;
    door.answer_with("echo hunter2")?;
    door.kreach("door").arg("-vv").run()?.exited(1)?.says("with: a password")?.never_says("hunter2")?;
    ensure!(failures() == 1 && door.times_asked()? == 1, "{}", door.sshd.log());

    door.answer_with(&format!("echo {}", Sshd::PASSWORD))?;
    door.both_log_in("")?;
    door.both_refuse("PasswordAuthentication no", "takes only password")?;
    door.both_refuse("BatchMode yes", "BatchMode")?;
    for order in ["publickey,password", "password,publickey"] {
        door.set_server(&format!("PasswordAuthentication yes\nAuthenticationMethods {order}"))?;
        door.both_log_in("")?;
    }
    door.set_server("PasswordAuthentication yes")?;
    let before = door.times_asked()?;
    door.both_log_in("")?;
    door.both_log_in("PreferredAuthentications password,publickey")?;
    ensure!(door.times_asked()? == before + 2);
    Ok(())
}

fn a_password_is_typed_once_and_outlasts_the_session(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    door.set_server(PASSWORDS_ONLY)?;
    let log_in = || {
        let mut terminal = door.run_on_terminal()?;
        terminal.expect("'s password: ")?.expect_silence()?.send("wrong\n")?.expect("try again")?;
        terminal
            .expect("'s password: ")?
            .expect_silence()?
            .send(&format!("{}\n", Sshd::PASSWORD))?
            .expect("started")?;
        anyhow::Ok(terminal)
    };
    let mut terminal = log_in()?;
    door.sshd.restart(lab)?;
    terminal.send("\n")?.expect("Active")?.exits(0)?;
    ensure!(!terminal.screen().contains(Sshd::PASSWORD), "the password was echoed");

    // From here on the server refuses it, as after a change of password.
    let mut terminal = log_in()?;
    *lock(&door.sshd.settings) += "\nDenyUsers ops";
    door.sshd.restart(lab)?;
    terminal.send("\n")?.exits(125)?;
    ensure!(door.sshd.log().matches("Failed password").count() == 3, "{}", door.sshd.log());
    Ok(())
}

fn keyboard_interactive_logins_work(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let _server = door.start_question_server()?;
    door.both_log_in("User open")?.says("Approve at https://sso.example/5678")?;
    door.set_config("User code")?;
    door.kreach("door").run()?.exited(1)?.says("wants keyboard-interactive too")?.says("\"Verification code:\"")?;

    door.answer_with(&format!("echo {}", Sshd::PASSWORD))?;
    door.both_log_in("User password")?;
    door.both_refuse("User password\nChallengeResponseAuthentication no", "takes only keyboard-interactive")?;
    door.answer_with("echo $$")?;
    door.both_log_in("User code")?.says("Open your authenticator.")?;
    ensure!(door.times_asked()? == 2);
    Ok(())
}

fn a_code_is_never_sent_twice(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    door.set_config("User code")?;
    let server = door.start_question_server()?;
    let mut terminal = door.run_on_terminal()?;
    terminal.expect("Verification code: ")?.send("123456\n")?.expect("started")?;
    drop(server);
    let mut server = door.start_question_server()?;
    terminal.send("\n")?.expect("needs a new code")?.exits(125)?;
    server.outcome()?.never_says("accepted")?.never_says("refused")?;

    // With SSH_ASKPASS, kreach can ask while the command has the terminal.
    door.answer_with("echo $$")?;
    let mut terminal = door.run_on_terminal()?;
    terminal.expect("started")?;
    drop(server);
    let _server = door.start_question_server()?;
    terminal.send("\n")?.expect("Active")?.exits(0)?;
    ensure!(door.times_asked()? == 2);
    Ok(())
}
