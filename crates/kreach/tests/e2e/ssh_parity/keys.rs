//! Every way that ssh finds a key or a certificate.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, SshKey, tests};

use super::Door;

pub(super) fn tests() -> Vec<Test> {
    tests![keys_are_found_in_files_and_agents, certificates_are_paired_with_their_keys, only_a_wanted_key_is_unlocked]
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
