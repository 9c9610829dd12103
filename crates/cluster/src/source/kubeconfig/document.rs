//! Chooses a context, by kubectl's rule for a list of files: the first to define a name wins.

use std::path::{Path, PathBuf};

use crate::source::LendProxy;
use kreach_input::{Text, Ui, nearest};
use kreach_net::Failure;
use kreach_net::proxy::ProxyUrl;
use kreach_net::tls::Trust;
use serde::Deserialize;

use super::exec::{Exec, ForPlugins, Surroundings};
use super::files;
use super::format::{ClusterEntry, ContextEntry, Document, Named, extension};
use super::user::User;
use crate::source::{ApiServer, Credential, decode_pem};

impl ContextEntry {
    fn on_demand_mark(&self) -> Option<&serde_json::Value> {
        extension(&self.extensions, super::ON_DEMAND_EXTENSION)
    }

    /// An on-demand context leads back to kreach, so the context that it stands in front of takes its place.
    fn real(&self, name: &str) -> Result<Self, Failure> {
        let Some(mark) = self.on_demand_mark() else { return Ok(self.clone()) };
        mark.get("source").and_then(|source| Self::deserialize(source).ok()).ok_or_else(|| {
            Failure::invalid(format!("the context `{name}` is one of kreach's own"))
                .with_hint("name the cluster's real context with `kubeconfig: {context: NAME}` in kreach.yaml")
        })
    }
}

/// The names of the contexts that kreach did not write, each once.
pub(super) fn own_contexts(documents: &[Document]) -> Vec<&str> {
    let mut seen = std::collections::HashSet::new();
    let first = documents.iter().flat_map(|document| &document.contexts).filter(|named| seen.insert(&named.name));
    first.filter(|named| named.context.on_demand_mark().is_none()).map(Named::name).collect()
}

/// One context, with the cluster and user that it names.
pub(in crate::source) struct Selection {
    pub context: String,
    /// Its cluster, user and namespace, by name.
    pub entry: serde_json::Value,
    pub server: ApiServer,
    cluster: ClusterEntry,
    user: User,
    user_folder: PathBuf,
}

impl Selection {
    /// The current context of a kubeconfig that a cloud handed out.
    pub(in crate::source) fn current(text: &Text) -> Result<Self, Failure> {
        select(&[Document::parse(text, PathBuf::new())?], None)
    }

    pub(in crate::source) async fn credential(&self, ui: &dyn Ui) -> Result<Option<Credential>, Failure> {
        self.credential_with(ui, None).await
    }

    pub(super) async fn credential_with(
        &self,
        ui: &dyn Ui,
        lend_proxy: Option<&LendProxy>,
    ) -> Result<Option<Credential>, Failure> {
        let Self { user_folder: folder, server, cluster, .. } = self;
        let for_plugins = ForPlugins {
            config: extension(&cluster.extensions, "client.authentication.k8s.io/exec"),
            proxy_url: cluster.proxy_url.as_deref(),
            disable_compression: cluster.disable_compression,
        };
        self.user.credential(&Surroundings { folder, server, cluster: for_plugins, lend_proxy }, ui).await
    }

    /// Whether this later reading may renew the credential of `first`. Whoever started the run agreed to its server
    /// and its plugin, and to no other.
    pub(super) fn may_renew(&self, first: &Self) -> bool {
        let same_plugin = self.user_folder == first.user_folder
            && self.plugin_spellings().iter().any(|spelling| Some(spelling) == first.plugin());
        self.server.url == first.server.url && (self.plugin().is_none() || same_plugin)
    }

    pub(super) fn check_usable(&self) -> Result<(), Failure> {
        self.user.check_usable()
    }

    pub(super) fn has_static_credential(&self) -> bool {
        self.user.has_static_credential()
    }

    pub(super) fn plugin(&self) -> Option<&Exec> {
        self.user.exec.as_ref()
    }

    /// How the plugin may have been written before kubectl last saved the kubeconfig.
    pub(super) fn plugin_spellings(&self) -> Vec<Exec> {
        self.plugin().map(|exec| exec.spellings(&self.user_folder)).unwrap_or_default()
    }

    /// `None` if the user has no exec plugin.
    pub(in crate::source) fn plugin_arguments(&self) -> Option<&[String]> {
        self.user.exec.as_ref().map(|exec| &exec.args[..])
    }
}

pub(super) fn select(documents: &[Document], context: Option<String>) -> Result<Selection, Failure> {
    let unseen_fault = || documents.iter().find_map(|document| document.unseen_fault.clone());
    assemble(documents, context).map_err(|failure| unseen_fault().unwrap_or(failure))
}

