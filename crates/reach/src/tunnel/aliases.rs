//! The names by which the user already knows a cluster, so that `--context` and `config_context` go on working.

use kreach_cluster::Cluster;
use kreach_cluster::init::EksPlugin;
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
        Some(login) => (context.user == own.user || has_one_user) && is_same_login(context, login) == Some(true),
        None => context.user == own.user,
    });
    found
}

/// `None` where kreach cannot tell, as with a wrapper around the AWS CLI.
fn is_same_login(context: &ContextSummary, login: &AwsLogin) -> Option<bool> {
    if context.impersonates || context.has_static_credential {
        return Some(false);
    }
    let EksPlugin { profile, role_arn, .. } = EksPlugin::of(context)?;
    let agrees = |theirs: Option<&str>, ours: &Option<String>| theirs.is_none() || theirs == ours.as_deref();
    Some(agrees(profile, &login.profile) && agrees(role_arn, &login.role_arn))
}

/// An `eks` cluster always has its entry's name and its ARN. These say where the user's kubeconfig means more by them.
pub(super) fn warnings(cluster: &Cluster, users_contexts: &[ContextSummary]) -> Vec<String> {
    let server = cluster.known_server();
    let own = server.as_ref().and_then(|server| server.own_context.as_ref());
    let Some((own, login)) = own.and_then(|own| Some((own, own.aws_login.as_ref()?))) else { return Vec::new() };
    let mut warnings = Vec::new();
    for context in users_contexts.iter().filter(|context| is_same_server(own, context)) {
        let name = &context.name;
        if (name == cluster.name() || *name == own.name) && is_same_login(context, login) == Some(false) {
            warnings.push(format!(
                "your kubeconfig's context {name} has a login of its own, but here it has kreach's; to use the same \
                 one, give the entry its `profile` or `role-arn`"
            ));
        }
        if let Some(namespace) = context.namespace.as_ref().filter(|namespace| *namespace != "default")
            && name == cluster.name()
            && cluster.namespace().is_none()
        {
            warnings.push(format!(
                "your kubeconfig's context {name} has the namespace {namespace}, but here it has `default`; give the \
                 entry a `namespace`"
            ));
        }
    }
    warnings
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
