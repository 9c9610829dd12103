//! Runs a vendor's command-line tool for what it prints. Its output may be secret, so errors quote only its stderr.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use kreach_net::Failure;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout, Command};

const DEADLINE: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: usize = 128 << 20;
const KEPT_STDERR_BYTES: usize = 64 << 10;
const MAX_COMPLAINT_CHARS: usize = 600;

#[derive(Debug)]
pub enum CliError {
    NotInstalled,
    Failed(Failure),
}

/// The standard output of a run that succeeded. The tool gets no input, so it cannot wait for an answer.
pub async fn output(command: &mut Command) -> Result<Vec<u8>, CliError> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    // In a group of its own, a Ctrl-C meant for the user's command does not end it.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => CliError::NotInstalled,
        _ => CliError::Failed(Failure::invalid(format!("cannot start `{name}`: {error}"))),
    })?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let running = async { tokio::try_join!(whole(stdout), tail(stderr), child.wait()) };
    let failure = match tokio::time::timeout(DEADLINE, running).await {
        Ok(Ok((stdout, _, status))) if status.success() => return Ok(stdout),
        Ok(Ok((_, stderr, status))) => Failure::denied(format!("`{name}` failed ({status}): {}", complaint(&stderr))),
        Ok(Err(error)) => Failure::invalid(format!("cannot read the output of `{name}`: {error}"))
            .with_hint("run it by hand to see what it prints"),
        Err(_) => Failure::unreachable(format!("`{name}` did not finish within {DEADLINE:?}")),
    };
    Err(CliError::Failed(failure))
}

async fn whole(stdout: Option<ChildStdout>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stdout) = stdout {
        stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_OUTPUT_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Reads to the end, so that a talkative tool is never held up, and keeps only the last of it.
async fn tail(stderr: Option<ChildStderr>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2 * KEPT_STDERR_BYTES);
    if let Some(mut stderr) = stderr {
        while stderr.read_buf(&mut bytes).await? > 0 {
            bytes.drain(..bytes.len().saturating_sub(KEPT_STDERR_BYTES));
        }
    }
    Ok(bytes)
}

/// The end of what a tool said, on one line: the cause follows any warnings and logs.
fn complaint(stderr: &[u8]) -> String {
    let line = String::from_utf8_lossy(stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    let surplus = line.chars().count().saturating_sub(MAX_COMPLAINT_CHARS);
    line.chars().skip(surplus).filter(|character| !character.is_control()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure_of(script: &str) -> String {
        match output(Command::new("sh").args(["-c", script])).await {
            Err(CliError::Failed(failure)) => failure.message,
            _ => panic!("`{script}` should have failed"),
        }
    }

    #[tokio::test]
    async fn endless_output_is_refused() {
        assert!(failure_of("exec cat /dev/zero").await.ends_with("larger than 128 MiB"));
    }

    #[tokio::test]
    async fn the_cause_is_kept_after_a_long_log() {
        assert!(failure_of("(seq 200000; echo the cause) >&2; exit 1").await.ends_with("200000 the cause"));
    }
}
