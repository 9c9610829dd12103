//! Finds and reads a kubeconfig's files as kubectl does.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use kreach_net::Failure;
use kreach_os::files::is_pipe;
use kreach_os::{lock, paths};
use kreach_values::read_file;
use secrecy::SecretString;

/// Holds the user's own KUBECONFIG while a child has kreach's, so that kreach inside kreach still finds theirs.
pub const OUTER_KUBECONFIG: &str = "KREACH_OUTER_KUBECONFIG";

/// A pipe, as in `KUBECONFIG=<(…)`, gives its text only once. The lock is held while one is read.
static DRAINED_PIPES: Mutex<BTreeMap<PathBuf, SecretString>> = Mutex::new(BTreeMap::new());

/// The files that the user's kubectl would read, whether or not they exist.
pub fn users_kubeconfigs() -> Vec<PathBuf> {
    let own = std::env::var_os("KUBECONFIG").filter(|list| !paths::is_generated(list.as_ref()));
    let list = own.or_else(|| std::env::var_os(OUTER_KUBECONFIG)).filter(|list| !list.is_empty());
    let list = list.unwrap_or_else(|| paths::home().join(".kube/config").into());
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// As for kubectl, entries of KUBECONFIG that do not exist are skipped.
pub(super) fn users_files() -> Result<Vec<PathBuf>, Failure> {
    let (files, missing): (Vec<_>, Vec<_>) =
        users_kubeconfigs().into_iter().partition(|path| path.is_file() || is_pipe(path));
    if files.is_empty() {
        let list = std::env::join_paths(missing).unwrap_or_default();
        return Err(Failure::missing(format!("there is no kubeconfig at {}", list.display()))
            .with_hint("set KUBECONFIG, or give `kubeconfig: {path: FILE}` in kreach.yaml"));
    }
    Ok(files)
}

pub(super) fn read(path: &Path) -> Result<SecretString, Failure> {
    if !is_pipe(path) {
        return read_file(path);
    }
    let mut drained = lock(&DRAINED_PIPES);
    match drained.get(path) {
        Some(text) => Ok(text.clone()),
        None => Ok(drained.entry(path.to_owned()).or_insert(read_file(path)?).clone()),
    }
}

/// Reads a pipe on another thread, so that Ctrl-C still works while its writer takes its time.
pub(super) async fn drain_if_pipe(path: &Path) -> Result<(), Failure> {
    if is_at_hand(path) {
        return Ok(());
    }
    let path = path.to_owned();
    let reading = tokio::task::spawn_blocking(move || read(&path));
    reading.await.map_err(|error| Failure::invalid(error.to_string()))?.map(drop)
}

/// Whether reading it neither waits for a writer nor takes input that is meant for someone else.
pub(super) fn is_at_hand(path: &Path) -> bool {
    !is_pipe(path) || DRAINED_PIPES.try_lock().is_ok_and(|drained| drained.contains_key(path))
}

/// A path in a kubeconfig that lies in `folder`. In a relative one, Go lets `..` cancel the name before it, even if
/// that is a link: with a linked ~/.kube, `../ca.crt` is in the home folder.
pub(super) fn resolve(folder: &Path, written: &str) -> PathBuf {
    if Path::new(written).is_absolute() { written.into() } else { clean(&folder.join(written)) }
}

/// Go's `filepath.Clean`.
pub(super) fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match (component, cleaned.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => _ = cleaned.pop(),
            _ => cleaned.push(component),
        }
    }
    cleaned
}

/// Go's `exec.LookPath`: a bare name is looked up on this process's PATH, not on one that a plugin is given.
pub(super) fn find_program(command: &Path) -> Option<PathBuf> {
    if command.to_string_lossy().contains(std::path::is_separator) {
        return paths::find_program(&std::path::absolute(command).ok()?).map(|_| command.to_owned());
    }
    paths::find_program(command).map(|path| clean(&path)).filter(|path| path.is_absolute())
}
