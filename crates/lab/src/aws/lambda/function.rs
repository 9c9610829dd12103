//! One function: its settings, its pool of environments, the faults waiting for it, and what it has been through.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use tokio::sync::Notify;

use super::environment::Environment;
use crate::lock;

/// AWS documents no figure. This one is a user's measurement: <https://github.com/H4ad/serverless-adapter/issues/166>.
const HELD_BACK_BYTES: usize = 15_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Active,
    /// Being created.
    Pending,
    /// Long unused. An invocation fails, and makes it Pending.
    Inactive,
}

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub state: State,
    pub timeout: Duration,
    /// Invocations past this many at once are throttled.
    pub concurrency: usize,
    /// A status and an error code to refuse every invocation with, for as long as it is set.
    pub outage: Option<(u16, &'static str)>,
    /// Streamed output is held back until there is this much, or the function has finished.
    pub held_back_bytes: usize,
}

/// What goes wrong with one invocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// This status and error code, before the function runs.
    Refuse(u16, &'static str),
    /// The function runs to its end, and the caller gets a 500.
    LoseReply,
    /// The caller's reply ends after this many bytes of output, as if it were whole.
    Truncate(usize),
    /// The function's process dies once it has written this many bytes.
    Crash(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// Invocations that ran.
    pub invocations: usize,
    pub refused: usize,
    pub running: usize,
    pub most_at_once: usize,
    pub billed: Duration,
    /// The largest resident set of any of its processes.
    pub peak_memory_bytes: u64,
}

pub struct Function {
    code: TempDir,
    pub(super) variables: Vec<(OsString, OsString)>,
    settings: Mutex<Settings>,
    faults: Mutex<Vec<(String, Fault)>>,
    usage: Mutex<Usage>,
    /// The start of every payload, refused ones too.
    payloads: Mutex<Vec<String>>,
    idle: Mutex<Vec<Environment>>,
    pub(super) killed: Notify,
}

impl Function {
    pub(super) fn new(code: TempDir, variables: Vec<(OsString, OsString)>) -> Self {
        let timeout = Duration::from_secs(900);
        let settings = Settings {
            state: State::Active,
            timeout,
            concurrency: 1000,
            outage: None,
            held_back_bytes: HELD_BACK_BYTES,
        };
        Self {
            code,
            variables,
            settings: Mutex::new(settings),
            faults: Mutex::default(),
            usage: Mutex::default(),
            payloads: Mutex::default(),
            idle: Mutex::default(),
            killed: Notify::new(),
        }
    }

    pub fn settings(&self) -> Settings {
        *lock(&self.settings)
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut lock(&self.settings));
    }

    /// Ends the invocations under way, as if their processes had died.
    pub fn kill_running(&self) {
        self.killed.notify_waiters();
    }

    /// Gives later invocations this timeout, and ends those that started with a longer one.
    pub fn cut_short_at(&self, timeout: Duration) {
        self.configure(|settings| settings.timeout = timeout);
        self.kill_running();
    }

    /// Sets a fault for the next invocation whose payload contains `text`.
    pub fn fail_next(&self, text: &str, fault: Fault) {
        lock(&self.faults).push((text.to_owned(), fault));
    }

    /// How many faults have not struck yet.
    pub fn faults_waiting(&self) -> usize {
        lock(&self.faults).len()
    }

    pub fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    /// Everything that its processes have printed, as CloudWatch would hold it.
    pub fn log(&self) -> String {
        fs_err::read_to_string(self.code.path().join("log")).unwrap_or_default()
    }

    /// How many invocations had `text` in the first 8 KiB of their payload.
    pub fn count(&self, text: &str) -> usize {
        lock(&self.payloads).iter().filter(|payload| payload.contains(text)).count()
    }

    /// Notes a payload, and gives the fault that was waiting for it.
    pub(super) fn receive(&self, payload: &[u8]) -> Option<Fault> {
        let payload = String::from_utf8_lossy(&payload[..payload.len().min(8 << 10)]);
        lock(&self.payloads).push(payload.to_string());
        let mut faults = lock(&self.faults);
        let index = faults.iter().position(|(text, _)| payload.contains(text))?;
        Some(faults.remove(index).1)
    }

    pub(super) fn record(&self, change: impl FnOnce(&mut Usage)) {
        change(&mut lock(&self.usage));
    }

    /// Takes a share of the concurrency limit, if there is one left.
    pub(super) fn admit(self: &Arc<Self>) -> Option<Slot> {
        let limit = self.settings().concurrency;
        let mut usage = lock(&self.usage);
        (usage.running < limit).then(|| {
            usage.invocations += 1;
            usage.running += 1;
            usage.most_at_once = usage.most_at_once.max(usage.running);
            Slot(self.clone(), std::time::Instant::now())
        })
    }

    pub(super) async fn environment(&self) -> Result<Environment> {
        let warm = lock(&self.idle).pop();
        match warm {
            Some(environment) => Ok(environment),
            None => Environment::start(self.code.path(), &self.variables).await,
        }
    }

    pub(super) fn keep(&self, environment: Environment) {
        lock(&self.idle).push(environment);
    }
}

/// A running invocation's place under the concurrency limit.
pub(super) struct Slot(Arc<Function>, std::time::Instant);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.record(|usage| {
            usage.running -= 1;
            usage.billed += self.1.elapsed();
        });
    }
}
