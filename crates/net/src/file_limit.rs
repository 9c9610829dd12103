//! A limit for the files that a library reads whole by itself.

use std::path::Path;

use crate::Failure;

const MAX_BYTES: u64 = 4 << 20;

/// Fails for a file of over 4 MiB, and for a device such as /dev/zero. Any other fault is left to whoever reads it.
pub fn refuse_oversized(path: &Path) -> Result<(), Failure> {
    let Ok(metadata) = fs_err::metadata(path) else { return Ok(()) };
    if metadata.len() > MAX_BYTES || kreach_os::files::is_endless_device(path) {
        return Err(Failure::invalid(format!("{} is not a file of at most 4 MiB", path.display()))
            .with_hint("check that this is the right file"));
    }
    Ok(())
}
