//! The system's usual folders, and files and folders that only their owner can open.

use std::fs::File;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{io, ptr};

use windows_sys::Win32::Foundation::GENERIC_WRITE;
use windows_sys::Win32::Storage::FileSystem::{
    CREATE_NEW, CreateDirectoryW, CreateFileW, FILE_ATTRIBUTE_NORMAL, FILE_SHARE_DELETE, FILE_SHARE_READ,
    FILE_SHARE_WRITE,
};

use super::security::with_private_access;
use super::{checked, owned, wide};
use crate::environment;

/// A folder is locked while this file in it is open.
const LOCK: &str = "lock";

/// The folder of OpenSSH's system-wide files.
/// Where tools such as gcloud keep their settings.
pub fn vendors_settings() -> PathBuf {
    crate::environment::absolute_variable("APPDATA")
        .unwrap_or_else(|| crate::environment::home().join("AppData/Roaming"))
}

pub fn system_ssh_folder() -> PathBuf {
    environment::absolute_variable("ProgramData").unwrap_or_else(|| r"C:\ProgramData".into()).join("ssh")
}

/// The folder for what kreach remembers between runs.
pub fn state_folder() -> PathBuf {
    let base = ["XDG_STATE_HOME", "LOCALAPPDATA"].into_iter().find_map(environment::absolute_variable);
    base.unwrap_or_else(|| environment::home().join(r"AppData\Local")).join("kreach")
}

pub(crate) fn temporary() -> PathBuf {
    std::env::temp_dir()
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    let name = wide(folder);
    // SAFETY: `name` ends with a zero, and the attributes outlive the call.
    with_private_access(|access| checked(unsafe { CreateDirectoryW(name.as_ptr(), access) }))
}

pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    let name = wide(path);
    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    let kind = FILE_ATTRIBUTE_NORMAL;
    // SAFETY: `name` ends with a zero, the attributes outlive the call, and the handle is new.
    let created = with_private_access(|access| unsafe {
        owned(CreateFileW(name.as_ptr(), GENERIC_WRITE, sharing, access, CREATE_NEW, kind, ptr::null_mut()))
    });
    created.map(File::from)
}

pub(crate) fn create_locked(folder: &Path) -> io::Result<File> {
    create_private(folder)?;
    File::options().write(true).create_new(true).share_mode(0).open(folder.join(LOCK))
}

/// A folder that has no lock yet is still being made.
pub(crate) fn is_unlocked(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok()
}
