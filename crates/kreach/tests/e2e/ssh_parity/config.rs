//! What ssh_config says about where to connect, and how to get there.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Sshd, Terminal, tests};
use serde_json::json;

use super::{Door, FULL_NAME};
use crate::ssh::ssh_command;

pub(super) fn tests() -> Vec<Test> {
    tests![
        blocks_choose_the_host_and_the_user,
        a_line_that_cannot_be_honoured_is_named,
        a_slip_that_hides_a_block_or_a_setting_is_an_error,
        the_connection_starts_from_the_address_that_is_asked_for.needs_namespaces(),
        the_system_wide_file_is_read_after_the_users.needs_namespaces(),
        proxies_get_their_tokens,
        a_proxy_command_may_talk_to_the_user_and_take_its_time,
        a_target_keeps_its_capitals_for_permit_open,
    ]
}

fn blocks_choose_the_host_and_the_user(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    for lines in [
        "Match final\n User wrong",
        "Match exec \"test %n = door\"\n User ops\nHost *\n User wrong",
        "Match !exec true\n User wrong",
        "Match host nowhere exec \"touch ran\"\n User wrong",
        "Match localuser=mira originalhost DOOR\n User ops\nHost *\n User wrong",
        "Host DOOR\n User wrong",
        "Tag work\nMatch tagged work\n User ops\nHost *\n User wrong",
        "Match localnetwork 127.0.0.0/8 sessiontype none version OpenSSH_*\n User ops\nHost *\n User wrong",
        "Match localnetwork 203.0.113.0/24\n User wrong",
        "IgnoreUnknown UseKeychain,Wormhole\nUseKeychain yes\nWormhole yes",
    ] {
        door.both_log_in(lines)?.never_says("warning")?;
    }
    ensure!(!door.laptop.project().join("ran").exists(), "a command ran after a criterion had failed");

    door.set_config(b"# Cl\xe9 du bastion\n")?;
    door.compare_at("door", true)?;
    door.laptop.set_env("LOGIN", "ops");
    door.both_log_in("User ${LOGIN}")?;
    door.write_ssh("door.conf", "User ops")?;
    door.write_ssh("conf.d/.door.swp", "User wrong")?;
    door.both_log_in("Include conf.d/* %n.conf\nUser wrong")?;

    let canonical = "CanonicalizeHostname yes\nCanonicalDomains nowhere.example corp.example\nHostName %h";
    door.both_log_in(&format!(
        "{canonical}\nHost {FULL_NAME}\n IdentityFile ~/.ssh/id_ed25519\nHost *\n IdentityFile none"
    ))?;
    door.both_refuse(
        &format!("CanonicalDomains nowhere.example\nCanonicalizeFallbackLocal no\n{canonical}"),
        "CanonicalDomains",
    )?;

    door.both_refuse("User ACME\\mira", "refused the login as ACME\\mira")?;
    ensure!(door.sshd.log().matches("Invalid user ACME\\\\mira").count() == 2, "{}", door.sshd.log());
    Ok(())
}

fn a_line_that_cannot_be_honoured_is_named(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    for (lines, reason) in [
        ("HostNmae elsewhere", "did you mean `HostName`?"),
        ("RefuseConnection \"use the new bastion\"", "use the new bastion"),
        ("User \"ops", "config:1: `User` has a quote"),
        ("Port 70000", "config:1: `Port` is not a port"),
        ("IdentityFile ${UNSET}/id", "needs the variable UNSET"),
        ("UserKnownHostsFile ~/%z", "unknown token `%z`"),
        ("Match moon full\n User ops", "the criterion `moon`"),
        ("Match exec \"kill -9 $$\"\n User ops", "could not run its command"),
        ("BatchMode perhaps", "write yes or no"),
    ] {
        door.both_refuse(lines, reason)?;
    }
    door.only_ssh_logs_in(
        &format!("HostName {FULL_NAME}\nCanonicalizeHostname yes\nCanonicalizePermittedCNAMEs *:*"),
        "config:3: `CanonicalizePermittedCNAMEs`",
    )?;
    door.both_refuse("ProxyCommand true\nProxyUseFdpass yes", "config:2: `ProxyUseFdpass`")?;
    Ok(())
}

fn the_connection_starts_from_the_address_that_is_asked_for(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    door.both_log_in("AddressFamily inet")?;
    door.both_refuse("AddressFamily inet6", "cannot connect")?;
    door.both_refuse("BindAddress 127.0.0.1", "cannot connect")?;
    door.both_refuse("BindInterface vpn0", "`BindInterface` names no interface")?;
    let log = door.sshd.log();
    let own_address = log.rsplit("Accepted publickey for ops from ").next().and_then(|rest| rest.split(' ').next());
    door.both_log_in(&format!("BindAddress {}", own_address.unwrap_or_default())).map(drop)
}

