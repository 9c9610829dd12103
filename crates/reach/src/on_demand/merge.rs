//! Puts on-demand contexts into the user's kubeconfig, and keeps any context of the user's that is in the way.

use std::path::{Path, PathBuf};

use kreach_cluster::source::{ON_DEMAND_EXTENSION, users_kubeconfigs};
use kreach_net::Failure;
use serde_json::{Value, json};

use super::splice::{self, Changes, Item};
use super::users_file::{self, Merged, named, read};
use super::{Proposal, StateFolder};

pub struct Merge<'a> {
    proposal: &'a Proposal,
    pub file: PathBuf,
    /// The new name of a context of the user's own that has the cluster's name.
    pub displaced: Option<String>,
    /// Where the on-demand context of this name leads so far, if that is somewhere else.
    pub former_destination: Option<String>,
    /// The state of the on-demand context of this name, if that came from another kreach.yaml.
    replaced: Option<StateFolder>,
    /// The other files of KUBECONFIG.
    others: Vec<Value>,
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
        let former = counterpart(&theirs, "users").as_ref().and_then(state_of);
        let former_destination = former.as_ref().and_then(|state| Some(state.record().ok()?.destination()));
        let former_destination = former_destination.filter(|former| *former != proposal.destination());
        let replaced = former.filter(|former| state_of(&ours["users"][0]).as_ref() != Some(former));
        let displaced = items(&theirs, &others, ours).1;
        Ok(Self { proposal, file: file.clone(), displaced, former_destination, replaced, others })
    }

    pub async fn apply(&self) -> Result<Merged, Failure> {
        Self::apply_together(&self.file, &[self]).await
    }

    /// Those that were planned for `file`, in one write and after one backup.
    pub async fn apply_together(file: &Path, merges: &[&Self]) -> Result<Merged, Failure> {
        let plan = |theirs: &Value| {
            let mut theirs = theirs.clone();
            let mut changes = Changes::default();
            for merge in merges {
                let new = items(&theirs, &merge.others, merge.proposal.document()).0;
                new.iter().for_each(|item| _ = item.put_in(&mut theirs));
                changes.put.extend(new);
            }
            changes
        };
        let whole = Proposal::joined(merges.iter().map(|merge| merge.proposal));
        let merged = users_file::change(file, Some(whole), plan).await?;
        // The records are stored last, so that the old contexts still work if the kubeconfig cannot be written.
        for merge in merges {
            merge.proposal.store().await?;
            // The path came from a kubeconfig, and so may be any folder at all.
            if let Some(replaced) =
                merge.replaced.as_ref().filter(|it| StateFolder::all().is_ok_and(|all| all.contains(it)))
            {
                replaced.stop().await?;
            }
        }
        Ok(merged)
    }
}

/// The folder that this user's plugin is given.
fn state_of(user: &Value) -> Option<StateFolder> {
    Some(StateFolder::at(user["user"]["exec"]["args"][1].as_str()?.into()))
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
        // `kubectl config set-context` leaves the mark on a context that it has pointed elsewhere.
        let is_taken_back = ["cluster", "user"].into_iter().all(|key| old["context"][key] != new[key]);
        let old = &if is_taken_back { unmarked(old) } else { old.clone() };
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

fn unmarked(context: &Value) -> Value {
    let mut context = context.clone();
    if let Some(keys) = context["context"].as_object_mut()
        && let Some(extensions) = keys.get_mut("extensions").and_then(Value::as_array_mut)
    {
        extensions.retain(|extension| extension["name"] != ON_DEMAND_EXTENSION);
        if extensions.is_empty() {
            keys.shift_remove("extensions");
        }
    }
    context
}
