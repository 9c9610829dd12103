//! Servers that allow one algorithm only, as FIPS and hardened ones nearly do.

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, SshKey, tests};

use super::Door;

pub(super) fn tests() -> Vec<Test> {
    tests![every_default_of_openssh_works_alone, ssh_config_changes_what_is_offered]
}

/// The lists come from the installed ssh, so a new default shows here.
fn every_default_of_openssh_works_alone(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let defaults = door.laptop.program("ssh -G door").ok()?;
    let list = |keyword: &str| -> Result<Vec<&str>> {
        let line = defaults.lines().find_map(|line| line.strip_prefix(keyword)).context("ssh -G lacks a list")?;
        Ok(line.trim().split(',').collect())
    };
    let mut settings: Vec<_> = list("kexalgorithms ")?.iter().map(|name| format!("KexAlgorithms {name}")).collect();
    settings.extend(list("ciphers ")?.iter().map(|name| format!("Ciphers {name}")));
    settings.extend(list("macs ")?.iter().map(|name| format!("Ciphers aes128-ctr\nMACs {name}")));
    ensure!(settings.len() > 20, "{settings:?}");
    for setting in settings {
        door.set_server(&setting)?;
        if setting.contains("umac") {
            door.only_ssh_logs_in("", "No common Mac algorithm")?;
        } else {
            door.both_log_in("").context(setting)?;
        }
    }

    for (kind, bits, algorithm) in [
        ("ecdsa", "256", "ecdsa-sha2-nistp256"),
        ("ecdsa", "384", "ecdsa-sha2-nistp384"),
        ("ecdsa", "521", "ecdsa-sha2-nistp521"),
        ("rsa", "2048", "rsa-sha2-256"),
        ("rsa", "2048", "rsa-sha2-512"),
    ] {
        let file = door.laptop.project().join(algorithm);
        door.laptop.program("ssh-keygen -q -N").args(["", "-t", kind, "-b", bits, "-f"]).arg(&file).ok()?;
        let public = fs_err::read_to_string(file.with_extension("pub"))?;
        door.sshd.authorize(&[&public])?;
        door.write_ssh("known_hosts", format!("{} {public}", door.known_name()))?;
        let file = file.display();
        door.set_server(&format!(
            "HostKey {file}\nHostKeyAlgorithms {algorithm}\nPubkeyAcceptedAlgorithms {algorithm}"
        ))?;
        door.both_log_in(&format!("IdentityFile {file}"))?;
    }
    Ok(())
}

fn ssh_config_changes_what_is_offered(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    door.set_server("Ciphers aes128-cbc\nKexAlgorithms diffie-hellman-group14-sha1")?;
    door.both_refuse("", "No common")?;
    door.both_log_in("Ciphers +aes128-cbc\nKexAlgorithms ^diffie-hellman-group14-sha1")?;

    door.set_server("")?;
    door.both_log_in("MACs umac-128-etm@openssh.com")?;
    door.only_ssh_logs_in("MACs umac-128-etm@openssh.com\nCiphers aes128-ctr", "`MACs` leaves no algorithm")?;

    door.set_server("Ciphers aes128-ctr\nMACs hmac-sha1")?;
    door.both_refuse("MACs -*sha1*", "No common")?;
    door.both_refuse("Ciphers aes256-ctr", "No common")?;
    door.both_refuse("HostKeyAlgorithms rsa-sha2-512", "No common")?;
    door.both_log_in("MACs umac-64@openssh.com,hmac-sha1\nHostKeyAlgorithms ssh-ed*")?;
    door.both_refuse("PubkeyAcceptedAlgorithms -ssh-ed25519", "`PubkeyAcceptedAlgorithms` at")?;
    door.both_refuse("Ciphers none", "config:1: `Ciphers`")?;

    let rsa = SshKey::generate(lab, "rsa", "")?;
    door.sshd.authorize(&[&rsa.public])?;
    let identity = format!("IdentityFile {}", rsa.path.display());
    door.both_log_in(&format!("{identity}\nPubkeyAcceptedKeyTypes rsa-sha2-256"))?;
    door.both_refuse(&format!("{identity}\nRequiredRSASize 4096"), "`RequiredRSASize` at")?;
    Ok(())
}