fn assemble(documents: &[Document], context: Option<String>) -> Result<Selection, Failure> {
    let context = context.or_else(|| documents.iter().find_map(|document| document.current_context.clone()));
    let context = context.ok_or_else(|| {
        Failure::invalid("the kubeconfig has no current context")
            .with_hint("give `kubeconfig: {context: NAME}` in kreach.yaml, or run `kubectl config use-context`")
    })?;
    let chosen = find(documents, "context", &context, |document| &document.contexts)?.0.context.real(&context)?;
    let entry = serde_json::json!({ "cluster": chosen.cluster, "user": chosen.user, "namespace": chosen.namespace });
    let (cluster, cluster_folder) = find(documents, "cluster", &chosen.cluster, |document| &document.clusters)?;
    let cluster = &cluster.cluster;
    let user_name = chosen.user.as_deref().unwrap_or_default();
    let mut server = cluster.server(cluster_folder)?.known_as(&context, &chosen.cluster, user_name);
    server.namespace = chosen.namespace.clone();
    let mut user = Default::default();
    let mut user_folder = Default::default();
    if let Some(name) = &chosen.user {
        let (named, folder) = find(documents, "user", name, |document| &document.users)?;
        user = named.user.clone();
        user_folder = folder.to_owned();
        server.impersonation = find(documents, "user", name, |document| &document.impersonations)?.0.user.clone();
    }
    Ok(Selection { context, entry, server, cluster: cluster.clone(), user, user_folder })
}

fn find<'a, T: Named>(
    documents: &'a [Document],
    kind: &str,
    name: &str,
    list: fn(&Document) -> &Vec<T>,
) -> Result<(&'a T, &'a Path), Failure> {
    let all = || documents.iter().flat_map(|document| list(document).iter().map(|named| (named, &*document.folder)));
    all().find(|(named, _)| named.name() == name).ok_or_else(|| {
        let names: Vec<_> = all().map(|(named, _)| named.name()).collect();
        Failure::missing(format!("the kubeconfig has no {kind} `{name}`")).with_hint(
            match nearest(name, names.clone()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("it has: [{}]", names.join(", ")),
            },
        )
    })
}

impl ClusterEntry {
    fn server(&self, folder: &Path) -> Result<ApiServer, Failure> {
        let trust = match (&self.certificate_authority_data, &self.certificate_authority) {
            (Some(data), _) => Trust::Bundle(decode_pem("certificate-authority-data", data)?),
            (None, Some(path)) => Trust::from_file(&files::resolve(folder, path))?,
            (None, None) if self.insecure_skip_tls_verify => Trust::Anyone,
            (None, None) => Trust::System,
        };
        let proxy = self.proxy_url.as_deref().map(ProxyUrl::parse).transpose()?;
        Ok(ApiServer { tls_name: self.tls_server_name.clone(), proxy, ..ApiServer::new(&self.server, trust)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(yaml: &str) -> Document {
        Document::parse(&Text::from_bytes("config", yaml.as_bytes()).unwrap(), "/".into()).unwrap()
    }

    #[test]
    fn a_renewal_takes_a_new_token_but_no_new_plugin_or_server() {
        let read = |host: &str, user: &str| {
            let yaml = format!(
                "contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\n\
                 clusters: [{{name: c, cluster: {{server: 'https://{host}'}}}}]\nusers: [{{name: u, user: {user}}}]"
            );
            select(&[document(&yaml)], Some("x".into())).unwrap()
        };
        let first = read("a", "{exec: {command: login}}");
        assert!(read("a", "{exec: {command: login}}").may_renew(&first));
        assert!(read("a", "{token: new}").may_renew(&first));
        assert!(!read("b", "{token: new}").may_renew(&first));
        assert!(!first.may_renew(&read("a", "{token: old}")));
        for exec in ["command: other", "command: login, args: [x]", "command: login, env: [{name: A, value: b}]"] {
            assert!(!read("a", &format!("{{exec: {{{exec}}}}}")).may_renew(&first), "{exec}");
        }
    }

    #[test]
    fn the_first_file_to_define_a_name_wins() {
        let documents = [
            document("current-context: ''\nusers: null\nclusters: [{name: c, cluster: {server: 'https://first'}}]"),
            document(
                "current-context: x\ncontexts: [{name: x, context: {cluster: c, user: u, namespace: n}}]\n\
                 clusters: [{name: c, cluster: {server: 'https://second'}}]\nusers: [{name: u, user: {as: viewer}}]",
            ),
        ];
        let server = select(&documents, None).unwrap().server;
        assert_eq!((&*server.url, server.namespace.as_deref()), ("https://first", Some("n")));
        assert_eq!(server.impersonation.headers(), [("Impersonate-User".to_owned(), "viewer")]);
    }
}
