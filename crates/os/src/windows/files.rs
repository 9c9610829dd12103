//! What kind of file something is, and whose.

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, READ_CONTROL};

use super::user::UserId;
use super::{PIPES, security};

/// For a symbolic link, the owner of the link itself.
pub fn owner(path: &Path) -> io::Result<UserId> {
    let even_a_folder_or_link = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;
    let file = File::options().access_mode(READ_CONTROL).custom_flags(even_a_folder_or_link).open(path);
    let owner = file.and_then(|file| security::owner_of_file(file.as_raw_handle()));
    let unread =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot tell who owns {}: {error}", path.display()));
    owner.map(UserId).map_err(unread)
}

pub fn is_pipe(path: &Path) -> bool {
    path.to_string_lossy().replace('/', r"\").starts_with(PIPES)
}

/// No such device has an ordinary path here.
pub fn is_endless_device(_: &Path) -> bool {
    false
}

/// A file's name decides that here.
pub fn make_executable(_: &Path) -> io::Result<()> {
    Ok(())
}

/// A new file takes its access from its folder here.
pub fn copy_owner(_: &Path, _: &File) {}
