//! Bastion and then SSH, with the key in an encrypted stack: the route that a new teammate just runs.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use kreach_lab::azure::TENANT;
use kreach_lab::harness::Test;
use kreach_lab::routes::{AzureRoute, Route};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Laptop, Sshd, descendants, tests};
use nix::sys::signal::Signal;
use serde_json::json;

use super::configure;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_new_teammate_connects_and_no_secret_is_left_anywhere,
        the_host_key_is_remembered_under_the_machines_id,
        a_machine_can_be_given_by_its_address,
        a_replaced_jumpbox_is_found_without_a_restart,
        a_stack_in_another_of_the_users_tenants_is_read,
    ]
}

fn set_up(lab: &Lab) -> Result<(AzureRoute, Laptop)> {
    let route = AzureRoute::start(lab, &*lab.cluster()?)?.with_jumpbox(lab)?;
    let laptop = Laptop::new(lab)?;
    configure(&laptop, &route.entry())?;
    Ok((route, laptop))
}

fn a_new_teammate_connects_and_no_secret_is_left_anywhere(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    route.azure.log_in_with_az(&laptop)?;
    ensure!(std::fs::read_dir(laptop.home())?.next().is_none());
    let script = "for i in 1 2 3; do kubectl auth whoami || exit; done; echo ready; read -r line";
    let mut kreach = laptop.program("kreach -vvv run analytics -- sh -c").arg(script).start()?;
    kreach.wait_for_output("ready")?;
    kreach.outcome()?.says("teammate@lab.test")?.says("fetching an Azure token")?;
    ensure!((route.logins(), route.left_open()) == (1, 1), "one Bastion session should carry everything");
    ensure!(route.azure.vault.reads() == 1, "the stack's key should be unwrapped once");

    // The first two lines of a key's body hold its format and public half.
    let key = route.jumpbox()?.key.private()?;
    let private_lines = key.lines().skip(3).filter(|line| line.len() > 50).map(str::to_owned);
    let secrets: Vec<_> = private_lines.chain(route.azure.entra.tokens()).chain(route.bastion.tokens()).collect();
    for process in descendants(kreach.pid()).into_iter().chain([kreach.pid()]) {
        for part in ["cmdline", "environ"] {
            search(Path::new(&format!("/proc/{process}/{part}")), &secrets)?;
        }
    }
    // The laptop's folder holds its home, its TMPDIR and kreach's log.
    ensure!(search(laptop.root(), &["fetching an Azure token".to_owned()]).is_err(), "the search misses the log");
    search(laptop.root(), &secrets)?;
    kreach.signal(Signal::SIGKILL)?;
    kreach.wait()?;
    search(laptop.root(), &secrets)
}

/// Fails if any file at or below `path` holds one of the secrets.
fn search(path: &Path, secrets: &[String]) -> Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        return std::fs::read_dir(path)?.try_for_each(|entry| search(&entry?.path(), secrets));
    }
    let content = if kind.is_file() { std::fs::read(path)? } else { Vec::new() };
    let content = String::from_utf8_lossy(&content);
    ensure!(!secrets.iter().any(|secret| content.contains(secret)), "{} holds a secret", path.display());
    Ok(())
}

fn the_host_key_is_remembered_under_the_machines_id(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let route = route.logged_in(&laptop);
    let check = || laptop.program("kreach check").run();
    let id = AzureRoute::jumpbox_id().to_lowercase();
    check()?.exited(0)?.says("added the host key")?;
    check()?.exited(0)?.never_says("added the host key")?;
    let known_hosts = laptop.home().join(".local/state/kreach/known_hosts");
    ensure!(laptop.read(&known_hosts)?.contains(&format!("{id} {}", route.jumpbox()?.host_key.public)));

    let rebuilt = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
    rebuilt.authorize(&[&route.jumpbox()?.key.public])?;
    route.bastion.connect(&id, 22, rebuilt.port);
    check()?.exited(1)?.says("has changed")?.says("delete the line")?;
    ensure!((rebuilt.logins(), route.left_open()) == (0, 0));
    laptop.write(known_hosts, "")?;
    check()?.exited(0).map(drop)
}

fn a_machine_can_be_given_by_its_address(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let route = route.logged_in(&laptop);
    route.bastion.connect("10.0.0.4", 22, route.jumpbox()?.port);
    let mut entry = route.entry();
    entry["via"][0]["azure-bastion"]["target"] = json!("10.0.0.4");
    configure(&laptop, &entry)?;
    laptop.program("kreach check").run()?.failed()?.says("--enable-ip-connect")?;
    route.azure.arm.update(&route.bastion.id, |description| description["properties"]["enableIpConnect"] = true.into());
    laptop.program("kreach check").run()?.exited(0)?.says("bastionhosts/hub/10.0.0.4")?;

    entry["via"][1]["ssh"]["host"] = json!("10.0.0.5");
    configure(&laptop, &entry)?;
    laptop.program("kreach check").run()?.failed()?.says("reaches only its `target`").map(drop)
}

fn a_replaced_jumpbox_is_found_without_a_restart(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let cluster = lab.cluster()?;
    let route = route.logged_in(&laptop);
    let mut entry = route.entry();
    entry["via"][0]["azure-bastion"]["target"] = json!({ "file": laptop.write("jumpbox", AzureRoute::jumpbox_id())? });
    configure(&laptop, &entry)?;
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy --route-timeout 45s"))?;
    let mut open = proxy.api(&cluster)?;
    open.ping()?;

    let successor = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
    let id = AzureRoute::jumpbox_id() + "-2";
    successor.authorize(&[&route.jumpbox()?.key.public])?;
    route.bastion.connect(&id, 22, successor.port);
    laptop.write("jumpbox", &id)?;
    // The old machine lives on, and must not be taken for the new one.
    route.jumpbox()?.restart(lab)?;
    open.ending();
    proxy.api(&cluster)?.ping()?;
    ensure!(successor.logins() > 0);
    Ok(())
}

fn a_stack_in_another_of_the_users_tenants_is_read(lab: &Lab) -> Result<()> {
    let (route, laptop) = set_up(lab)?;
    let calls = route.azure.log_in_with_az(&laptop)?;
    std::fs::rename(laptop.bin().join("az"), laptop.bin().join("az-at-work"))?;
    let elsewhere = json!({ "accessToken": "of-another-tenant", "expires_on": 4_000_000_000_u32 });
    laptop.script(
        "az",
        &format!("case \"$*\" in *--tenant=*|*--subscription=*) az-at-work \"$@\";; *) echo '{elsewhere}';; esac"),
    )?;
    laptop.program("kreach check").ok()?;
    let calls = std::fs::read_to_string(calls)?;
    ensure!(calls.matches(&format!("--tenant={TENANT}")).count() == 2, "{calls}");
    Ok(())
}
