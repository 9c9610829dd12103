//! Finds the nearest kreach.yaml.

use std::path::{Path, PathBuf};

use kreach_input::InputError;
use kreach_os::{files, paths};

pub const FILE_NAME: &str = "kreach.yaml";

/// Looks in `start` and the folders above it.
pub fn locate(start: &Path) -> Result<Option<PathBuf>, InputError> {
    first_that_exists(start.ancestors().map(|folder| folder.join(FILE_NAME)))
}

/// The same, and then in the user's own folder of settings.
pub fn locate_or_users(start: &Path) -> Result<Option<PathBuf>, InputError> {
    match locate(start)? {
        None => first_that_exists([users_folder().join(FILE_NAME)].into_iter()),
        found => Ok(found),
    }
}

/// The same on every system, so that one set of dotfiles serves all.
fn users_folder() -> PathBuf {
    paths::absolute_variable("XDG_CONFIG_HOME").unwrap_or_else(|| paths::home().join(".config")).join("kreach")
}

fn first_that_exists(mut files: impl Iterator<Item = PathBuf>) -> Result<Option<PathBuf>, InputError> {
    let found = files.find(|path| path.symlink_metadata().is_ok());
    found.map(|path| check_owner(&path).map(|()| path)).transpose()
}

/// The file can name programs to run, so one that another user put there is refused. Root's is accepted, since root can
/// run anything as anyone already.
pub(super) fn check_owner(path: &Path) -> Result<(), InputError> {
    if !path.exists() {
        return Err(
            InputError::new(format!("{} is a link that leads nowhere", path.display())).with_hint("mend or remove it")
        );
    }
    // A link and the file that it leads to may have different owners.
    for file in [Ok(path.to_owned()), fs_err::canonicalize(path)] {
        let owner = file.and_then(|file| files::owner(&file)).map_err(|error| InputError::new(error.to_string()))?;
        if !owner.is_trusted() {
            return Err(InputError::new(format!("{} belongs to another user ({owner})", path.display()))
                .with_hint("it can name programs to run; if you trust it, give it with --config"));
        }
    }
    Ok(())
}
