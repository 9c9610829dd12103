//! Puts an on-demand context into the user's kubeconfig: under kubectl's lock, in one step, and after a backup.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kreach_input::Text;
use kreach_net::Failure;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::splice::{self, Item};
use super::{POLL, Proposal, local};
use crate::paths;
use crate::reference::input_failure;
use crate::source::{ON_DEMAND_EXTENSION, users_kubeconfigs};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Merge<'a> {
    proposal: &'a Proposal,
    pub file: PathBuf,
    /// The new name of a context of the user's own that has the cluster's name.
    pub displaced: Option<String>,
}

pub enum Merged {
    Unchanged,
    Created,
    Changed { backup: PathBuf },
}

impl<'a> Merge<'a> {
    /// Chooses the file as kubectl does: the one that has this context, else the first that exists.
    pub fn plan(proposal: &'a Proposal) -> Result<Self, Failure> {
        let files = users_kubeconfigs();
        let mut existing = Vec::new();
        for file in files.iter().filter(|file| file.is_file()) {
            existing.push((file, read(file)?.2));
        }
        let has_it = existing.iter().find(|(_, document)| named(document, "contexts", proposal.cluster()).is_some());
        let (file, document) = match has_it.or(existing.first()) {
            Some((file, document)) => (Some(*file), document.clone()),
            None => (files.last(), json!({})),
        };
        let file = file.ok_or_else(|| Failure::invalid("KUBECONFIG names no file").with_hint("unset it"))?.clone();
        Ok(Self { proposal, file, displaced: items(&document, proposal.document()).1 })
    }

    pub async fn apply(&self) -> Result<Merged, Failure> {
        self.file.parent().into_iter().try_for_each(paths::create_private_folder).map_err(local)?;
        let _lock = KubectlLock::take(&self.file).await?;
        if self.file.symlink_metadata().is_err() {
            let content = serde_saphyr::to_string(self.proposal.document()).map_err(local)?;
            self.proposal.store().await?;
            return paths::write_durably(&self.file, content.as_bytes()).map(|()| Merged::Created).map_err(local);
        }
        // Replacing a link would cut the file off from the user's dotfiles.
        let real = fs_err::canonicalize(&self.file).map_err(local)?;
        if !fs_err::metadata(&real).is_ok_and(|found| found.is_file() && !found.permissions().readonly()) {
            return Err(local(format!("{} is not a writable file", real.display()))
                .with_hint("leave out --merge, save the output, and add that file to KUBECONFIG"));
        }
        let (bytes, text, document) = read(&real)?;
        let edited = splice::put(text.as_str(), &document, &items(&document, self.proposal.document()).0)?;
        self.proposal.store().await?;
        let Some(edited) = edited else { return Ok(Merged::Unchanged) };
        let edited = if bytes.windows(2).any(|pair| pair == b"\r\n") { edited.replace('\n', "\r\n") } else { edited };

        // Not beside the file, where it could be committed or be picked up by a glob in KUBECONFIG.
        let folder = paths::state_folder().join("backups");
        let backup = folder.join(format!("kubeconfig-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ")));
        paths::create_private_folder(&folder).and_then(|()| paths::write_durably(&backup, &bytes)).map_err(local)?;
        paths::write_durably(&real, edited.as_bytes()).map_err(local)?;
        Ok(Merged::Changed { backup })
    }
}

fn read(file: &Path) -> Result<(Vec<u8>, Text, Value), Failure> {
    let text = Text::read(file).map_err(input_failure)?.secret();
    let document = text.yaml::<Value>().map_err(input_failure)?.unwrap_or_else(|| json!({}));
    let has_lists = splice::LISTS.iter().all(|list| document[list].is_array() || document[list].is_null());
    if !document.is_object() || !has_lists || document.get("kind").is_some_and(|kind| kind != "Config") {
        return Err(Failure::invalid(format!("{} is not a kubeconfig", file.display())).with_hint("check KUBECONFIG"));
    }
    Ok((fs_err::read(file).map_err(local)?, text, document))
}

fn named<'a>(document: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    document[list].as_array()?.iter().find(|item| item["name"] == name)
}

/// What to put into `theirs`, and the new name of the context that has to make way, if one does.
fn items(theirs: &Value, ours: &Value) -> (Vec<Item>, Option<String>) {
    let [cluster, user, mut context] = splice::LISTS.map(|list| Item { list, value: ours[list][0].clone() });
    let name = context.value["name"].as_str().unwrap_or_default().to_owned();
    let (mut items, mut displaced) = (vec![cluster, user], None);
    if let Some(old) = named(theirs, "contexts", &name) {
        let new = &mut context.value["context"];
        if let Some(namespace) = old["context"].get("namespace") {
            new["namespace"] = namespace.clone();
        }
        let extension = &mut new["extensions"][0]["extension"];
        match named(&old["context"], "extensions", ON_DEMAND_EXTENSION).map(|mark| &mark["extension"]) {
            Some(mark) if mark["displaced"] == true => *extension = mark.clone(),
            Some(_) => {}
            None => {
                let mut names =
                    (1..).map(|n| if n == 1 { format!("{name}-direct") } else { format!("{name}-direct-{n}") });
                displaced = names.find(|name| named(theirs, "contexts", name).is_none());
                (extension["source"], extension["displaced"]) = (old["context"].clone(), true.into());
                let mut value = old.clone();
                value["name"] = displaced.clone().into();
                items.push(Item { list: "contexts", value });
            }
        }
    }
    items.push(context);
    (items, displaced)
}

/// client-go's lock on a kubeconfig: a file beside it that only one writer can create.
struct KubectlLock(PathBuf);

impl KubectlLock {
    async fn take(file: &Path) -> Result<Self, Failure> {
        let (path, deadline) = (file.with_added_extension("lock"), Instant::now() + LOCK_TIMEOUT);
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
