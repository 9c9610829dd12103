//! Every way that ssh finds a key or a certificate.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, SshKey, tests};

use super::Door;

pub(super) fn tests() -> Vec<Test> {
    tests![
        keys_are_found_in_files_and_agents,
        certificates_are_paired_with_their_keys,
        only_a_wanted_key_is_unlocked,
        keys_are_offered_in_sshs_order,
        an_agents_key_may_be_limited_to_some_hosts
    ]
}

const NO_KEY: &str = "no SSH key was found";

fn keys_are_found_in_files_and_agents(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let key = &door.sshd.key;
    door.laptop.write(format!("keys/{}/door-ops", nix::unistd::geteuid()), key.private()?)?;
    door.laptop.set_env("KEYS", door.laptop.project().join("keys"));
    door.both_log_in("IdentityFile ${KEYS}/%i/%n-%r")?;
    door.both_log_in("IdentityFile /missing\nIdentityFile ~mira/.ssh/id_ed25519")?;
    door.both_refuse("IdentityFile none", NO_KEY)?;
    door.both_refuse("PubkeyAuthentication no", "`PubkeyAuthentication` at")?;
    door.both_refuse("IdentityFile none\nPKCS11Provider /usr/lib/card.so", "ssh-add -s /usr/lib/card.so")?;

    let _agent = door.start_agent()?;
    door.laptop.program("ssh-add").arg(&key.path).ok()?;
    door.write_ssh("work.pub", &key.public)?;
    door.both_log_in("IdentitiesOnly yes\nIdentityFile ~/.ssh/work")?;
    door.both_log_in("IdentitiesOnly yes\nIdentityFile ~/.ssh/work.pub")?;
    door.both_refuse("IdentitiesOnly true\nIdentityFile none", NO_KEY)?;
    door.both_refuse("IdentityAgent none\nIdentityFile none", NO_KEY)?;
    door.laptop.unset_env("SSH_AUTH_SOCK");
    door.laptop.set_env("VAULT", door.laptop.tmp().join("agent"));
    for agent in ["$VAULT", "${VAULT}", "${TMPDIR}/agent", "~/../tmp/agent"] {
        door.both_log_in(&format!("IdentityFile none\nIdentityAgent {agent}"))?;
    }

    let second = SshKey::generate(lab, "ecdsa", "")?;
    door.sshd.authorize(&[&key.public, &second.public])?;
    door.set_server("AuthenticationMethods publickey,publickey")?;
    door.both_refuse("", "wants publickey too")?;
    door.both_log_in(&format!("IdentityFile {}\nIdentityFile {}", second.path.display(), key.path.display())).map(drop)
}

fn certificates_are_paired_with_their_keys(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let authority = SshKey::generate(lab, "ed25519", "")?;
    door.sshd.authorize(&[&format!("cert-authority {}", authority.public)])?;
    let _agent = door.start_agent()?;
    for kind in ["ed25519", "rsa"] {
        let key = SshKey::generate(lab, kind, "")?;
        let beside = authority.certify(lab, &key, &["-n", "ops"])?;
        door.both_log_in(&format!("IdentityFile {}\nIdentityFile {}", beside.display(), key.path.display()))?;

        let moved = door.laptop.home().join("signed.pub");
        fs_err::rename(beside, &moved)?;
        let identity = format!("IdentityFile {}", key.path.display());
        door.both_refuse(&identity, "refused the login")?;
        door.both_log_in(&format!("{identity}\nCertificateFile ~/signed.pub"))?;
        door.laptop.program("ssh-add").arg(&key.path).ok()?;
        door.both_log_in("CertificateFile ~/signed.pub")?;
    }
    Ok(())
}

fn only_a_wanted_key_is_unlocked(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let unwanted = SshKey::generate(lab, "ed25519", "other")?;
    let wanted = SshKey::generate(lab, "ed25519", "open sesame")?;
    door.sshd.authorize(&[&wanted.public])?;
    let lines = format!("IdentityFile {}\nIdentityFile {}", unwanted.path.display(), wanted.path.display());
    door.laptop.set_env("SSH_ASKPASS", door.laptop.script("askpass", "echo \"$1\" >> asked; echo open sesame")?);
    door.both_refuse(&lines, "needs a passphrase")?;

    door.laptop.set_env("DISPLAY", ":99");
    door.both_log_in(&lines)?;
    let asked = door.laptop.read("asked")?;
    ensure!(asked.lines().count() == 2 && !asked.contains(&*unwanted.path.to_string_lossy()), "{asked}");
    door.both_refuse(&format!("{lines}\nBatchMode yes"), "switch BatchMode off")?;
    door.laptop.set_env("SSH_ASKPASS_REQUIRE", "never");
    door.both_refuse(&lines, "needs a passphrase").map(drop)
}

/// The server takes every key, but lets only `wanted` reach the API server.
fn keys_are_offered_in_sshs_order(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let first = &door.sshd.key;
    let wanted = SshKey::generate(lab, "ed25519", "")?;
    let authority = SshKey::generate(lab, "ed25519", "")?;
    let certificate = door.laptop.home().join("signed.pub");
    fs_err::rename(authority.certify(lab, &wanted, &["-n", "ops"])?, &certificate)?;
    let limited = format!("no-port-forwarding {}", first.public);
    door.sshd.authorize(&[&limited, &wanted.public, &format!("cert-authority {}", authority.public)])?;
    let files = format!("IdentityFile {}\nIdentityFile {}", first.path.display(), wanted.path.display());

    door.both_refuse(&files, "")?;
    door.both_log_in(&format!("{files}\nCertificateFile {}", certificate.display()))?;
    let _agent = door.start_agent()?;
    door.laptop.program("ssh-add").arg(&wanted.path).ok()?;
    door.both_log_in(&files).map(drop)
}

fn an_agents_key_may_be_limited_to_some_hosts(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    let _agent = door.start_agent()?;
    let stranger = SshKey::generate(lab, "ed25519", "")?;
    door.laptop.write("hosts", format!("door {}\nother {}\n", door.sshd.host_key.public, stranger.public))?;
    let limit_to = |host| door.laptop.program("ssh-add -H hosts -h").arg(host).arg(&door.sshd.key.path).ok();
    limit_to("door")?;
    door.both_log_in("IdentityFile none")?;
    limit_to("other")?;
    door.both_refuse("IdentityFile none", "ssh-agent would not sign").map(drop)
}
