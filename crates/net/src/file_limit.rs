//! A limit for the files that a library reads whole by itself.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::Failure;

const MAX_BYTES: u64 = 4 << 20;

/// Fails for a file of over 4 MiB, and for a device such as /dev/zero. Any other fault is left to whoever reads it.
pub fn refuse_oversized(path: &Path) -> Result<(), Failure> {
    let Ok(metadata) = fs_err::metadata(path) else { return Ok(()) };
    let is_device = metadata.file_type().is_char_device() || metadata.file_type().is_block_device();
    let is_empty_device = || fs_err::canonicalize(path).is_ok_and(|real| real == Path::new("/dev/null"));
    if metadata.len() > MAX_BYTES || (is_device && !is_empty_device()) {
        return Err(Failure::invalid(format!("{} is not a file of at most 4 MiB", path.display()))
            .with_hint("check that this is the right file"));
    }
    Ok(())
}
