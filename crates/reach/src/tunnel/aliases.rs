//! The names by which the user already knows a cluster, so that `--context` and `config_context` go on working.

use kreach_cluster::Cluster;
use kreach_cluster::source::{ContextSummary, OwnContext};
use kreach_net::tls::Trust;

/// One context of a tunnel's kubeconfigs, with the names of its cluster and its user.
pub(super) struct Alias {
    pub context: String,
    pub cluster: String,
    pub user: String,
    pub namespace: Option<String>,
}

/// The cluster's name in kreach.yaml comes first.
pub(super) fn of(cluster: &Cluster, users_contexts: &[ContextSummary]) -> Vec<Alias> {
    let server = cluster.known_server();
    let namespace = cluster.namespace();
    let alias = |context: &str, cluster: &str, user: &str| Alias {
        context: context.to_owned(),
        cluster: cluster.to_owned(),
        user: user.to_owned(),
        namespace: namespace.clone(),
    };
    let mut aliases = vec![alias(cluster.name(), cluster.name(), cluster.name())];
    let Some(own) = server.as_ref().and_then(|server| server.own_context.as_ref()) else { return aliases };
    for context in with_same_login(own, users_contexts) {
        let namespace = context.namespace.clone();
        aliases.push(Alias { namespace, ..alias(&context.name, &context.cluster, &context.user) });
    }
    aliases.push(alias(&own.name, &own.cluster, &own.user));
    aliases
}

/// A context with another user may be there to have fewer rights, so it must not get kreach's login.
fn with_same_login<'a>(own: &OwnContext, contexts: &'a [ContextSummary]) -> Vec<&'a ContextSummary> {
    let mut found: Vec<_> = contexts.iter().filter(|context| is_same_server(own, context)).collect();
    // An `eks` cluster has no user in the kubeconfig. Where only one logs in to it, and as the caller, that one is meant.
    let is_named_by_cloud = own.name == own.user && own.name.starts_with("arn:");
    let has_one_user = found.iter().all(|context| context.user == found[0].user && logs_in_as_the_caller(context));
    found.retain(|context| context.user == own.user || (is_named_by_cloud && has_one_user));
    found
}

fn logs_in_as_the_caller(context: &ContextSummary) -> bool {
    let names_a_role = |word: &String| word == "-r" || word.starts_with("--role");
    !context.impersonates && !context.has_static_credential && !context.plugin.iter().any(names_a_role)
}

/// Private addresses repeat from one network to the next, so the CA must match too.
fn is_same_server(own: &OwnContext, context: &ContextSummary) -> bool {
    let same_trust = match (&own.trust, &context.trust) {
        (Trust::Bundle(ours), Trust::Bundle(theirs)) => ours.trim_ascii() == theirs.trim_ascii(),
        (Trust::System, Trust::System) => true,
        _ => false,
    };
    same_trust && own.url.eq_ignore_ascii_case(&context.url)
}
