//! A private temporary folder, with room for a socket's name. It is locked while its process lives, so that one which
//! `kill -9` left behind can be recognised and removed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::files;
use crate::paths::RUN_FOLDER_PREFIX;
use crate::system::folders;

pub struct LockedFolder {
    path: PathBuf,
    lock: Option<File>,
}

impl LockedFolder {
    pub fn create() -> io::Result<Self> {
        let parent = folders::temporary();
        sweep(&parent);
        let mut builder = tempfile::Builder::new();
        builder.prefix(RUN_FOLDER_PREFIX).rand_bytes(10).disable_cleanup(true);
        let (lock, path) = builder.make_in(&parent, folders::create_locked)?.into_parts();
        Ok(Self { path: path.to_path_buf(), lock: Some(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for LockedFolder {
    fn drop(&mut self) {
        // Windows cannot remove a file that is open.
        self.lock.take();
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

/// Removes the current user's folders in `parent` whose processes have ended.
pub fn sweep(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(RUN_FOLDER_PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && files::owner(&entry.path()).is_ok_and(|owner| owner.is_current());
        if is_ours && folders::is_unlocked(&entry.path()) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
