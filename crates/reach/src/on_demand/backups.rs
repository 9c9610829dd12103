//! Copies of a kubeconfig from before a merge. They hold its credentials, so they are private, few, and not kept long.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kreach_cluster::digest::digest;
use kreach_os::paths;

/// For each kubeconfig.
const MOST: usize = 3;
const LONGEST: Duration = Duration::from_hours(30 * 24);
const PREFIX: &str = "kubeconfig-";

/// Not beside the file, where a copy could be committed or be picked up by a glob in KUBECONFIG.
fn folder() -> PathBuf {
    paths::state_folder().join("backups")
}

pub(super) fn save(file: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let series = format!("{PREFIX}{}-", &digest(file.to_string_lossy().into())[..8]);
    let backup = folder().join(format!("{series}{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ")));
    let newest_first = list(&series).into_iter().rev();
    paths::create_private_folder(&folder())?;
    paths::write_durably(&backup, content)?;
    newest_first.skip(MOST - 1).for_each(remove);
    remove_old();
    Ok(backup)
}

pub(super) fn remove_old() {
    let age = |backup: &PathBuf| backup.metadata().ok()?.modified().ok()?.elapsed().ok();
    list(PREFIX).into_iter().filter(|backup| age(backup) > Some(LONGEST)).for_each(remove);
}

fn list(prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder()).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut backups: Vec<_> = named.map(|entry| entry.path()).collect();
    backups.sort();
    backups
}

fn remove(backup: PathBuf) {
    let _ = std::fs::remove_file(backup);
}
