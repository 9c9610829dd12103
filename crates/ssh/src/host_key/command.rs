//! KnownHostsCommand: a program that prints lines of known_hosts.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kreach_net::{Failure, FailureKind};
use russh::keys::{HashAlg, PublicKey};
use tokio::io::AsyncReadExt;

use super::known_hosts::{Known, MAX_FILE_BYTES};
use super::line_of;
use crate::config::HostConfig;

const TIMEOUT: Duration = Duration::from_secs(60);

/// As ssh does, this is run before the handshake to order the algorithms, and again with the key that is `shown`.
pub(super) async fn add_output(
    known: &mut Known,
    config: &HostConfig,
    name: &str,
    shown: Option<&PublicKey>,
) -> Result<(), Failure> {
    let Some(line) = config.setting("knownhostscommand") else { return Ok(()) };
    let key_line = shown.map_or_else(|| "NONE NONE".to_owned(), line_of);
    let (kind, key) = key_line.split_once(' ').unwrap_or_default();
    let fingerprint = shown.map_or_else(|| "NONE".to_owned(), |key| key.fingerprint(HashAlg::Sha256).to_string());
    let reason = if shown.is_some() { "HOSTNAME" } else { "ORDER" };
    let tokens = [('H', name), ('I', reason), ('t', kind), ('K', key), ('f', &fingerprint)];

    let mut command = kreach_os::child::command(line.value());
    for word in &line.words[1..] {
        command.arg(config.expand_with(line, word, &tokens)?);
    }
    let run = async {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut output).await?;
        }
        if output.len() > MAX_FILE_BYTES {
            return Err(std::io::Error::other(format!("it printed over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let status = child.wait().await?;
        if status.success() { Ok(output) } else { Err(std::io::Error::other(status.to_string())) }
    };
    let output = tokio::time::timeout(TIMEOUT, run).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    // The command usually asks a server, so its failure is worth a retry.
    let failed = |error| Failure {
        kind: FailureKind::Unreachable,
        ..line.invalid(&format!("failed: {error}"), "run the command by hand to see why")
    };
    known.add(&String::from_utf8_lossy(&output.map_err(failed)?), Path::new("KnownHostsCommand"), name);
    Ok(())
}
