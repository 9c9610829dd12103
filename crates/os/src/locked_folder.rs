//! A private temporary folder, with room for a socket's name. It is locked while its process lives, so that one which
//! `kill -9` left behind can be recognised and removed.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::paths::RUN_FOLDER_PREFIX as PREFIX;
use crate::{files, paths};

/// Leaves room for the socket's name in `sun_path`, which is 104 bytes on macOS.
const LONGEST_PARENT: usize = 70;

pub struct LockedFolder {
    path: PathBuf,
    _lock: File,
}

impl LockedFolder {
    pub fn create() -> io::Result<Self> {
        let usable = |path: &PathBuf| {
            path.as_os_str().len() <= LONGEST_PARENT
                && !path.to_string_lossy().contains(':')
                && nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).is_ok()
        };
        let candidates = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(paths::absolute_variable);
        let parent = candidates.into_iter().find(usable).unwrap_or_else(|| "/tmp".into());
        sweep(&parent);
        // It takes the name that sweeps look for only once it is locked.
        let private = std::fs::Permissions::from_mode(0o700);
        let new =
            tempfile::Builder::new().prefix("kreach-new-").rand_bytes(10).permissions(private).tempdir_in(&parent)?;
        let lock = File::open(new.path())?;
        lock.lock()?;
        let name = new.path().file_name().unwrap_or_default().to_string_lossy().replace("kreach-new-", PREFIX);
        let path = parent.join(name);
        fs_err::rename(new.path(), &path)?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for LockedFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

/// Removes the current user's folders in `parent` whose processes have ended.
pub fn sweep(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && files::owner(&found).is_current());
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
