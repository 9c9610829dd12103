//! `kreach each`: one `kreach run` for each cluster, so that each command has every protection of that.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kreach_reach::config::Config;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::sync::CancellationToken;

use crate::select::{config_file, from_file};
use crate::session::KREACH_FAILED;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_supervisor::child::Child;

/// A longer line is printed in parts, each with the label.
const LONGEST_LINE: u64 = 1 << 20;
/// A program that the command left running may hold its output open for good.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach each 'prod-*' -- kubectl get nodes
  kreach each '*' --parallel 1 -- helm upgrade agent ./chart")]
pub(crate) struct Args {
    /// Names or patterns such as 'prod-*', with commas between. Quote it, so that your shell leaves it alone
    pattern: String,
    /// How many commands run at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
    #[arg(from_global)]
    config: Option<PathBuf>,
    /// The program to run and its arguments, after `--`
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let file = config_file(self.config.as_deref())?;
        let entries = from_file(&Config::load(&file)?, Some(&self.pattern))?;
        let width = entries.iter().map(|entry| entry.name.chars().count()).max().unwrap_or(0);
        let mut signals = Signals::catch()?;
        let stopped_by = Cell::new(None);
        let run_one = async |name: &str| {
            if stopped_by.get().is_some() {
                return None;
            }
            let outcome = self.run_on(name, &file, &format!("{name:width$} | ")).await;
            Some(outcome.unwrap_or_else(|error| {
                error.within(name).report();
                KREACH_FAILED
            }))
        };
        let runs = stream::iter(&entries).map(|entry| async { (entry.name.as_str(), run_one(&entry.name).await) });
        let mut finished = std::pin::pin!(runs.buffer_unordered(self.parallel.into()).collect::<Vec<_>>());
        let mut statuses = loop {
            tokio::select! {
                biased;
                // Each command that is running is given the signal too.
                received = signals.next() => stopped_by.set(Some(received.signal)),
                statuses = &mut finished => break statuses,
            }
        };
        statuses.sort_unstable();
        summarise(&statuses);
        let worst = statuses.iter().filter_map(|(_, status)| *status).max().unwrap_or(0);
        Ok(ExitCode::from(stopped_by.get().map_or(worst, |signal| signal.exit_status())))
    }

    async fn run_on(&self, cluster: &str, file: &Path, label: &str) -> Result<u8> {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.arg("--config").arg(file).args(["run", cluster, "--"]).args(&self.command);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut signals = Signals::catch()?;
        let mut child = Child::spawn(&mut command)?;
        let (stdout, stderr) = child.take_output().ok_or_else(|| Error::failed("the command has no output"))?;
        let exited = CancellationToken::new();
        let waited = async {
            let _on_exit = exited.drop_guard_ref();
            child.wait_for_status(&mut signals).await
        };
        let (status, data, rest) = tokio::join!(
            waited,
            label_lines(stdout, label, io::stdout(), &exited),
            label_lines(stderr, label, io::stderr(), &exited)
        );
        Ok(data.and(rest).and(status)?)
    }
}

/// Reads to the end even after a write has failed, so that the command is not cut short in the middle of its work.
async fn label_lines(
    from: impl AsyncRead + Unpin,
    label: &str,
    mut to: impl Write,
    exited: &CancellationToken,
) -> io::Result<()> {
    let mut from = BufReader::new(from);
    let mut written = Ok(());
    let mut is_open = true;
    while is_open {
        let mut line = label.as_bytes().to_vec();
        let mut part = (&mut from).take(LONGEST_LINE);
        let fell_silent = async {
            exited.cancelled().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        is_open = tokio::select! {
            biased;
            length = part.read_until(b'\n', &mut line) => length? > 0,
            () = fell_silent => false,
        };
        if line.len() > label.len() {
            line.extend((!line.ends_with(b"\n")).then_some(b'\n'));
            written = written.and_then(|()| to.write_all(&line));
        }
    }
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// A command with no status was never started.
fn summarise(statuses: &[(&str, Option<u8>)]) {
    for (cluster, status) in statuses {
        match status {
            Some(0) => {}
            Some(status) => output::warning(format!("{cluster} failed with status {status}")),
            None => output::warning(format!("{cluster} was not started")),
        }
    }
    let succeeded = statuses.iter().filter(|(_, status)| *status == Some(0)).count();
    output::note(format!("{succeeded} of {} succeeded", statuses.len()));
}
