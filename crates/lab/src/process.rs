//! Starts programs, waits for them with a deadline, and ends them when their owner is dropped.

use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::Wire;

/// Generous, because it only ends a test that has hung: speed is the benchmark's business.
const PATIENCE: Duration = Duration::from_secs(240);

/// A command that has not started yet.
#[must_use]
pub struct Program {
    command: Command,
    wire: Option<Arc<Wire>>,
    logs: PathBuf,
    input: Option<Vec<u8>>,
}

impl Program {
    pub(crate) fn new(command: Command, wire: Option<Arc<Wire>>, logs: &Path) -> Self {
        Self { command, wire, logs: logs.to_owned(), input: None }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.with(|command| command.args(args))
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.env(name, value))
    }

    pub fn current_dir(self, folder: impl AsRef<Path>) -> Self {
        self.with(|command| command.current_dir(folder))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    /// What [`Program::run`] gives as standard input.
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// Starts it in its own process group, with its output going to files and its input left open.
    pub fn start(mut self) -> Result<Process> {
        let stdout = NamedTempFile::new_in(&self.logs)?;
        let stderr = NamedTempFile::new_in(&self.logs)?;
        self.command.stdin(Stdio::piped()).stdout(stdout.reopen()?).stderr(stderr.reopen()?).process_group(0);
        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        Ok(Process { child: self.spawn()?, line, stdout, stderr })
    }

    /// Starts it with whatever input, output and process group were set through [`Program::with`].
    pub fn spawn(mut self) -> Result<Child> {
        let command = &mut self.command;
        let mut spawn = || command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()));
        match &self.wire {
            Some(wire) => wire.enter(spawn),
            None => spawn(),
        }
    }

    pub fn run(mut self) -> Result<Outcome> {
        let input = self.input.take().unwrap_or_default();
        let mut process = self.start()?;
        let mut stdin = process.stdin()?;
        std::thread::spawn(move || stdin.write_all(&input));
        process.wait()
    }

    /// Runs it, requires success, and returns its standard output.
    pub fn ok(self) -> Result<String> {
        Ok(self.run()?.exited(0)?.stdout)
    }
}

/// A running program. Dropping it kills its process group.
pub struct Process {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// A figure from /proc/PID/status in KiB, such as `VmRSS` or `VmHWM`.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let status = fs_err::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no figure")?.parse()?)
    }

    pub fn stdin(&mut self) -> Result<ChildStdin> {
        self.child.stdin.take().context("standard input was already taken")
    }

    /// What it has printed so far, and its status if it has ended.
    pub fn outcome(&mut self) -> Result<Outcome> {
        let status = self.child.try_wait()?.and_then(|status| status.code().or(status.signal().map(|signal| -signal)));
        let read = |file: &NamedTempFile| anyhow::Ok(String::from_utf8_lossy(&fs_err::read(file.path())?).into_owned());
        Ok(Outcome { line: self.line.clone(), status, stdout: read(&self.stdout)?, stderr: read(&self.stderr)? })
    }

    pub fn wait(&mut self) -> Result<Outcome> {
        let waited = wait_for("the program to end", || Ok(self.child.try_wait()?));
        let outcome = self.outcome()?;
        waited.with_context(|| outcome.to_string())?;
        Ok(outcome)
    }

    /// Waits until `check` gives a value, failing early if the program ends first.
    pub fn wait_until<T>(&mut self, what: &str, mut check: impl FnMut(&Outcome) -> Option<T>) -> Result<T> {
        let waited = wait_for(what, || {
            let outcome = self.outcome()?;
            let found = check(&outcome);
            ensure!(found.is_some() || outcome.status.is_none(), "it ended before {what}");
            Ok(found)
        });
        waited.with_context(|| self.outcome().map(|outcome| outcome.to_string()).unwrap_or_default())
    }

    /// Waits until it prints `text`, on either stream.
    pub fn wait_for_output(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("the output {text:?}"), |outcome| outcome.contains(text).then_some(()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(self.pid(), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    line: String,
    /// The exit code, or the signal as a negative number; `None` while it runs.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn exited(self, status: i32) -> Result<Self> {
        ensure!(self.status == Some(status), "expected exit status {status} from {self}");
        Ok(self)
    }

    pub fn failed(self) -> Result<Self> {
        ensure!(self.status != Some(0), "expected a failure from {self}");
        Ok(self)
    }

    /// Requires `text` on either stream.
    pub fn says(self, text: &str) -> Result<Self> {
        ensure!(self.contains(text), "expected {text:?} from {self}");
        Ok(self)
    }

    pub fn never_says(self, text: &str) -> Result<Self> {
        ensure!(!self.contains(text), "did not expect {text:?} from {self}");
        Ok(self)
    }

    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tail = |text: &'_ str| text[text.ceil_char_boundary(text.len().saturating_sub(4000))..].to_owned();
        let Self { line, status, stdout, stderr } = self;
        write!(f, "`{line}` (status {status:?})\n--- stdout\n{}\n--- stderr\n{}", tail(stdout), tail(stderr))
    }
}

/// Polls until `check` gives a value.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = check()? {
            return Ok(found);
        }
        if started.elapsed() > PATIENCE {
            bail!("gave up waiting for {what}");
        }
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

pub fn is_running(pid: Pid) -> bool {
    state_and_parent(pid).is_some_and(|(state, _)| state != 'Z')
}

/// A port below the ephemeral range, so that no outgoing connection takes it before the server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = (std::process::id() % 100) as u16 * 100;
    loop {
        let port = 20_000 + (start + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A process's children, and theirs.
pub fn descendants(pid: Pid) -> Vec<Pid> {
    let all = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = all.filter_map(|entry| Some(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)));
    let parents: Vec<_> = all.filter_map(|child| Some((child, state_and_parent(child)?.1))).collect();
    let mut family = vec![pid];
    while let Some((child, _)) =
        parents.iter().find(|(child, parent)| family.contains(parent) && !family.contains(child))
    {
        family.push(*child);
    }
    family.split_off(1)
}

fn state_and_parent(pid: Pid) -> Option<(char, Pid)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, Pid::from_raw(fields.next()?.parse().ok()?)))
}
