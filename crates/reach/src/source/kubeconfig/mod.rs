//! `kubeconfig` clusters: one context of the user's kubeconfig, which is only ever read.

mod document;
mod exec;
mod survey;
mod unset;
mod user;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use document::Document;
pub(super) use document::Selection;
use kreach_input::Text;
use kreach_net::Failure;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
pub(crate) use survey::{ContextSummary, Origin, users_contexts};
use tokio::sync::OnceCell;

use super::{ApiServer, Credential, Source, SourceSpec};
use crate::context::Context;
use crate::paths;
use crate::reference::{Value, input_failure, read_file};
use crate::spec::Problem;

/// Holds the user's own KUBECONFIG while a child has kreach's, so that kreach inside kreach still finds theirs.
pub(crate) const OUTER_KUBECONFIG: &str = "KREACH_OUTER_KUBECONFIG";
/// Marks a context as kreach's, and says which context it stands in front of.
pub(crate) const ON_DEMAND_EXTENSION: &str = "kreach.dev/on-demand";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct KubeconfigSpec {
    /// The file, relative to kreach.yaml. Without it or `from`: `KUBECONFIG`, else `~/.kube/config`.
    path: Option<Value>,
    /// A reference to the kubeconfig's text, in place of `path`.
    from: Option<Value>,
    /// The context's name. Without it: the current context.
    context: Option<Value>,
    /// Stands in for KUBECONFIG, if it is not empty.
    #[serde(skip)]
    pinned_files: Vec<PathBuf>,
}

impl KubeconfigSpec {
    pub(crate) const CURRENT: Self = Self { path: None, from: None, context: None, pinned_files: Vec::new() };

    fn files(&self) -> Result<Vec<PathBuf>, Failure> {
        match &self.pinned_files[..] {
            [] => users_files(),
            pinned => Ok(pinned.iter().filter(|path| path.is_file()).cloned().collect()),
        }
    }
}

impl SourceSpec for KubeconfigSpec {
    fn check(&self) -> Result<(), Problem> {
        if self.path.is_some() && self.from.is_some() {
            return Err(Problem::new("`kubeconfig` has two sources", "give `path` or `from`, not both"));
        }
        // Every kubeconfig has a colon, in YAML and in JSON.
        if self.from.as_ref().and_then(Value::literal).is_some_and(|text| !text.is_empty() && !text.contains(':')) {
            return Err(Problem::new("`from` takes a kubeconfig's text, or a reference", "for a file, use `path`"));
        }
        Ok(())
    }

    fn build(&self, context: &Arc<Context>) -> Box<dyn Source> {
        Box::new(Kubeconfig { spec: self.clone(), context: context.clone(), first: OnceCell::new() })
    }
}

struct Kubeconfig {
    spec: KubeconfigSpec,
    context: Arc<Context>,
    /// Kept for good: `kubectl config use-context` in another terminal must not move a run to another cluster.
    first: OnceCell<Selection>,
}

impl Kubeconfig {
    async fn selection(&self) -> Result<&Selection, Failure> {
        self.first
            .get_or_try_init(async || {
                self.read(self.context.resolver.optional(self.spec.context.as_ref()).await?).await
            })
            .await
    }

    async fn read(&self, context: Option<String>) -> Result<Selection, Failure> {
        let resolver = &self.context.resolver;
        let documents = match (&self.spec.from, resolver.optional(self.spec.path.as_ref()).await?) {
            (Some(from), _) => {
                vec![parse("the kubeconfig", resolver.secret(from).await?.expose_secret(), resolver.root().to_owned())?]
            }
            (None, Some(path)) => vec![read_document(&paths::resolve(resolver.root(), &path))?],
            (None, None) => self.spec.files()?.iter().map(|path| read_document(path)).collect::<Result<_, _>>()?,
        };
        document::select(&documents, context)
    }
}

fn parse(name: &str, text: &str, folder: PathBuf) -> Result<Document, Failure> {
    Document::parse(&Text::from_bytes(name, text.as_bytes()).map_err(input_failure)?.secret(), folder)
}

fn read_document(path: &Path) -> Result<Document, Failure> {
    let folder = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned()));
    parse(&path.display().to_string(), read_file(path)?.expose_secret(), folder.unwrap_or_default())
}

/// The files that the user's kubectl would read, whether or not they exist.
pub(crate) fn users_kubeconfigs() -> Vec<PathBuf> {
    let own = std::env::var_os("KUBECONFIG").filter(|list| !paths::is_generated(list.as_ref()));
    let list = own.or_else(|| std::env::var_os(OUTER_KUBECONFIG)).filter(|list| !list.is_empty());
    let list = list.unwrap_or_else(|| paths::home().join(".kube/config").into());
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// As for kubectl, entries of KUBECONFIG that do not exist are skipped.
fn users_files() -> Result<Vec<PathBuf>, Failure> {
    let (files, missing): (Vec<_>, Vec<_>) = users_kubeconfigs().into_iter().partition(|path| path.is_file());
    if files.is_empty() {
        let list = std::env::join_paths(missing).unwrap_or_default();
        return Err(Failure::missing(format!("there is no kubeconfig at {}", list.display()))
            .with_hint("set KUBECONFIG, or give `kubeconfig: {path: FILE}` in kreach.yaml"));
    }
    Ok(files)
}

#[async_trait]
impl Source for Kubeconfig {
    async fn server(&self) -> Result<ApiServer, Failure> {
        Ok(self.selection().await?.server.clone())
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        let first = self.selection().await?;
        // A new login may have been written since.
        let latest = self.read(Some(first.context.clone())).await.ok().filter(|now| now.may_renew(first));
        let selection = latest.as_ref().unwrap_or(first);
        selection.credential(&*self.context.ui).await
    }
}
