//! Runs OpenSSH's client and kreach on the same set-up, and compares the outcomes.

mod algorithms;
mod config;
mod generated;
mod host_keys;
mod keys;
mod questions;

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Outcome, Program, lock};

use crate::ssh::Bastion;

pub(crate) fn tests() -> Vec<Test> {
    let suites = [
        algorithms::tests(),
        config::tests(),
        generated::tests(),
        host_keys::tests(),
        keys::tests(),
        questions::tests(),
    ];
    suites.into_iter().flatten().collect()
}

/// What the laptop's DNS calls the bastion.
const FULL_NAME: &str = "door.corp.example";

/// A laptop on which `ssh door` and `kreach check --via ssh://door` read the same files and log in.
struct Door<'a> {
    bastion: Bastion,
    lab: &'a Lab,
}

impl Deref for Door<'_> {
    type Target = Bastion;

    fn deref(&self) -> &Bastion {
        &self.bastion
    }
}

impl<'a> Door<'a> {
    fn new(lab: &'a Lab) -> Result<Self> {
        let door = Self { bastion: Bastion::new(lab)?, lab };
        let laptop = &door.laptop;
        fs_err::remove_file(laptop.project().join("kreach.yaml"))?;
        // ssh takes the home folder from the password database, and not from HOME.
        let ids = format!("{}:{}", nix::unistd::geteuid(), nix::unistd::getegid());
        for (variable, content) in [
            ("NSS_WRAPPER_PASSWD", format!("mira:x:{ids}::{}:/bin/sh\n", laptop.home().display())),
            ("NSS_WRAPPER_GROUP", format!("mira:x:{}:\n", nix::unistd::getegid())),
            ("NSS_WRAPPER_HOSTS", format!("{} {FULL_NAME}\n", door.sshd.address)),
        ] {
            laptop.set_env(variable, laptop.write(variable, content)?);
        }
        laptop.set_env("LD_PRELOAD", lab.tools().prefix().join("lib/libnss_wrapper.so"));
        door.write_ssh("id_ed25519", door.sshd.key.private()?)?;
        door.know_host()?;
        door.set_config("")?;
        Ok(door)
    }

    fn know_host(&self) -> Result<()> {
        let names = format!("{},[{FULL_NAME}]:{}", self.known_name(), self.sshd.port);
        self.write_ssh("known_hosts", format!("{names} {}\n", self.sshd.host_key.public))
    }

    /// `lines` come first, and so win over those that lead to the bastion.
    fn set_config(&self, lines: impl AsRef<[u8]>) -> Result<()> {
        let rest = format!(
            "\nHost door\n HostName {}\nHost *\n Port {}\n User ops\n UpdateHostKeys no\n",
            self.sshd.address, self.sshd.port
        );
        self.write_ssh("config", [lines.as_ref(), rest.as_bytes()].concat())
    }

    fn set_server(&self, settings: &str) -> Result<()> {
        settings.clone_into(&mut lock(&self.sshd.settings));
        self.sshd.restart(self.lab)
    }

    fn ssh(&self, alias: &str) -> Program {
        self.laptop.program("ssh -W").arg(self.cluster.host_and_port()).arg(alias).input("")
    }

    fn kreach(&self, alias: &str) -> Program {
        self.laptop.program("kreach check --via").arg(format!("ssh://{alias}"))
    }

    /// Gives kreach's outcome.
    fn compare_at(&self, alias: &str, logs_in: bool) -> Result<Outcome> {
        let reference = self.ssh(alias).run()?;
        ensure!((reference.status == Some(0)) == logs_in, "ssh did not do as expected: {reference}");
        let own = self.kreach(alias).run()?;
        if logs_in { own.exited(0) } else { own.failed() }
    }

    fn both_log_in(&self, lines: &str) -> Result<Outcome> {
        self.set_config(lines)?;
        self.compare_at("door", true).with_context(|| format!("with {lines:?}"))
    }

    fn both_refuse(&self, lines: &str, reason: &str) -> Result<Outcome> {
        self.set_config(lines)?;
        self.compare_at("door", false)
            .and_then(|outcome| outcome.says(reason))
            .with_context(|| format!("with {lines:?}"))
    }

    /// For the differences that the manual lists. kreach must name the line.
    fn only_ssh_logs_in(&self, lines: &str, reason: &str) -> Result<()> {
        self.set_config(lines)?;
        self.kreach("door").run()?.failed()?.says(reason)?;
        self.ssh("door").ok().map(drop)
    }
}
