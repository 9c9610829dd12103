//! Where the process table comes from.

#[cfg(target_os = "macos")]
pub use super::libproc::{holds_socket, ids};
#[cfg(target_os = "linux")]
pub use super::procfs::*;
pub use super::spare_files::reserve_files;
