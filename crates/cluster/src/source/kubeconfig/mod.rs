//! `kubeconfig` clusters: one context of the user's kubeconfig, which is only ever read.

mod auth_provider;
mod described;
mod document;
mod exec;
mod files;
mod format;
mod kuberc;
mod survey;
mod unset;
mod user;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use base64::prelude::*;
pub(crate) use described::Described;
pub(super) use document::Selection;
use files::users_files;
pub use files::{OUTER_KUBECONFIG, users_kubeconfigs};
use format::Document;
use kreach_input::Text;
use kreach_net::Failure;
use kreach_os::paths;
use kreach_route::context::Context;
use kreach_values::spec::{Problem, keys_or_text};
use kreach_values::{Value, input_failure};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Deserializer, Serialize};
pub use survey::{ContextSummary, Origin, contexts_at_hand, users_contexts};
use tokio::sync::OnceCell;

use super::{ApiServer, Credential, LendProxy, Source, SourceSpec, Way};

/// Marks a context as kreach's, and says which context it stands in front of.
pub const ON_DEMAND_EXTENSION: &str = "kreach.dev/on-demand";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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
    pub const CURRENT: Self = Self { path: None, from: None, context: None, pinned_files: Vec::new() };

    /// Reads its keys, or a path alone.
    pub(crate) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Given(#[serde(deserialize_with = "keys_or_path")] KubeconfigSpec);

        fn keys_or_path<'de, D: Deserializer<'de>>(from: D) -> Result<KubeconfigSpec, D::Error> {
            keys_or_text(from, |path| Ok(KubeconfigSpec { path: Some(path.into()), ..KubeconfigSpec::CURRENT }))
        }
        Ok(Option::deserialize(from)?.map(|Given(spec)| spec))
    }

    pub(crate) fn set_context(&mut self, context: &str) {
        self.context = Some(context.into());
    }

    fn files(&self) -> Result<Vec<PathBuf>, Failure> {
        match &self.pinned_files[..] {
            [] => users_files(),
            pinned => Ok(pinned.iter().filter(|path| path.is_file()).cloned().collect()),
        }
    }
}

impl SourceSpec for KubeconfigSpec {
    fn label(&self) -> String {
        super::label("kubeconfig", self.path.iter().chain(&self.context))
    }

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

    fn build(&self, context: &Arc<Context>, _: Way) -> Box<dyn Source> {
        Box::new(Kubeconfig {
            spec: self.clone(),
            context: context.clone(),
            first: OnceCell::new(),
            plugin_proxy: OnceLock::new(),
        })
    }
}

struct Kubeconfig {
    spec: KubeconfigSpec,
    context: Arc<Context>,
    /// Kept for good: `kubectl config use-context` in another terminal must not move a run to another cluster.
    first: OnceCell<Selection>,
    plugin_proxy: OnceLock<LendProxy>,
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
        let files = match (&self.spec.from, resolver.optional(self.spec.path.as_ref()).await?) {
            (Some(from), _) => {
                let document = parse_referenced(resolver.secret(from).await?.expose_secret(), resolver.root())?;
                return document::select(&[document], context);
            }
            (None, Some(path)) => vec![paths::resolve(resolver.root(), &path)],
            (None, None) => self.spec.files()?,
        };
        let mut documents = Vec::new();
        for file in &files {
            tracing::debug!("reading the kubeconfig {}", file.display());
            files::drain_if_pipe(file).await?;
            documents.push(read_document(file)?);
        }
        document::select(&documents, context)
    }
}

fn parse(name: &str, bytes: &[u8], folder: PathBuf) -> Result<Document, Failure> {
    Document::parse(&Text::from_bytes(name, bytes).map_err(input_failure)?.secret(), folder)
}

/// Many of Terraform's providers give a kubeconfig in base64, which unlike any kubeconfig has no colon.
fn parse_referenced(text: &str, folder: &Path) -> Result<Document, Failure> {
    if text.contains(':') || text.trim().is_empty() {
        return parse("the kubeconfig", text.as_bytes(), folder.to_owned());
    }
    let decoded = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
    let decoded = decoded.ok().filter(|bytes| bytes.contains(&b':')).ok_or_else(|| {
        Failure::invalid("what `from` refers to is not a kubeconfig, in plain text or in base64")
            .with_hint("if it is the name of a file, use `path` in place of `from`")
    })?;
    parse("the kubeconfig, decoded from base64", &decoded, folder.to_owned())
}

fn read_document(path: &Path) -> Result<Document, Failure> {
    let folder = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned()));
    parse(&path.display().to_string(), files::read(path)?.expose_secret().as_bytes(), folder.unwrap_or_default())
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
        selection.credential_with(&*self.context.ui, self.plugin_proxy.get()).await
    }

    fn offer_proxy(&self, lend: LendProxy) {
        let _ = self.plugin_proxy.set(lend);
    }
}
