//! Runs a vendor's command-line tool for what it prints. Its output may be secret, so errors quote only its stderr.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use kreach_net::Failure;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

use crate::helper::{self, Job, RunError};

const DEADLINE: Duration = Duration::from_secs(120);
/// For a program that may wait for a browser, a dialog or a touch.
const DEADLINE_IF_ASKING: Duration = Duration::from_secs(600);
const MAX_OUTPUT_BYTES: usize = 128 << 20;
const KEPT_STDERR_BYTES: usize = 64 << 10;
const MAX_COMPLAINT_CHARS: usize = 600;

#[derive(Debug)]
pub enum CliError {
    NotInstalled,
    Failed(Failure),
}

/// The standard output of a run that succeeded. The tool gets no input, so it cannot wait for an answer.
/// A failure is `Unreachable` unless the tool says that it was refused.
pub async fn output(command: &mut Command) -> Result<Vec<u8>, CliError> {
    output_for(Job::Read, command).await
}

pub async fn output_for(job: Job, command: &mut Command) -> Result<Vec<u8>, CliError> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let id = format!("{:?}", command.as_std());
    let may_ask = job == Job::LoginThatMayAsk;
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    if !may_ask {
        // In a group of its own, a Ctrl-C meant for the user's command does not end it.
        command.stdin(Stdio::null());
        kreach_os::child::own_group(command.as_std_mut());
    }
    let deadline = if may_ask { DEADLINE_IF_ASKING } else { DEADLINE };
    let outcome = helper::run(&id, job, || finish(&name, command.spawn(), deadline)).await;
    outcome.map_err(CliError::Failed)?.ok_or(CliError::NotInstalled)
}

/// `None` if the tool is not installed.
async fn finish(name: &str, spawned: io::Result<Child>, deadline: Duration) -> Result<Option<Vec<u8>>, RunError> {
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(RunError::Final(cannot_start(&format!("`{name}`"), &error))),
    };
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let running = async { tokio::try_join!(whole(stdout), tail(stderr), child.wait()) };
    let failure = match tokio::time::timeout(deadline, running).await {
        Ok(Ok((stdout, _, status))) if status.success() => return Ok(Some(stdout)),
        Ok(Ok((_, stderr, status))) => {
            let said = complaint(&stderr);
            let failure = Failure::unreachable(format!("`{name}` failed ({status}): {said}"));
            return Err(RunError::Exited { failure, said });
        }
        Ok(Err(error)) => Failure::invalid(format!("cannot read the output of `{name}`: {error}"))
            .with_hint("run it by hand to see what it prints"),
        Err(_) => Failure::unreachable(format!("`{name}` did not finish within {deadline:?}")),
    };
    Err(RunError::Final(failure))
}

/// `Unreachable` if this machine is short of processes, files or memory, or the program is being replaced.
pub fn cannot_start(program: &str, error: &io::Error) -> Failure {
    const TOO_MANY_OPEN_FILES: [i32; 2] = [23, 24];
    let message = format!("cannot start {program}: {error}");
    let may_pass =
        matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::OutOfMemory | ErrorKind::ExecutableFileBusy)
            || error.raw_os_error().is_some_and(|code| TOO_MANY_OPEN_FILES.contains(&code));
    if may_pass { Failure::unreachable(message) } else { Failure::invalid(message) }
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
