//! Process IDs.

#[cfg(unix)]
pub use nix::unistd::Pid;

#[cfg(windows)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(i32);

#[cfg(windows)]
impl Pid {
    fn from_raw(number: i32) -> Self {
        Self(number)
    }

    fn as_raw(self) -> i32 {
        self.0
    }
}

#[cfg(windows)]
impl std::fmt::Display for Pid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        number(*self).fmt(f)
    }
}

pub fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

pub fn number(pid: Pid) -> u32 {
    pid.as_raw().cast_unsigned()
}

pub fn current() -> Pid {
    pid(std::process::id())
}
