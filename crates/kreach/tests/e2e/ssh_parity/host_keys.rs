//! Every source of known hosts, and what becomes of a key that none of them has.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, SshKey, tests};

use super::{Door, FULL_NAME};

pub(super) fn tests() -> Vec<Test> {
    tests![every_source_of_known_hosts_is_read, a_new_key_is_accepted_only_where_ssh_config_says_so]
}

const UNKNOWN: &str = "is not known";

fn every_source_of_known_hosts_is_read(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let authority = SshKey::generate(lab, "ed25519", "")?;
    let address = door.sshd.address;
    let key = &door.sshd.host_key.public;
    let right = door.laptop.write("right", format!("{} {key}\n", door.known_name()))?;
    let right = right.display();

    door.both_refuse("UserKnownHostsFile none", UNKNOWN)?;
    door.write_ssh("known_hosts", "")?;
    door.both_log_in(&format!("GlobalKnownHostsFile /missing {right}"))?;
    door.both_log_in(&format!("KnownHostsCommand /bin/cat {right}"))?;
    door.both_log_in("KnownHostsCommand /bin/echo %H %t %K")?;
    door.both_refuse(
        &format!("UserKnownHostsFile {right}\nKnownHostsCommand /bin/false"),
        "`KnownHostsCommand` failed",
    )?;

    door.write_ssh("known_hosts", format!("{address} {key}\n"))?;
    door.both_log_in("")?;
    door.write_ssh("known_hosts", format!("{address} {}\n", authority.public))?;
    door.both_refuse("", UNKNOWN)?;
    door.write_ssh("known_hosts", format!("{address} {key}\n{} {}\n", door.known_name(), authority.public))?;
    door.both_refuse("", "has changed")?;

    let certificate =
        authority.certify(lab, &door.sshd.host_key, &["-h", "-n", &format!("{address},*.corp.example")])?;
    door.set_server(&format!("HostCertificate {}", certificate.display()))?;
    door.write_ssh("known_hosts", format!("@cert-authority {address},*.example {}\n", authority.public))?;
    door.both_log_in("")?;
    door.both_log_in(&format!("HostName {FULL_NAME}"))?;
    door.both_refuse("HostKeyAlias other.example", UNKNOWN)?;
    door.both_refuse("CASignatureAlgorithms -ssh-ed25519", UNKNOWN)?;
    door.write_ssh("known_hosts", format!("@cert-authority * {0}\n@revoked * {0}\n", authority.public))?;
    door.both_refuse("", "a CA that is marked @revoked")?;

    door.know_host()?;
    for (name, listed) in [("host", &door.sshd.host_key), ("user", &door.sshd.key)] {
        let plain = listed.path.with_extension("pub");
        let krl = door.laptop.project().join(name);
        door.laptop.program("ssh-keygen -k -f").arg(&krl).arg(&plain).ok()?;
        for list in [plain, krl] {
            let line = format!("RevokedHostKeys {}", list.display());
            if name == "host" { door.both_refuse(&line, "is in RevokedHostKeys") } else { door.both_log_in(&line) }?;
        }
    }
    door.both_refuse("RevokedHostKeys /missing", "`RevokedHostKeys` cannot be read").map(drop)
}

fn a_new_key_is_accepted_only_where_ssh_config_says_so(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let forget = || door.write_ssh("known_hosts", "");
    for hashes in ["yes", "no"] {
        forget()?;
        door.set_config(format!("StrictHostKeyChecking accept-new\nHashKnownHosts {hashes}"))?;
        door.kreach("door").run()?.exited(0)?.says("added the host key")?;
        ensure!(door.laptop.read("../home/.ssh/known_hosts")?.starts_with("|1|") == (hashes == "yes"));
        door.both_log_in("StrictHostKeyChecking yes")?;
    }
    door.write_ssh("known_hosts", format!("{} {}\n", door.known_name(), door.sshd.key.public))?;
    door.both_refuse("StrictHostKeyChecking accept-new", "has changed")?;

    forget()?;
    door.only_ssh_logs_in("StrictHostKeyChecking no", "does not honour `StrictHostKeyChecking no`")?;

    door.laptop.set_env("SSH_ASKPASS", door.laptop.script("askpass", "echo yes")?);
    door.laptop.set_env("SSH_ASKPASS_REQUIRE", "force");
    forget()?;
    door.both_refuse("StrictHostKeyChecking yes", UNKNOWN)?;
    door.both_refuse("BatchMode yes", UNKNOWN)?;
    door.both_log_in("UserKnownHostsFile /dev/null").map(drop)
}
