//! A tunnel's private folder. It is locked while its tunnel lives, so one that `kill -9` left can be told and swept.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kreach_os::paths;
use kreach_os::paths::RUN_FOLDER_PREFIX as PREFIX;

/// Leaves room for the socket's name in `sun_path`, which is 104 bytes on macOS.
const LONGEST_PARENT: usize = 70;

pub(super) struct RunFolder {
    path: PathBuf,
    _lock: File,
}

impl RunFolder {
    pub(super) fn create() -> io::Result<Self> {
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

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.path.join("socket")
    }

    pub(super) fn kubeconfig(&self, terraform: bool) -> PathBuf {
        self.path.join(if terraform { "terraform.kubeconfig" } else { "kubeconfig" })
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

pub(super) fn sweep(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw());
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
