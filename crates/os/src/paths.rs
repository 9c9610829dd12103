//! Where the user's files are, and where kreach keeps its own.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use crate::environment::{absolute_variable, find_program, home, program_name};
use crate::system::folders;
pub use crate::system::folders::{state_folder, system_ssh_folder, vendors_settings};

/// Starts the name of every tunnel's folder.
pub const RUN_FOLDER_PREFIX: &str = "kreach-run-";

/// A path as the user wrote it: `~` is their home, and a relative one starts at `base`.
pub fn resolve(base: &Path, written: &str) -> PathBuf {
    match Path::new(written).strip_prefix("~") {
        Ok(rest) => home().join(rest),
        Err(_) => base.join(written),
    }
}

/// A program as the user wrote it: a bare name is looked up on PATH, anything else is a path.
pub fn program(base: &Path, written: &str) -> PathBuf {
    if written.contains(std::path::is_separator) { resolve(base, written) } else { written.into() }
}

/// Whether this is a file in some tunnel's folder.
pub fn is_generated(path: &Path) -> bool {
    path.parent().and_then(Path::file_name).is_some_and(|name| name.to_string_lossy().starts_with(RUN_FOLDER_PREFIX))
}

/// Also creates the folders above it. One that exists is left as it is.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    if folder.as_os_str().is_empty() || folder.is_dir() {
        return Ok(());
    }
    folder.parent().into_iter().try_for_each(create_private_folder)?;
    // Another process may have been quicker.
    folders::create_private(folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(naming(folder, &error)) })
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
        let mut file = tempfile::Builder::new().make_in(folder, folders::create_private_file)?;
        file.write_all(content)?;
        finish(file.as_file())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| naming(path, &error))
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}
