//! The names by which the user already knows a cluster, so that `--context` and `config_context` go on working.

use kreach_cluster::Cluster;
use kreach_cluster::source::{AwsLogin, ContextSummary, OwnContext};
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
    // An `eks` cluster has no user in the kubeconfig. Where only one logs in to it, that one is meant.
    let has_one_user = found.iter().all(|context| context.user == found[0].user);
    found.retain(|context| match &own.aws_login {
        // This name is given in any case, and must keep its namespace.
        Some(_) if context.name == own.name => true,
        Some(login) => (context.user == own.user || has_one_user) && asks_for_no_other_login(context, login),
        None => context.user == own.user,
    });
    found
}

fn asks_for_no_other_login(context: &ContextSummary, login: &AwsLogin) -> bool {
    let variable = |name| context.plugin_env.get(name).map(String::as_str);
    let profile = plugin_option(context, &["--profile"]).or(variable("AWS_PROFILE")).or(variable("AWS_DEFAULT_PROFILE"));
    let role = plugin_option(context, &["--role-arn", "--role", "-r"]);
    !context.impersonates
        && !context.has_static_credential
        && profile.is_none_or(|profile| profile == login.profile)
        && role.is_none_or(|role| Some(role) == login.role_arn.as_deref())
}

fn plugin_option<'a>(context: &'a ContextSummary, spellings: &[&str]) -> Option<&'a str> {
    let mut words = context.plugin.iter().flat_map(|word| word.splitn(2, '='));
    words.find(|word| spellings.contains(word)).and_then(|_| words.next())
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
