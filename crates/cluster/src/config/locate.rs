//! Finds the nearest kreach.yaml.

use std::path::{Path, PathBuf};

use kreach_input::InputError;
use kreach_os::files;

pub const FILE_NAME: &str = "kreach.yaml";

/// Looks in `start` and the folders above it. The file can name programs to run, so one that another user put there is
/// refused. Root's is accepted, since root can run anything as anyone already.
pub fn locate(start: &Path) -> Result<Option<PathBuf>, InputError> {
    let Some(path) =
        start.ancestors().map(|folder| folder.join(FILE_NAME)).find(|path| path.symlink_metadata().is_ok())
    else {
        return Ok(None);
    };
    for metadata in [fs_err::symlink_metadata(&path), fs_err::metadata(&path)] {
        let owner = files::owner(&metadata.map_err(|error| InputError::new(error.to_string()))?);
        if !owner.is_trusted() {
            return Err(InputError::new(format!("{} belongs to another user ({owner})", path.display()))
                .with_hint("it can name programs to run; if you trust it, give it with --config"));
        }
    }
    Ok(Some(path))
}
