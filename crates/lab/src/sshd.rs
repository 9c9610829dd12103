//! A real OpenSSH server that can resolve the private names, and keys to log in to it with.

use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};

use crate::{Lab, Process, descendants, free_port, lock};

pub struct SshKey {
    /// The private key's file. The public key's is beside it.
    pub path: PathBuf,
    pub public: String,
}

impl SshKey {
    pub fn generate(lab: &Lab, kind: &str, passphrase: &str) -> Result<Self> {
        let path = lab.new_folder("key")?.join("key");
        lab.program("ssh-keygen")?.args(["-q", "-C", "", "-t", kind, "-N", passphrase, "-f"]).arg(&path).ok()?;
        Ok(Self { public: fs_err::read_to_string(path.with_extension("pub"))?.trim().to_owned(), path })
    }

    pub fn private(&self) -> Result<String> {
        Ok(fs_err::read_to_string(&self.path)?)
    }

    /// Signs `key`, leaving the certificate beside it. `options` are ssh-keygen's.
    pub fn certify(&self, lab: &Lab, key: &Self, options: &[&str]) -> Result<PathBuf> {
        let sign = lab.private_program("ssh-keygen")?.args(["-q", "-I", "lab", "-s"]).arg(&self.path);
        sign.args(options).arg(key.path.with_extension("pub")).ok()?;
        Ok(key.path.with_file_name("key-cert.pub"))
    }
}

/// Its one user is `ops`.
pub struct Sshd {
    pub address: Ipv4Addr,
    pub port: u16,
    pub host_key: SshKey,
    /// Authorised from the start.
    pub key: SshKey,
    /// Lines for sshd_config, read at each start. They win over the defaults.
    pub settings: Mutex<String>,
    folder: PathBuf,
    process: Mutex<Option<Process>>,
}

impl Sshd {
    /// Accepted with `PasswordAuthentication yes`.
    pub const PASSWORD: &str = "sesame12";

    /// On [`Lab::public_address`] it is a bastion; on loopback, a machine behind one.
    pub fn start(lab: &Lab, address: Ipv4Addr) -> Result<Self> {
        let host_key = SshKey::generate(lab, "ed25519", "")?;
        let key = SshKey::generate(lab, "ed25519", "")?;
        if nix::unistd::geteuid().is_root() {
            // Run as root, sshd insists on its privilege separation folder.
            fs_err::create_dir_all("/var/empty")?;
        }
        let sshd = Self {
            address,
            port: free_port(),
            host_key,
            key,
            settings: Mutex::default(),
            folder: lab.new_folder("sshd")?,
            process: Mutex::default(),
        };
        sshd.authorize(&[&sshd.key.public])?;
        sshd.restart(lab)?;
        Ok(sshd)
    }

    /// Replaces authorized_keys.
    pub fn authorize(&self, lines: &[&str]) -> Result<()> {
        Ok(fs_err::write(self.folder.join("authorized_keys"), lines.join("\n") + "\n")?)
    }

    pub fn restart(&self, lab: &Lab) -> Result<()> {
        self.kill();
        let Self { address, port, .. } = self;
        let folder = self.folder.display();
        let config = format!(
            "{}\nListenAddress {address}:{port}\nHostKey {}\nAuthorizedKeysFile {folder}/authorized_keys\n\
             StrictModes no\nPermitRootLogin yes\nPidFile none\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             {}MaxStartups 200\nLogLevel VERBOSE\n",
            lock(&self.settings),
            self.host_key.path.display(),
            if punishes_failed_logins(lab)? { "PerSourcePenalties no\n" } else { "" },
        );
        fs_err::write(self.folder.join("config"), config)?;
        let sshd = lab.private_program("sshd")?.args(["-D", "-f"]).arg(self.folder.join("config"));
        let mut process = sshd.arg("-E").arg(self.folder.join("log")).start()?;
        process
            .wait_until("sshd listens", |_| TcpStream::connect((*address, *port)).ok())
            .with_context(|| self.log())?;
        *lock(&self.process) = Some(process);
        Ok(())
    }

    /// Kills the server and every session, as a crash of its machine would.
    pub fn kill(&self) {
        if let Some(process) = lock(&self.process).take() {
            let _ = process.signal(Signal::SIGSTOP);
            let sessions = descendants(process.pid());
            drop(process);
            for session in sessions {
                let _ = kill(session, Signal::SIGKILL);
            }
        }
    }

    pub fn log(&self) -> String {
        fs_err::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    pub fn logins(&self) -> usize {
        self.log().matches("Accepted publickey").count()
    }

    pub fn refused_logins(&self) -> usize {
        self.log().matches("Failed publickey").count()
    }

    /// The `ssh` hop that leads here, with the host key pinned.
    pub fn hop(&self) -> serde_json::Value {
        serde_json::json!({ "ssh": {
            "host": self.address, "port": self.port, "user": "ops",
            "key": { "file": self.key.path }, "host-key": self.host_key.public,
        }})
    }
}

/// OpenSSH does from 9.8, and an older one refuses the setting that switches it off.
fn punishes_failed_logins(lab: &Lab) -> Result<bool> {
    let tried = lab.private_program("sshd")?.args(["-G", "-f", "/dev/null", "-o", "PerSourcePenalties=no"]).run()?;
    Ok(tried.status == Some(0))
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.kill();
    }
}
