//! The local user and machine.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use super::security;
use crate::{environment, pid};

const SYSTEM: &str = "S-1-5-18";
const ADMINISTRATORS: &str = "S-1-5-32-544";

/// A security identifier, such as `S-1-5-21-…-1001`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserId(pub(super) String);

impl UserId {
    /// Whether this process acts as that user, or creates its files under that name.
    pub fn is_current(&self) -> bool {
        let mut ours = [security::user_of, security::default_owner_of].into_iter();
        ours.any(|read| read(pid::current()).is_ok_and(|sid| sid == self.0))
    }

    /// Administrators are trusted too, since they can already run anything as anyone.
    pub fn is_trusted(&self) -> bool {
        [SYSTEM, ADMINISTRATORS].contains(&&*self.0) || self.is_current()
    }
}

impl fmt::Display for UserId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What OpenSSH for Windows takes every user's to be.
pub fn id() -> u32 {
    1
}

/// In small letters, as OpenSSH for Windows gives it.
pub fn name() -> Option<String> {
    std::env::var("USERNAME").ok().map(|name| name.to_lowercase())
}

pub fn home_of(other: &str) -> Option<PathBuf> {
    (name()? == other.to_lowercase()).then(environment::home)
}

/// `SHELL` if that names a program, as under Git Bash, and else PowerShell.
pub fn shell() -> OsString {
    let mut names = std::env::var_os("SHELL").into_iter().chain(["pwsh".into(), "powershell".into()]);
    names.find_map(|name| environment::find_program(Path::new(&name))).map_or_else(command_interpreter, Into::into)
}

pub(super) fn command_interpreter() -> OsString {
    std::env::var_os("ComSpec").unwrap_or_else(|| "cmd.exe".into())
}

/// The line that sets an environment variable in the user's shell.
pub fn assignment(name: &str, value: &str) -> Option<String> {
    if std::env::var_os("SHELL").is_some() {
        return Some(format!("export {name}={}", shlex::try_quote(value).ok()?));
    }
    // PowerShell takes the curly ones for quotes too. Each stands for itself when it is doubled.
    let double = |value: String, quote: &str| value.replace(quote, &quote.repeat(2));
    let quoted = ["'", "‘", "’", "‚", "‛"].into_iter().fold(value.to_owned(), double);
    Some(format!("$env:{name} = '{quoted}'"))
}

pub fn host_name() -> Option<String> {
    sysinfo::System::host_name()
}
