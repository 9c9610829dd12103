//! Helper programs that fail: a passing fault is waited out, and a refused login is not repeated.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::SSM;
use kreach_lab::{Lab, Laptop, Scene, SshKey, tests};
use serde_json::{Value, json};

use crate::ssh::{Bastion, ssh_command};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_lazy_run_outlasts_failures_of_terraform_output,
        a_login_program_gets_a_second_run_unless_it_was_refused,
        a_credential_process_gets_a_second_run,
        a_program_that_carries_the_route_does_not_repeat_a_refused_login,
    ]
}

/// Writes a program that says `complaint` and fails in the runs that the shell pattern `failing` matches by number.
fn flaky(laptop: &Laptop, name: &str, failing: &str, complaint: &str, output: &Value) -> Result<()> {
    laptop.write(laptop.home().join("runs"), "")?;
    let body = format!(
        "echo >> ~/runs\ncase $(wc -l < ~/runs) in {failing}) echo '{complaint}' >&2; exit 1;; esac\necho '{output}'"
    );
    laptop.script(name, &body).map(drop)
}

fn runs(laptop: &Laptop) -> Result<usize> {
    Ok(laptop.read(laptop.home().join("runs"))?.lines().count())
}

fn a_lazy_run_outlasts_failures_of_terraform_output(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let mut hop = bastion.sshd.hop();
    hop["ssh"]["user"] = json!({ "terraform": "infra", "output": "user" });
    bastion.configure(&json!({ "via": [hop], "lazy": true }))?;
    laptop.write("infra/outputs.json", "{}")?;
    laptop.script("tofu", "exit 1")?;
    let terraform = "if [ -e failures ] && [ $(wc -l < failures) -lt 3 ]; then\n\
                     echo >> failures; echo 'Error: Failed to load state' >&2; exit 1\n\
                     fi; cat outputs.json";
    laptop.script("terraform", terraform)?;
    let apply = r#"echo '{"user": {"value": "ops"}}' > infra/outputs.json; : > infra/failures; kubectl get ns default"#;
    laptop.program("kreach run --route-timeout 45s -- sh -c").arg(apply).run()?.exited(0)?.says("Active")?;
    ensure!(laptop.read("infra/failures")?.lines().count() == 3);
    Ok(())
}

fn a_login_program_gets_a_second_run_unless_it_was_refused(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let cluster = &bastion.cluster;
    laptop.write("../home/.kube/config", cluster.kubeconfig(&json!({ "exec": { "command": "plugin" } })))?;
    let credential = json!({ "status": { "token": cluster.admin_token } });
    for (failing, complaint, status, expected_runs) in
        [("1", "a hiccup", 0, 2), ("*", "a hiccup", 1, 2), ("1", "401 Unauthorized", 1, 1)]
    {
        flaky(laptop, "plugin", failing, complaint, &credential)?;
        bastion.check()?.exited(status)?.says(complaint)?;
        ensure!(runs(laptop)? == expected_runs, "{complaint} in runs {failing}: {} runs", runs(laptop)?);
    }

    // A token this close to its end is renewed for each client.
    let expired = json!({ "status": { "token": cluster.admin_token, "expirationTimestamp": "2020-01-01T00:00:00Z" } });
    flaky(laptop, "plugin", "2|3|4", "dial tcp: connection refused", &expired)?;
    laptop.program("kreach run -- kubectl get namespace default").run()?.exited(0)?.says("Active").map(drop)
}

fn a_credential_process_gets_a_second_run(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM)?;
    let laptop = &scene.laptop;
    let variable = |name: &str| laptop.program("printenv").arg(name).ok().map(|value| value.trim().to_owned());
    let keys = json!({
        "Version": 1,
        "AccessKeyId": variable("AWS_ACCESS_KEY_ID")?,
        "SecretAccessKey": variable("AWS_SECRET_ACCESS_KEY")?,
    });
    laptop.write(laptop.home().join(".aws/config"), "[profile vault]\ncredential_process = vault\n")?;
    scene.configure(&json!({ "eks": { "name": "prod", "profile": "vault" } }))?;
    flaky(laptop, "vault", "1", "a hiccup", &keys)?;
    laptop.program("kreach check").ok()?;
    flaky(laptop, "vault", "*", "Invalid password", &keys)?;
    laptop.program("kreach check").run()?.exited(1)?.says("Invalid password")?;
    ensure!(runs(laptop)? == 1);
    Ok(())
}

fn a_program_that_carries_the_route_does_not_repeat_a_refused_login(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let sshd = &bastion.sshd;
    bastion.configure(&json!({ "via": [{ "command": ssh_command(&sshd.hop()["ssh"]) }] }))?;
    let script = "echo ready; until [ -e revoked ]; do sleep 0.1; done; kubectl get namespace default";
    let mut run = laptop.program("kreach run -- sh -c").arg(script).start()?;
    run.wait_for_output("ready")?;
    sshd.authorize(&[&SshKey::generate(lab, "ed25519", "")?.public])?;
    laptop.write("revoked", "")?;
    run.wait()?.exited(125)?.says("hop 1 (command ssh)")?.says("Permission denied")?;
    ensure!(sshd.refused_logins() == 1, "{}", sshd.log());
    Ok(())
}
