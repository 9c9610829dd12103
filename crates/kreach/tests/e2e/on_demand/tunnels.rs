//! A tunnel's life: started once, reused, replaced after a crash, and ended when idle.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA, SSH, SSM};
use kreach_lab::{Lab, Scene, descendants, free_port, is_running, over, tests, wait_for};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{User, wait_for_end};
use crate::ssh::Bastion;

pub(super) fn tests() -> Vec<Test> {
    let mut tests = tests![
        only_the_lambda_route_stores_a_key_and_only_one,
        calls_that_wait_for_a_start_share_its_failure,
        a_client_certificate_is_wrapped_too,
        a_tunnel_that_has_lost_its_files_is_not_left_behind,
    ];
    for kind in [SSH, SSM, LAMBDA] {
        tests.extend(over!(kind;
            twenty_calls_start_one_tunnel_that_outlives_ctrl_c_and_comes_back_after_a_crash,
            a_long_lived_client_keeps_the_tunnel_up_and_recovers_from_its_crash,
        ));
    }
    tests
}

fn twenty_calls_start_one_tunnel_that_outlives_ctrl_c_and_comes_back_after_a_crash(
    lab: &Lab,
    kind: Kind,
) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let laptop = &scene.laptop;
    let user = User(&scene.laptop);
    user.merge("")?;
    laptop.program("kreach status").run()?.exited(0)?.says("stopped")?;
    ensure!(scene.route.logins() == 0, "merging connected a hop");

    let calls: Vec<_> = (0..20).map(|_| user.get().start()).collect::<Result<_>>()?;
    for mut call in calls {
        call.wait()?.exited(0)?.says("Active")?;
    }
    let first = user.tunnel()?;
    // One `ssm` hop spreads a burst of connections over several sessions.
    ensure!(kind.name == SSM.name || scene.route.logins() <= 1, "{} logins", scene.route.logins());
    ensure!(user.run_folders()? == 1);
    laptop.program("kreach status prod").run()?.exited(0)?.says(&format!("running as pid {first}"))?;

    // As after a reboot, its socket, address and locks are left behind.
    kill(first, Signal::SIGKILL)?;
    wait_for_end(first)?;
    let left_by_the_crash = scene.route.left_open();
    let mut watching = kreach_lab::Terminal::start(user.kubectl("get namespace default --watch"))?;
    watching.expect("Active")?;
    let second = user.tunnel()?;
    watching.send("\x03")?;
    wait_for("the watch to end", || Ok((user.status()?["tunnel"]["connections"] == 0).then_some(())))?;
    drop(watching);
    user.get().ok()?;
    ensure!(second != first && user.tunnel()? == second);

    laptop.program("kreach stop prdo").run()?.exited(2)?.says("no on-demand context")?;
    laptop.program("kreach stop prod").run()?.exited(0)?.says("stopped prod")?;
    ensure!(user.status()?["tunnel"].is_null() && user.run_folders()? == 0);
    ensure!(scene.route.left_open() <= left_by_the_crash);
    wait_for_end(second)?;

    // Whoever reads these pipes would wait for ever on a tunnel that kept them.
    laptop.shell("kubectl --context prod get namespace default 2>&1 3>&1 | cat").run()?.says("Active")?;
    laptop.program("kreach stop").run()?.exited(0)?.says("stopped prod")?;
    laptop.program("kreach stop").run()?.exited(0)?.says("no tunnel was running").map(drop)
}

/// `kubectl proxy` holds one client-go client for its whole life, as k9s does.
fn a_long_lived_client_keeps_the_tunnel_up_and_recovers_from_its_crash(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let laptop = &scene.laptop;
    let user = User(&scene.laptop);
    let port = free_port();
    user.merge("--idle 4s")?;
    let mut client = user.kubectl(&format!("proxy --port {port}")).start()?;
    client.wait_for_output("Starting to serve")?;
    let through_client = format!("kubectl --kubeconfig /dev/null -s http://127.0.0.1:{port} get --raw /version");
    laptop.program(&through_client).ok()?;

    let first = user.tunnel()?;
    let due = ends(&user)? + jiff::SignedDuration::from_secs(5);
    wait_for("its end to be put off", || Ok((ends(&user)? > due).then_some(())))?;
    ensure!(is_running(first));
    kill(first, Signal::SIGKILL)?;
    wait_for_end(first)?;
    let left_by_the_crash = scene.route.left_open();
    wait_for("the client to recover", || Ok(laptop.program(&through_client).ok().ok()))?;

    let second = user.tunnel()?;
    drop(client);
    wait_for_end(second)?;
    let status = user.status()?;
    ensure!(status["tunnel"].is_null() && scene.route.left_open() <= left_by_the_crash);
    ensure!(laptop.read(status["log"].as_str().context("no log")?)?.contains("it was idle"));
    Ok(())
}

