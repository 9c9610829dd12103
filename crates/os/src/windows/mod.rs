//! Windows.

#![expect(unsafe_code, reason = "the standard library offers none of these calls")]

pub mod child;
pub mod files;
pub(crate) mod folders;
pub mod ipc;
mod job;
pub(crate) mod process;
mod security;
pub mod signal;
pub(crate) mod socket;
pub mod terminal;
pub mod user;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

pub(crate) use job::group_of;
pub(crate) use signal::has_suspended;
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::core::BOOL;

const PIPES: &str = r"\\.\pipe\";

/// Windows has no limit on open files to run into.
pub(crate) fn with_spare_files<T>(read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    read()
}

/// Names are the same in any case, so they are given in capitals, unless the case matters to Terraform.
pub(crate) fn split_variable(entry: &OsStr) -> Option<(OsString, OsString)> {
    let (name, value) = entry.to_str()?.split_once('=').filter(|(name, _)| !name.is_empty())?;
    let name = if name.starts_with("TF_") { name.to_owned() } else { name.to_uppercase() };
    Some((name.into(), value.into()))
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

fn checked(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
///
/// `handle` must have just been opened, or be one of the two values that stand for a failure to open it.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}
