//! The local user and machine.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use nix::unistd::{User, geteuid, gethostname, getuid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UserId(pub(crate) u32);

impl UserId {
    /// Whether this process acts as that user.
    pub fn is_current(&self) -> bool {
        self.0 == geteuid().as_raw()
    }

    /// Root is trusted too, since it can already run anything as anyone.
    pub fn is_trusted(&self) -> bool {
        self.0 == 0 || self.is_current()
    }
}

impl fmt::Display for UserId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "uid {}", self.0)
    }
}

pub fn id() -> u32 {
    getuid().as_raw()
}

/// `None` for a user ID with no account, as in many containers.
pub fn name() -> Option<String> {
    Some(User::from_uid(getuid()).ok()??.name)
}

pub fn home_of(name: &str) -> Option<PathBuf> {
    Some(User::from_name(name).ok()??.dir)
}

pub fn shell() -> OsString {
    std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into())
}

/// The line that sets an environment variable in the user's shell.
pub fn assignment(name: &str, value: &str) -> Option<String> {
    Some(format!("export {name}={}", shlex::try_quote(value).ok()?))
}

pub fn host_name() -> Option<String> {
    Some(gethostname().ok()?.to_string_lossy().into_owned())
}