fn calls_that_wait_for_a_start_share_its_failure(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    laptop.script("hop", "echo >> ~/tries; until [ -e ~/go ]; do sleep 0.1; done; echo no entry >&2; exit 1")?;
    bastion.configure(&json!({ "via": [{ "command": ["hop"] }] }))?;
    user.merge("")?;
    let calls: Vec<_> = (0..5).map(|_| user.get().start()).collect::<Result<_>>()?;
    let is_waiting = |pid| {
        let mut files = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.any(|file| file.path().read_link().is_ok_and(|path| path.ends_with("starting.lock")))
    };
    let all_wait = || calls.iter().all(|call| descendants(call.pid()).into_iter().any(is_waiting));
    wait_for("every call to wait", || Ok(all_wait().then_some(())))?;
    laptop.write(laptop.home().join("go"), "")?;
    for mut call in calls {
        call.wait()?.failed()?.says("hop 1")?;
    }
    ensure!(laptop.read(laptop.home().join("tries"))? == "\n");
    Ok(())
}

fn a_client_certificate_is_wrapped_too(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    let issued = bastion.cluster.authority.client("holder", "system:masters")?;
    let chain = laptop.write("client.crt", issued.chain)?;
    let key = laptop.write("client.key", issued.key)?;
    let login = json!({ "client-certificate": chain, "client-key": key });
    laptop.write(user.kubeconfig(), bastion.cluster.kubeconfig(&login))?;
    user.merge("")?;
    user.kubectl("auth whoami").run()?.exited(0)?.says("holder").map(drop)
}

fn a_tunnel_that_has_lost_its_files_is_not_left_behind(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let laptop = &bastion.laptop;
    let user = User(&bastion.laptop);
    user.merge("")?;
    user.get().ok()?;
    let first = user.tunnel()?;
    let folder = user.state().join("on-demand");
    laptop.shell("rm \"$FOLDER\"/*/tunnel.json").env("FOLDER", &folder).ok()?;
    laptop.program("kreach stop").run()?.exited(0)?.says("stopped prod")?;
    wait_for_end(first)?;

    user.get().ok()?;
    let second = user.tunnel()?;
    fs_err::remove_dir_all(folder)?;
    wait_for_end(second)?;
    user.get().run()?.failed()?.says("--merge").map(drop)
}

fn ends(user: &User) -> Result<jiff::Timestamp> {
    Ok(user.status()?["tunnel"]["ends"].as_str().context("no tunnel is running")?.parse()?)
}

fn only_the_lambda_route_stores_a_key_and_only_one(lab: &Lab) -> Result<()> {
    for (kind, expected) in [(SSH, 0), (LAMBDA, 1)] {
        let scene = Scene::new(lab, kind)?;
        let user = User(&scene.laptop);
        user.merge("")?;
        user.get().ok()?;
        let search = |text: &str| {
            let grep = scene.laptop.program("grep -roa -D skip -e").arg(text);
            grep.arg(scene.laptop.home().join(".local")).arg(scene.laptop.tmp()).run().map(|found| found.stdout)
        };
        let keys = search("BEGIN .\\{0,10\\}PRIVATE KEY")?;
        ensure!(keys.lines().count() == expected, "{keys}");
        for (file, _) in keys.lines().filter_map(|line| line.split_once(':')) {
            ensure!(std::fs::metadata(file)?.permissions().mode() & 0o077 == 0);
        }
        ensure!(search("k8s-aws-v1\\.")?.is_empty() && !scene.laptop.read(user.kubeconfig())?.contains("PRIVATE"));
        // Merging again must not sign a certificate that running clients would not trust.
        scene.laptop.program("kreach kubeconfig --merge --yes").run()?.exited(0)?.says("already has")?;
    }
    Ok(())
}
