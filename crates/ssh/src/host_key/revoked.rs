//! RevokedHostKeys: files that list public keys, or key revocation lists.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use kreach_net::Failure;
use russh::keys::{PublicKey, PublicKeyOrCertificate};
use tokio::process::Command;

use super::{key_of, known_hosts, line_of};
use crate::config::{HostConfig, Line};

/// From PROTOCOL.krl in OpenSSH's source.
const KRL_MAGIC: &[u8] = b"SSHKRL\n\0";

/// A list that cannot be read is an error, as it is for ssh.
pub(super) async fn is_listed(config: &HostConfig, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
    let Some(line) = config.setting("revokedhostkeys") else { return Ok(false) };
    let mut keys = vec![key_of(shown).key_data().clone()];
    if let PublicKeyOrCertificate::Certificate(certificate) = shown {
        keys.push(certificate.signature_key().clone());
    }
    for file in config.files("revokedhostkeys", &[])? {
        let bytes = known_hosts::read(&file);
        let bytes = bytes.map_err(|error| line.invalid(&format!("cannot be read: {error}"), "check the path"))?;
        let is_listed = if bytes.starts_with(KRL_MAGIC) {
            is_in_krl(line, &file, shown).await?
        } else {
            let text = String::from_utf8_lossy(&bytes);
            let mut listed = text.lines().filter_map(|line| PublicKey::from_openssh(line.trim()).ok());
            listed.any(|key| keys.contains(key.key_data()))
        };
        if is_listed {
            return Ok(true);
        }
    }
    Ok(false)
}

/// No library reads this format, so ssh-keygen does.
async fn is_in_krl(line: &Line, file: &Path, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
    let ask = async {
        let text = match shown {
            PublicKeyOrCertificate::Certificate(certificate) => {
                certificate.to_openssh().map_err(std::io::Error::other)?
            }
            PublicKeyOrCertificate::PublicKey { key, .. } => line_of(key),
        };
        let mut key_file = tempfile::NamedTempFile::new()?;
        writeln!(key_file, "{text}")?;
        let mut command = Command::new("ssh-keygen");
        command.args(["-Q", "-f"]).arg(file).arg(key_file.path()).stdin(Stdio::null()).kill_on_drop(true).output().await
    };
    match ask.await.map(|output| output.status.code()) {
        Ok(Some(0)) => Ok(false),
        Ok(Some(1)) => Ok(true),
        Ok(_) => {
            Err(line.invalid("names a list that ssh-keygen cannot read", "check it with `ssh-keygen -Q -l -f FILE`"))
        }
        Err(error) => {
            Err(line.invalid(&format!("needs ssh-keygen to read its list: {error}"), "install OpenSSH's client"))
        }
    }
}
