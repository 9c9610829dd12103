//! Puts an on-demand context into the user's kubeconfig: under kubectl's lock, in one step, and after a backup.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kreach_cluster::source::{ON_DEMAND_EXTENSION, users_kubeconfigs};
use kreach_input::{MAX_FILE_BYTES, Text};
use kreach_net::Failure;
use kreach_os::paths;
use kreach_values::input_failure;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::splice::{self, Item};
use super::{POLL, Proposal, StateFolder, backups, local};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Merge<'a> {
    proposal: &'a Proposal,
    pub file: PathBuf,
    /// The new name of a context of the user's own that has the cluster's name.
    pub displaced: Option<String>,
    /// Where the on-demand context of this name leads so far, if that is somewhere else.
    pub former_destination: Option<String>,
    /// The other files of KUBECONFIG.
    others: Vec<Value>,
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
        let ours = proposal.document();
        let mut existing = Vec::new();
        for file in files.iter().filter(|file| file.is_file()) {
            existing.push((file, read(file)?.2));
        }
        if existing.is_empty() {
            let file = files.last().ok_or_else(|| Failure::invalid("KUBECONFIG names no file").with_hint("unset it"));
            existing.push((file?, json!({})));
        }
        let counterpart = |theirs: &Value, list: &str| named(theirs, list, ours[list][0]["name"].as_str()?).cloned();
        let first_with = |list| existing.iter().position(|(_, theirs)| counterpart(theirs, list).is_some());
        let chosen = first_with("contexts").unwrap_or(0);
        if let Some(earlier) = ["clusters", "users"].into_iter().filter_map(first_with).find(|index| *index < chosen) {
            let name = proposal.cluster();
            let file = existing[earlier].0.display();
            return Err(Failure::invalid(format!("{file} has a `kreach:{name}`, which would hide the new one"))
                .with_hint("delete that cluster and user, or take the file out of KUBECONFIG"));
        }
        let (file, theirs) = existing.remove(chosen);
        let others: Vec<_> = existing.into_iter().map(|(_, document)| document).collect();
        let former_destination =
            counterpart(&theirs, "users").and_then(destination_of).filter(|former| *former != proposal.destination());
        let displaced = items(&theirs, &others, ours).1;
        Ok(Self { proposal, file: file.clone(), displaced, former_destination, others })
    }

    pub async fn apply(&self) -> Result<Merged, Failure> {
        self.file.parent().into_iter().try_for_each(paths::create_private_folder).map_err(local)?;
        let lock = KubectlLock::take(&self.file).await?;
        let merged = self.write()?;
        drop(lock);
        // The record is stored last, so that the old context still works if the kubeconfig cannot be written.
        self.proposal.store().await?;
        Ok(merged)
    }

    /// Waits for nothing between reading and writing, since the clouds' tools and editors take no lock.
    fn write(&self) -> Result<Merged, Failure> {
        let ours = self.proposal.document();
        if self.file.symlink_metadata().is_err() {
            let content = serde_saphyr::to_string(ours).map_err(local)?;
            return paths::write_durably(&self.file, content.as_bytes()).map(|()| Merged::Created).map_err(local);
        }
        // Replacing a link would cut the file off from the user's dotfiles.
        let real = fs_err::canonicalize(&self.file).map_err(local)?;
        check_replaceable(&real)?;
        let (bytes, text, theirs) = read(&real)?;
        let Some(edited) = splice::put(text.as_str(), &theirs, &items(&theirs, &self.others, ours).0)? else {
            return Ok(Merged::Unchanged);
        };
        let edited = if bytes.windows(2).any(|pair| pair == b"\r\n") { edited.replace('\n', "\r\n") } else { edited };
        let backup = backups::save(&real, &bytes).map_err(local)?;
        paths::write_durably(&real, edited.as_bytes()).map_err(local)?;
        Ok(Merged::Changed { backup })
    }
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
fn read(file: &Path) -> Result<(Vec<u8>, Text, Value), Failure> {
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

fn named<'a>(document: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    document[list].as_array()?.iter().find(|item| item["name"] == name)
}

/// From the record whose folder this user's plugin is given.
fn destination_of(user: Value) -> Option<String> {
    Some(StateFolder::at(user["user"]["exec"]["args"][1].as_str()?.into()).record().ok()?.destination())
}

/// What to put into `theirs`, and the new name of the context that has to make way, if one does.
fn items(theirs: &Value, others: &[Value], ours: &Value) -> (Vec<Item>, Option<String>) {
    let [cluster, user, mut context] = splice::LISTS.map(|list| Item { list, value: ours[list][0].clone() });
    let name = context.value["name"].as_str().unwrap_or_default().to_owned();
    let mut items = vec![cluster, user];
    let mut displaced = None;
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
                displaced = names
                    .find(|name| others.iter().chain([theirs]).all(|file| named(file, "contexts", name).is_none()));
                extension["source"] = old["context"].clone();
                extension["displaced"] = true.into();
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
