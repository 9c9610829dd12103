//! What `init` and on-demand contexts need to know about a kubeconfig, short of its credentials.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kreach_net::Failure;
use kreach_net::tls::Trust;
use kreach_route::context::Context;
use kreach_values::Value;
use serde::{Deserialize, Serialize};

use super::format::Document;
use super::{Kubeconfig, KubeconfigSpec, document, files, read_document, users_files};
use crate::digest::digest;

/// Where a cluster was found, so that it can be found again after KUBECONFIG or the current context has changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    /// Empty if the entry names its own kubeconfig.
    pub files: Vec<PathBuf>,
    pub context: String,
    /// The context's cluster, user and namespace.
    pub entry: serde_json::Value,
    /// A digest of the user's exec plugin.
    pub plugin: Option<String>,
    /// The digests that the same plugin may have had before kubectl last saved the kubeconfig.
    #[serde(skip)]
    pub plugin_spellings: Vec<String>,
}

impl KubeconfigSpec {
    pub fn pin(&mut self, origin: &Origin) {
        self.context = Some(Value::Text(origin.context.clone()));
        self.pinned_files.clone_from(&origin.files);
    }

    /// Reads the kubeconfig afresh, and runs no plugin.
    pub async fn origin(self, context: &Arc<Context>) -> Result<Origin, Failure> {
        let files = if self.path.is_none() && self.from.is_none() { self.files()? } else { Vec::new() };
        if let Some(pipe) = files.iter().find(|file| kreach_os::files::is_pipe(file)) {
            return Err(Failure::invalid(format!("{} is a pipe, which cannot be read again later", pipe.display()))
                .with_hint("save the kubeconfig in a file, or refer to it with `kubeconfig: {from: …}`"));
        }
        let source = Kubeconfig {
            spec: self,
            context: context.clone(),
            first: Default::default(),
            plugin_proxy: Default::default(),
        };
        let selection = source.selection().await?;
        Ok(Origin {
            files: files.iter().filter_map(|file| std::path::absolute(file).ok()).collect(),
            context: selection.context.clone(),
            entry: selection.entry.clone(),
            plugin: selection.plugin().map(|exec| digest(serde_json::json!(exec))),
            plugin_spellings: selection.plugin_spellings().iter().map(|exec| digest(serde_json::json!(exec))).collect(),
        })
    }
}

pub struct ContextSummary {
    pub name: String,
    pub cluster: String,
    pub user: String,
    pub host: String,
    pub url: String,
    pub trust: Trust,
    pub namespace: Option<String>,
    pub impersonates: bool,
    /// Whether it sets `proxy-url` or `tls-server-name`.
    pub has_connection_settings: bool,
    /// Whether the user has a token or a client certificate, which a plugin does not replace.
    pub has_static_credential: bool,
    /// The exec plugin's program and arguments.
    pub plugin: Vec<String>,
    pub plugin_env: BTreeMap<String, String>,
    /// The file that holds all of it, if one does.
    pub file: Option<PathBuf>,
    /// Why kreach cannot log in as its user, if it cannot.
    pub obstacle: Option<Failure>,
}

/// The contexts of the user's kubeconfig, but for kreach's own. A failure's step names a context that is broken.
pub fn users_contexts() -> Result<Vec<Result<ContextSummary, Failure>>, Failure> {
    contexts_in(&users_files()?)
}

/// Those that are whole, without opening a pipe: a cluster that needs no kubeconfig must not wait for one.
pub fn contexts_at_hand() -> Result<Vec<ContextSummary>, Failure> {
    let files: Vec<_> = users_files()?.into_iter().filter(|file| files::is_at_hand(file)).collect();
    Ok(contexts_in(&files)?.into_iter().flatten().collect())
}

fn contexts_in(files: &[PathBuf]) -> Result<Vec<Result<ContextSummary, Failure>>, Failure> {
    let documents = files.iter().map(|file| read_document(file)).collect::<Result<Vec<_>, _>>()?;
    let summarise = |name: &str| {
        let selection = document::select(&documents, Some(name.to_owned()));
        let selection = selection.map_err(|failure| Failure { step: Some(name.to_owned()), ..failure })?;
        let holds_it_all = |alone: &Document| {
            let found = document::select(std::slice::from_ref(alone), Some(name.to_owned()));
            found.is_ok_and(|found| found.entry == selection.entry && found.server.url == selection.server.url)
        };
        let named = |key: &str| selection.entry[key].as_str().unwrap_or_default().to_owned();
        let exec = selection.plugin();
        Ok(ContextSummary {
            file: files.iter().zip(&documents).find(|(_, alone)| holds_it_all(alone)).map(|(file, _)| file.clone()),
            obstacle: selection.check_usable().err(),
            name: name.to_owned(),
            cluster: named("cluster"),
            user: named("user"),
            host: selection.server.target.host().to_owned(),
            url: selection.server.url.clone(),
            trust: selection.server.trust.clone(),
            namespace: selection.server.namespace.clone(),
            impersonates: !selection.server.impersonation.headers().is_empty(),
            has_connection_settings: selection.server.proxy.is_some() || selection.server.tls_name.is_some(),
            has_static_credential: selection.has_static_credential(),
            plugin: exec.iter().flat_map(|exec| [&exec.command].into_iter().chain(&exec.args)).cloned().collect(),
            plugin_env: exec
                .iter()
                .flat_map(|exec| &exec.env)
                .map(|set| (set.name.clone(), set.value.clone()))
                .collect(),
        })
    };
    Ok(document::own_contexts(&documents).into_iter().map(summarise).collect())
}
