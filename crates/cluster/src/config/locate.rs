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
    if !path.exists() {
        return Err(
            InputError::new(format!("{} is a link that leads nowhere", path.display())).with_hint("mend or remove it")
        );
    }
    // A link and the file that it leads to may have different owners.
    for file in [Ok(path.clone()), fs_err::canonicalize(&path)] {
        let owner = file.and_then(|file| files::owner(&file)).map_err(|error| InputError::new(error.to_string()))?;
        if !owner.is_trusted() {
            return Err(InputError::new(format!("{} belongs to another user ({owner})", path.display()))
                .with_hint("it can name programs to run; if you trust it, give it with --config"));
        }
    }
    Ok(Some(path))
}
