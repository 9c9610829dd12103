//! What ssh_config can ask of the machine that it is read on.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use kreach_input::{MAX_FILE_BYTES, Text};
use kreach_net::Failure;
use kreach_os::{child, paths, user};
use kreach_route::context::Context;
use kreach_values::input_failure;
use tokio::process::Command;

/// A command may wait for the user to sign in.
const EXEC_TIMEOUT: Duration = Duration::from_mins(5);

/// The local user and machine, as tokens name them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub name: String,
    pub uid: u32,
    pub home: PathBuf,
    pub machine_name: String,
}

impl Account {
    pub(crate) fn current() -> Self {
        Self {
            name: user::name().or_else(|| std::env::var("USER").ok()).unwrap_or_default(),
            uid: user::id(),
            home: paths::home(),
            machine_name: user::host_name().unwrap_or_default(),
        }
    }

    /// Expands `~` and `~name` at the start of a path.
    pub(crate) fn expand_tilde(&self, path: &str) -> PathBuf {
        let Some(after_tilde) = path.strip_prefix('~') else { return path.into() };
        let (name, rest) = after_tilde.split_once('/').unwrap_or((after_tilde, ""));
        let home = match name {
            "" => Some(self.home.clone()),
            _ => user::home_of(name),
        };
        home.map_or_else(|| path.into(), |home| home.join(rest.trim_start_matches('/')))
    }
}

/// Everything with an effect or a cost, so that fuzzed text runs no command and reads no file.
#[async_trait]
pub(crate) trait Machine: Sync {
    /// `None` if there is no such file.
    fn read(&self, path: &Path) -> Result<Option<Text>, Failure>;

    fn files_matching(&self, pattern: &Path) -> Vec<PathBuf>;

    /// Runs a command of `Match exec`.
    async fn succeeds(&self, command: &str) -> io::Result<bool>;

    async fn resolves(&self, host: &str) -> bool;

    /// Such as `OpenSSH_10.0p2`. `None` if ssh is not installed.
    async fn ssh_version(&self) -> Option<String>;
}

pub(crate) struct ThisMachine<'a>(pub &'a Context);

#[async_trait]
impl Machine for ThisMachine<'_> {
    fn read(&self, path: &Path) -> Result<Option<Text>, Failure> {
        if !path.is_file() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        let read =
            fs_err::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Failure::invalid(error.to_string()))?;
        // OpenSSH reads bytes, so a comment may be in any encoding.
        let (decoded, ..) = encoding_rs::UTF_8.decode(&bytes);
        let content = if bytes.len() > MAX_FILE_BYTES { &bytes } else { decoded.as_bytes() };
        Text::from_bytes(&path.display().to_string(), content).map(Some).map_err(input_failure)
    }

    fn files_matching(&self, pattern: &Path) -> Vec<PathBuf> {
        // OpenSSH reads `**` as `*`. The library would walk every folder below.
        let mut letters: Vec<_> = pattern.to_string_lossy().chars().collect();
        letters.dedup_by(|next, before| (*before, *next) == ('*', '*'));
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        glob::glob_with(&String::from_iter(letters), options).into_iter().flatten().flatten().collect()
    }

    async fn succeeds(&self, command: &str) -> io::Result<bool> {
        self.0.turn_to_ask().await.hide_progress();
        let mut shell = child::in_shell(command);
        shell.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
        let status = tokio::time::timeout(EXEC_TIMEOUT, shell.status()).await??;
        status.code().map(|code| code == 0).ok_or_else(|| io::Error::other(status.to_string()))
    }

    async fn resolves(&self, host: &str) -> bool {
        tokio::net::lookup_host((host, 22)).await.is_ok_and(|mut addresses| addresses.next().is_some())
    }

    async fn ssh_version(&self) -> Option<String> {
        let output = Command::new("ssh").arg("-V").stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
        String::from_utf8_lossy(&output.stderr).split([',', ' ']).next().map(str::to_owned)
    }
}
