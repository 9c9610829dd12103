//! The system's usual folders, and files and folders that only their owner can open.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use nix::unistd::{AccessFlags, access};

use crate::environment;

/// Leaves room for a socket's name in `sun_path`, which is 104 bytes on macOS.
const LONGEST_TEMPORARY: usize = 70;

/// The folder of OpenSSH's system-wide files.
/// Where tools such as gcloud keep their settings.
pub fn vendors_settings() -> PathBuf {
    crate::environment::home().join(".config")
}

pub fn system_ssh_folder() -> PathBuf {
    "/etc/ssh".into()
}

/// The folder for what kreach remembers between runs.
pub fn state_folder() -> PathBuf {
    let base = etcetera::choose_base_strategy().ok().and_then(|folders| folders.state_dir());
    base.unwrap_or_else(|| environment::home().join(".local/state")).join("kreach")
}

pub(crate) fn temporary() -> PathBuf {
    let usable = |path: &PathBuf| {
        path.as_os_str().len() <= LONGEST_TEMPORARY
            && !path.to_string_lossy().contains(':')
            && access(path, AccessFlags::W_OK).is_ok()
    };
    let mut candidates = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(environment::absolute_variable);
    candidates.find(usable).unwrap_or_else(|| "/tmp".into())
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)
}

pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// The folder takes its name, which sweeps look for, only once it is locked.
pub(crate) fn create_locked(folder: &Path) -> io::Result<File> {
    let private = std::fs::Permissions::from_mode(0o700);
    let parent = folder.parent().unwrap_or(folder);
    let new = tempfile::Builder::new().prefix("kreach-new-").permissions(private).tempdir_in(parent)?;
    let lock = File::open(new.path())?;
    lock.lock()?;
    fs_err::rename(new.path(), folder)?;
    Ok(lock)
}

pub(crate) fn is_unlocked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok())
}