fn the_system_wide_file_is_read_after_the_users(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    door.laptop.write("etc/ssh/ssh_config", "Include ssh_config.d/*.conf\n")?;
    door.laptop.write("etc/ssh/ssh_config.d/a.conf", format!("Host company\n HostName {FULL_NAME}\n User wrong\n"))?;
    door.laptop.write("etc/ssh/ssh_known_hosts", format!("{FULL_NAME} {}\n", door.sshd.host_key.public))?;
    door.write_ssh("known_hosts", "")?;
    // The lab's ssh has its own /etc.
    for (line, etc) in [
        ("kreach check --via ssh://company".to_owned(), "/etc".into()),
        (format!("ssh -W {} company", door.cluster.host_and_port()), lab.tools().prefix().join("etc")),
    ] {
        let script =
            format!("cp -r etc/ssh/* etc/; mount -t overlay overlay -o lowerdir=etc:{0} {0} && {line}", etc.display());
        door.laptop.program("unshare --mount sh -c").arg(script).input("").ok()?;
    }
    Ok(())
}

fn proxies_get_their_tokens(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let inner = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
    inner.authorize(&[&door.sshd.key.public])?;
    let hosts = format!("{} {}\ninner {}\n", door.known_name(), door.sshd.host_key.public, inner.host_key.public);
    door.write_ssh("known_hosts", hosts)?;
    let behind = format!("Host deep team/deep+1\n HostKeyAlias Inner\n Port {}\n", inner.port);
    let carry = ssh_command(&door.sshd.hop()["ssh"]).join(" ").replace("%h", "inner.lab.internal");
    for (alias, lines) in [
        ("deep", "HostName inner.lab.internal\nProxyJump ssh://ops@door # the only way in".to_owned()),
        ("deep", format!("ProxyJump none\nProxyCommand {carry}")),
        ("team/deep+1", format!("ProxyCommand sh -c 'test %n,%k,%r = team/deep+1,inner,ops && exec {carry}'")),
    ] {
        door.set_config(format!("{behind}{lines}"))?;
        door.compare_at(alias, true)?;
    }

    // With no %r, the name never reaches the shell.
    door.set_config(format!("{behind}User \"ACME\\mira\"\nProxyCommand {carry}"))?;
    door.compare_at("deep", false)?.says("refused the login as ACME\\mira")?;
    Ok(())
}

fn a_proxy_command_may_talk_to_the_user_and_take_its_time(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let carry = ssh_command(&door.sshd.hop()["ssh"]).join(" ").replace("%h:%p", "$1");
    let sign_in = "echo Open https://sso.example/1234 >&2; read reply < /dev/tty; sleep $reply";
    door.laptop.script("tunnel", &format!("{sign_in}; exec {carry}"))?;
    door.set_config("ProxyCommand tunnel %h:%p")?;
    let mut terminals = Vec::new();
    for program in [door.laptop.program("ssh door true"), door.kreach("door")] {
        let mut terminal = Terminal::start(program)?;
        // Longer than a handshake may otherwise take.
        terminal.expect("Open https://sso.example/1234")?.send("17\n")?;
        terminals.push(terminal);
    }
    terminals.iter_mut().try_for_each(|terminal| terminal.exits(0))
}

fn a_target_keeps_its_capitals_for_permit_open(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let lower = door.cluster.host_and_port();
    let upper = lower.to_uppercase();
    let kubeconfig = door.cluster.kubeconfig(&json!({ "token": door.cluster.admin_token }));
    door.laptop.write("../home/.kube/config", kubeconfig.replace(&lower, &upper))?;
    for permitted in [&upper, &lower] {
        door.set_server(&format!("PermitOpen {permitted}"))?;
        door.laptop.program(&format!("ssh -W {permitted} door")).input("").ok()?;
        door.laptop.program("kreach run --via ssh://door -- kubectl get namespace default").ok()?;
    }
    Ok(())
}

fn a_slip_that_hides_a_block_or_a_setting_is_an_error(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    for slip in ["Hots door", "Host: door", "Hosts door", "Mach host door", "Inlcude more"] {
        door.both_refuse(&format!("Host other\n User root\n{slip}\n User wrong"), "is not a keyword")?;
    }
    door.both_refuse("Host other\nHost\u{a0}door\n User wrong", "no-break space")?;
    door.both_refuse("User\u{a0}wrong", "no-break space").map(drop)
}
