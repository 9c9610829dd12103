//! Where the user's files are, and where kreach keeps its own.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

/// Starts the name of every tunnel's folder.
pub const RUN_FOLDER_PREFIX: &str = "kreach-run-";

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

/// A path as the user wrote it: `~` is their home, and a relative one starts at `base`.
pub fn resolve(base: &Path, written: &str) -> PathBuf {
    match Path::new(written).strip_prefix("~") {
        Ok(rest) => home().join(rest),
        Err(_) => base.join(written),
    }
}

/// A program as the user wrote it: a bare name is looked up on PATH, anything else is a path.
pub fn program(base: &Path, written: &str) -> PathBuf {
    if written.contains('/') { resolve(base, written) } else { written.into() }
}

/// The executable file that a shell would run for this name or path.
pub fn find_program(command: &Path) -> Option<PathBuf> {
    which::which_in_global(command, std::env::var_os("PATH")).ok()?.next()
}

/// The folder of OpenSSH's system-wide files.
pub fn system_ssh_folder() -> PathBuf {
    "/etc/ssh".into()
}

/// The folder for what kreach remembers between runs.
pub fn state_folder() -> PathBuf {
    let base = etcetera::choose_base_strategy().ok().and_then(|folders| folders.state_dir());
    base.unwrap_or_else(|| home().join(".local/state")).join("kreach")
}

/// Whether this is a file in some tunnel's folder.
pub fn is_generated(path: &Path) -> bool {
    path.parent().and_then(Path::file_name).is_some_and(|name| name.to_string_lossy().starts_with(RUN_FOLDER_PREFIX))
}

pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| naming(folder, &error))
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    replace(path, content, |_| Ok(()))
}

/// The same, for a file that must be whole after a power cut.
pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    replace(path, content, std::fs::File::sync_all)
}

fn replace(path: &Path, content: &[u8], finish: fn(&std::fs::File) -> io::Result<()>) -> io::Result<()> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        finish(file.as_file())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| naming(path, &error))
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}
