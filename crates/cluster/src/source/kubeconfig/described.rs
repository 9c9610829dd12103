//! A cluster that its entry describes in full, with `server`, `ca` and `login`. It behaves as the same kubeconfig would.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use base64::prelude::*;
use futures_util::future::try_join_all;
use kreach_input::Text;
use kreach_net::Failure;
use kreach_route::context::Context;
use kreach_values::{Value, input_failure};
use serde_json::json;

use super::document::{self, Selection};
use super::format::Document;
use crate::source::{ApiServer, Credential, LendProxy, Source, read_authority};

pub(crate) struct Described {
    pub name: String,
    pub server: Value,
    pub ca: Option<Value>,
    pub login: Vec<Value>,
    pub context: Arc<Context>,
    pub plugin_proxy: OnceLock<LendProxy>,
}

impl Described {
    async fn selection(&self) -> Result<Selection, Failure> {
        let Self { name, context, .. } = self;
        let resolver = &context.resolver;
        let words = try_join_all(self.login.iter().map(|word| resolver.text(word)));
        let (server, ca, words) =
            tokio::try_join!(resolver.text(&self.server), resolver.optional(self.ca.as_ref()), words)?;
        let ca = ca.as_deref().map(read_authority).transpose()?.map(|pem| BASE64_STANDARD.encode(pem));
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": words.first(),
            "args": words.get(1..),
        });
        let kubeconfig = json!({
            "current-context": name,
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": ca } }],
            "users": [{ "name": name, "user": { "exec": exec } }],
        });
        let text = Text::from_bytes("`login`", kubeconfig.to_string().as_bytes()).map_err(input_failure)?.secret();
        document::select(&[Document::parse(&text, resolver.root().to_owned())?], None)
    }
}

#[async_trait]
impl Source for Described {
    async fn server(&self) -> Result<ApiServer, Failure> {
        Ok(self.selection().await?.server)
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        self.selection().await?.credential_with(&*self.context.ui, self.plugin_proxy.get()).await
    }

    fn offer_proxy(&self, lend: LendProxy) {
        let _ = self.plugin_proxy.set(lend);
    }
}
