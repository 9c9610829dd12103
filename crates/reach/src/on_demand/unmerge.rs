//! Undoes a merge: takes an on-demand context out of the user's kubeconfig, and brings back the one that made way.

use std::path::{Path, PathBuf};

use kreach_cluster::source::{ON_DEMAND_EXTENSION, users_kubeconfigs};
use kreach_net::Failure;
use serde_json::{Value, json};

use super::splice::{Changes, Item};
use super::users_file::{self, Merged, named, read};
use super::{StateFolder, local};

/// What a merge left in one file. It is found by its user, since a context may have been renamed or copied.
pub struct MergedCluster {
    pub cluster: String,
    pub file: PathBuf,
    /// The contexts that will go.
    pub contexts: Vec<String>,
    /// Those of them under whose name the user's own will come back.
    pub restored: Vec<String>,
    /// The kreach.yaml that it came from, unless its record has gone.
    pub config: Option<PathBuf>,
    state: StateFolder,
}

impl MergedCluster {
    pub fn all() -> Result<Vec<Self>, Failure> {
        let mut all = Vec::new();
        for file in users_kubeconfigs().into_iter().filter(|file| file.is_file()) {
            let document = read(&file)?.2;
            all.extend(list(&document, "users").filter_map(|user| Self::of(user, &document, &file)));
        }
        Ok(all)
    }

    fn of(user: &Value, document: &Value, file: &Path) -> Option<Self> {
        let arguments = &user["user"]["exec"]["args"];
        let cluster = user["name"].as_str()?.strip_prefix("kreach:").filter(|_| arguments[0] == "__on-demand")?;
        let state = StateFolder::at(arguments[1].as_str()?.into());
        let contexts = || contexts_of(document, cluster);
        Some(Self {
            cluster: cluster.to_owned(),
            file: file.to_owned(),
            contexts: contexts().map(name_of).collect(),
            restored: contexts().filter(|context| displaced_by(context).is_some()).map(name_of).collect(),
            config: state.record().ok().map(|record| record.pin.config),
            state,
        })
    }

    /// Those of `file`, in one write and after one backup. Their tunnels end, and their records go.
    pub async fn remove_together(file: &Path, merged: &[&Self]) -> Result<Merged, Failure> {
        let plan = |theirs: &Value| {
            let mut changes = Changes::default();
            merged.iter().for_each(|it| undo(theirs, &it.cluster, &mut changes));
            changes
        };
        let outcome = users_file::change(file, None, plan).await?;
        for it in merged {
            it.state.forget().await?;
        }
        Ok(outcome)
    }
}

impl StateFolder {
    /// Ends its tunnel, and removes its record.
    pub async fn forget(&self) -> Result<(), Failure> {
        // The path may have come from a kubeconfig, and so be any folder at all.
        if Self::all()?.contains(self) {
            self.stop().await?;
            fs_err::remove_dir_all(&self.0).map_err(local)?;
        }
        Ok(())
    }
}

fn undo(theirs: &Value, cluster: &str, changes: &mut Changes) {
    changes.remove.extend(["clusters", "users"].map(|list| (list, format!("kreach:{cluster}"))));
    for context in contexts_of(theirs, cluster) {
        let name = name_of(context);
        let Some(source) = displaced_by(context) else {
            changes.remove.push(("contexts", name));
            continue;
        };
        let is_copy =
            |other: &&Value| other["context"] == *source && name_of(other).starts_with(&format!("{name}-direct"));
        let copy = list(theirs, "contexts").find(is_copy).filter(|copy| copy["name"] != theirs["current-context"]);
        changes.remove.extend(copy.map(|copy| ("contexts", name_of(copy))));
        changes.put.push(Item { list: "contexts", value: json!({ "name": name, "context": source }) });
    }
}

fn list<'a>(document: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    document[list].as_array().into_iter().flatten()
}

fn contexts_of<'a>(document: &'a Value, cluster: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let own_name = format!("kreach:{cluster}");
    let uses_it = move |context: &&Value| ["cluster", "user"].iter().any(|key| context["context"][key] == own_name);
    list(document, "contexts").filter(uses_it)
}

fn name_of(item: &Value) -> String {
    item["name"].as_str().unwrap_or_default().to_owned()
}

/// The user's own context, as it was when this one took its name.
fn displaced_by(context: &Value) -> Option<&Value> {
    let mark = &named(&context["context"], "extensions", ON_DEMAND_EXTENSION)?["extension"];
    mark.get("source").filter(|_| mark["displaced"] == true)
}
