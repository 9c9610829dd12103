//! Drafts entries of kreach.yaml from the user's kubeconfig or a cloud account. Asking and writing are left to the caller.

mod accounts;
mod draft;
mod files;
mod recognise;
mod render;

pub use accounts::{Found, from_aws, from_azure, from_google};
pub use draft::Draft;
use draft::free_name;
pub use files::Files;
use kreach_input::nearest;
use kreach_net::Failure;
pub use recognise::EksPlugin;
pub use render::render;

use crate::source::{ContextSummary, users_contexts};

/// One for each of these contexts, or with none named for every context that kreach can use.
pub fn drafts(wanted: &[String]) -> Result<Vec<Draft>, Failure> {
    Ok(from_kubeconfig(wanted)?.into_iter().flatten().collect())
}

/// The same, with a failure for each context that was left out.
pub fn from_kubeconfig(wanted: &[String]) -> Result<Found, Failure> {
    let mut found: Found = users_contexts()?.into_iter().map(|context| draft_of(context?)).collect();
    let usable = || found.iter().flatten().map(|draft| draft.context.as_str());
    if let Some(unknown) = wanted.iter().find(|name| usable().all(|known| known != *name)) {
        let broken = found.iter().find_map(|it| it.as_ref().err().filter(|it| it.step.as_ref() == Some(unknown)));
        let meant = || Some(format!("did you mean `{}`?", nearest(unknown, usable())?));
        let hint = broken.map(Failure::one_line).or_else(meant);
        return Err(Failure::invalid(format!("the kubeconfig has no usable context `{unknown}`"))
            .with_hint(hint.unwrap_or_else(|| "`kubectl config get-contexts` lists them".into())));
    }
    if found.is_empty() {
        return Err(Failure::invalid("the kubeconfig has no context to start from")
            .with_hint("add one, or draft the file from a cloud account with --from"));
    }
    found.retain(|draft| wanted.is_empty() || draft.as_ref().is_ok_and(|draft| wanted.contains(&draft.context)));
    tell_apart(found.iter_mut().flatten());
    Ok(found)
}

fn draft_of(context: ContextSummary) -> Result<Draft, Failure> {
    if let Some(obstacle) = context.obstacle {
        return Err(obstacle.in_step(&context.name));
    }
    let (name, source) = recognise::cluster(&context);
    // A kubeconfig's context brings its own.
    let namespace = context.namespace.filter(|name| source.0 != "kubeconfig" && !["", "default"].contains(&&**name));
    // A GKE cluster's whole name has no namesake, and its address depends on the route.
    let server = Some(context.url).filter(|_| source.0 != "gke");
    Ok(Draft { context: context.name, server, namespace, ..Draft::new(&name, source) })
}

/// Numbers those that have the same name.
pub fn tell_apart<'a>(drafts: impl IntoIterator<Item = &'a mut Draft>) {
    let mut taken: Vec<String> = Vec::new();
    for draft in drafts {
        draft.name = free_name(&draft.name, |name| taken.iter().any(|other| other == name));
        taken.push(draft.name.clone());
    }
}
