//! Saves a file that people also edit.

use std::io::{self, Write};
use std::path::Path;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A link stays a link, and the file keeps its owner, its mode, its byte order mark and its line ends.
pub(crate) fn rewrite(path: &Path, text: &str) -> io::Result<()> {
    if !path.exists() {
        let mut file = fs_err::File::create_new(path)?;
        return file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(path)));
    }
    let real = fs_err::canonicalize(path)?;
    let permissions = fs_err::metadata(&real)?.permissions();
    if permissions.readonly() {
        return Err(io::Error::other(format!("{} is read-only", path.display())));
    }
    let old = fs_err::read(&real)?;
    let mark = if old.starts_with(BYTE_ORDER_MARK.as_bytes()) { BYTE_ORDER_MARK } else { "" };
    let line_end = if old.contains(&b'\r') { "\r\n" } else { "\n" };
    let mut new = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
    write!(new, "{mark}{}", text.replace('\n', line_end))?;
    kreach_os::files::copy_owner(&real, new.as_file());
    new.as_file().set_permissions(permissions)?;
    new.persist(&real).map(drop).map_err(|error| error.error)
}
