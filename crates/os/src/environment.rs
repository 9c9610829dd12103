//! The paths that the environment names: the user's home, and the programs on PATH.

use std::path::{Path, PathBuf};

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The executable file that a shell would run for this name or path.
pub fn find_program(command: &Path) -> Option<PathBuf> {
    which::which_in_global(command, std::env::var_os("PATH")).ok()?.next()
}

/// The name by which a shell would run this file: `kubectl` for `/bin/kubectl`, and on Windows for `kubectl.exe`.
pub fn program_name(program: &Path) -> String {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    if cfg!(windows) { name.to_lowercase().trim_end_matches(".exe").to_owned() } else { name.into_owned() }
}
