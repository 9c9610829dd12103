//! What kind of file something is, and whose.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use super::user::UserId;

pub(crate) const NULL_DEVICE: &str = "/dev/null";

/// For a symbolic link, the owner of the link itself.
pub fn owner(path: &Path) -> io::Result<UserId> {
    Ok(UserId(fs_err::symlink_metadata(path)?.uid()))
}

pub fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_fifo())
}

/// Whether it is a device that may never end, such as /dev/zero. The null device is only an empty file.
pub fn is_endless_device(path: &Path) -> bool {
    let kind = path.metadata().map(|found| found.file_type());
    let is_device = kind.is_ok_and(|kind| kind.is_char_device() || kind.is_block_device());
    is_device && !path.canonicalize().is_ok_and(|real| real == Path::new(NULL_DEVICE))
}

pub fn make_executable(path: &Path) -> io::Result<()> {
    fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))
}

/// As far as this user may. It is root's edits that would otherwise take a file from its owner.
pub fn copy_owner(from: &Path, to: &std::fs::File) {
    let _ = from.metadata().and_then(|old| std::os::unix::fs::fchown(to, Some(old.uid()), Some(old.gid())));
}
