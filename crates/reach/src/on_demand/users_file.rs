//! Changes the user's kubeconfig: under kubectl's lock, in one step, and after a backup.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kreach_input::{MAX_FILE_BYTES, Text};
use kreach_net::Failure;
use kreach_os::paths;
use kreach_values::input_failure;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::splice::{self, Changes};
use super::{POLL, backups, local};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Merged {
    Unchanged,
    Created,
    Changed { backup: PathBuf },
}

/// Makes the changes that `plan` gives for the file as it is now. A file that does not exist becomes `whole`.
pub(super) async fn change(
    file: &Path,
    whole: Option<Value>,
    plan: impl FnOnce(&Value) -> Changes,
) -> Result<Merged, Failure> {
    file.parent().into_iter().try_for_each(paths::create_private_folder).map_err(local)?;
    let _lock = KubectlLock::take(file).await?;
    // Nothing is waited for between reading and writing, since the clouds' tools and editors take no lock.
    if let Some(whole) = whole.filter(|_| file.symlink_metadata().is_err()) {
        let content = serde_saphyr::to_string(&whole).map_err(local)?;
        return paths::write_durably(file, content.as_bytes()).map(|()| Merged::Created).map_err(local);
    }
    // Replacing a link would cut the file off from the user's dotfiles.
    let real = fs_err::canonicalize(file).map_err(local)?;
    check_replaceable(&real)?;
    let (bytes, text, theirs) = read(&real)?;
    let Some(edited) = splice::apply(text.as_str(), &theirs, &plan(&theirs))? else { return Ok(Merged::Unchanged) };
    let edited = if bytes.windows(2).any(|pair| pair == b"\r\n") { edited.replace('\n', "\r\n") } else { edited };
    let backup = backups::save(&real, &bytes).map_err(local)?;
    paths::write_durably(&real, edited.as_bytes()).map_err(local)?;
    Ok(Merged::Changed { backup })
}

fn check_replaceable(file: &Path) -> Result<(), Failure> {
    let found = fs_err::metadata(file).map_err(local)?;
    let why = if !found.is_file() || found.permissions().readonly() {
        "is not a writable file"
    } else if !kreach_os::files::owner(file).map_err(local)?.is_current() {
        "belongs to another user, who could not read the new one"
    } else {
        return Ok(());
    };
    Err(local(format!("{} {why}", file.display()))
        .with_hint("leave out --merge, save the output, and add that file to KUBECONFIG"))
}

/// Its bytes, text and data, from one reading.
pub(super) fn read(file: &Path) -> Result<(Vec<u8>, Text, Value), Failure> {
    let mut bytes = Vec::new();
    fs_err::File::open(file)
        .and_then(|it| it.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(local)?;
    let text = Text::from_bytes(&file.display().to_string(), &bytes).map_err(input_failure)?.secret();
    let document = text.go_yaml::<Value>().map_err(input_failure)?.unwrap_or_else(|| json!({}));
    let has_lists = splice::LISTS.iter().all(|list| document[list].is_array() || document[list].is_null());
    if !document.is_object() || !has_lists || document.get("kind").is_some_and(|kind| kind != "Config") {
        return Err(Failure::invalid(format!("{} is not a kubeconfig", file.display())).with_hint("check KUBECONFIG"));
    }
    Ok((bytes, text, document))
}

pub(super) fn named<'a>(document: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    document[list].as_array()?.iter().find(|item| item["name"] == name)
}

/// client-go's lock on a kubeconfig: a file beside it that only one writer can create.
struct KubectlLock(PathBuf);

impl KubectlLock {
    async fn take(file: &Path) -> Result<Self, Failure> {
        let path = file.with_added_extension("lock");
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match fs_err::File::create_new(&path) {
                Ok(_) => return Ok(Self(path)),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(local(error)),
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                Err(_) => {
                    return Err(local(format!("another program is writing {}", file.display()))
                        .with_hint(format!("if none is, remove {}", path.display())));
                }
            }
        }
    }
}

impl Drop for KubectlLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
