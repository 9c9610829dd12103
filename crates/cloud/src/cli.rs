//! Runs a vendor's command-line tool for what it prints. Its output may be secret, so errors quote only its stderr.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use kreach_net::Failure;
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(120);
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
    let running = command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).output();
    let failure = match tokio::time::timeout(DEADLINE, running).await {
        Ok(Ok(output)) if output.status.success() => return Ok(output.stdout),
        Ok(Ok(output)) => {
            Failure::denied(format!("`{name}` failed ({}): {}", output.status, complaint(&output.stderr)))
        }
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => return Err(CliError::NotInstalled),
        Ok(Err(error)) => Failure::invalid(format!("cannot start `{name}`: {error}")),
        Err(_) => Failure::unreachable(format!("`{name}` did not finish within {DEADLINE:?}")),
    };
    Err(CliError::Failed(failure))
}

/// The end of what a tool said, on one line: the cause follows any warnings and logs.
fn complaint(stderr: &[u8]) -> String {
    let line = String::from_utf8_lossy(stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    let surplus = line.chars().count().saturating_sub(MAX_COMPLAINT_CHARS);
    line.chars().skip(surplus).filter(|character| !character.is_control()).collect()
}
