//! Finds the files of Kubernetes manifests that an argument stands for.

use std::io;
use std::path::{Path, PathBuf};

use kreach_input::InputError;

const MAX_DEPTH: usize = 16;
/// They list other files, and need no `kind`.
const KUSTOMIZATIONS: [&str; 2] = ["kustomization.yaml", "kustomization.yml"];

/// The path itself, or for a folder its YAML and JSON files at any depth, in order. Hidden ones are passed over.
pub fn manifest_files(path: &Path) -> Result<Vec<PathBuf>, InputError> {
    let mut files = Vec::new();
    find_files(path, 0, &mut files).map_err(|error| InputError::new(error.to_string()))?;
    Ok(files)
}

fn find_files(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let is_manifest = || {
        path.extension()
            .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
    };
    if !path.is_dir() {
        files.extend((depth == 0 || is_manifest()).then(|| path.to_owned()));
        return Ok(());
    } else if depth > MAX_DEPTH {
        return Err(io::Error::other(format!(
            "{} is more than {MAX_DEPTH} folders deep; is a link a loop?",
            path.display()
        )));
    }
    let mut entries = fs_err::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.retain(|entry| KUSTOMIZATIONS.iter().all(|name| entry.file_name() != *name));
    entries.sort_by_key(fs_err::DirEntry::file_name);
    entries.iter().try_for_each(|entry| find_files(&entry.path(), depth + 1, files))
}
