//! What every kind of cluster must be able to tell: its API server, and a credential for it. Neither needs a route.

mod aks;
mod credential;
mod eks;
mod expected;
mod gke;
mod kubeconfig;
mod local;
mod plugin_proxy;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use aks::AksSpec;
use async_trait::async_trait;
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
pub use credential::Credential;
pub(crate) use credential::REST_AFTER_REFUSAL;
pub use eks::EksSpec;
pub(crate) use expected::{ExpectedServer, read_authority};
pub use gke::GkeSpec;
pub use kreach_front::{PLACEHOLDER_DOMAIN, placeholder_host};
use kreach_net::proxy::ProxyUrl;
use kreach_net::tls::Trust;
use kreach_net::{Failure, Target};
use kreach_route::context::{AwsChoice, AzureChoice, Context};
use kreach_values::Value;
use kreach_values::spec::{Problem, nullable};
pub(crate) use kubeconfig::Described;
pub use kubeconfig::{
    ContextSummary, KubeconfigSpec, ON_DEMAND_EXTENSION, OUTER_KUBECONFIG, Origin, contexts_at_hand, users_contexts,
    users_kubeconfigs,
};
pub(crate) use local::LocalSource;
pub use plugin_proxy::{LendProxy, ProxyLoan};
use secrecy::ExposeSecret;
use serde::{Deserialize, Deserializer, Serialize};

/// A source as it is written in kreach.yaml.
pub(crate) trait SourceSpec {
    /// What lists call it, such as `eks prod`.
    fn label(&self) -> String;

    fn check(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// The defaults for hops that call AWS.
    fn aws(&self) -> AwsChoice {
        AwsChoice::default()
    }

    /// The defaults for hops that call Azure.
    fn azure(&self) -> AzureChoice {
        AzureChoice::default()
    }

    fn build(&self, context: &Arc<Context>, way: Way) -> Box<dyn Source>;
}

/// How a cluster is reached, for a source that has several endpoints to choose from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Direct,
    /// Directly, while an allowlist admits the caller.
    Leased,
    Routed,
}

#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// Fails with `Missing` if the cluster does not exist yet.
    async fn server(&self) -> Result<ApiServer, Failure>;

    /// Needs no route.
    async fn credential(&self) -> Result<Option<Credential>, Failure>;

    /// The API server has refused the last credential, so a source that keeps one must not give it again.
    async fn forget_credential(&self) {}

    /// For a source that runs an exec plugin. Only the first call counts.
    fn offer_proxy(&self, _: LendProxy) {}
}

#[derive(Debug, Clone)]
pub struct ApiServer {
    /// Without a final slash.
    pub url: String,
    pub target: Target,
    pub trust: Trust,
    /// The name on its certificate, where that is not its host.
    pub tls_name: Option<String>,
    pub namespace: Option<String>,
    pub impersonation: Impersonation,
    pub proxy: Option<ProxyUrl>,
    pub own_context: Option<OwnContext>,
}

/// The context by which a cluster's source knows it, or that its cloud's own tool would write.
#[derive(Debug, Clone)]
pub struct OwnContext {
    pub name: String,
    pub cluster: String,
    pub user: String,
    /// The real server, even where clients know it by a local name.
    pub url: String,
    pub trust: Trust,
    /// For an `eks` cluster.
    pub aws_login: Option<AwsLogin>,
}

#[derive(Debug, Clone)]
pub struct AwsLogin {
    /// `None` where variables outrank it.
    pub profile: Option<String>,
    pub role_arn: Option<String>,
}

impl ApiServer {
    pub fn new(url: &str, trust: Trust) -> Result<Self, Failure> {
        // kubectl drops a query and a fragment.
        let url = url.split(['?', '#']).next().unwrap_or_default().trim().trim_end_matches('/');
        let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
        let url = format!("https://{rest}");
        if !scheme.eq_ignore_ascii_case("https") {
            return Err(
                Failure::invalid("the API server's URL is not https").with_hint("kreach carries only TLS to it")
            );
        }
        let target = Target::of_url(&url).map_err(|failure| failure.in_step("the API server's URL"))?;
        Ok(Self {
            url,
            target,
            trust,
            tls_name: None,
            namespace: None,
            impersonation: Default::default(),
            proxy: None,
            own_context: None,
        })
    }

    pub(crate) fn known_as(self, context: &str, cluster: &str, user: &str) -> Self {
        let own_context = OwnContext {
            name: context.to_owned(),
            cluster: cluster.to_owned(),
            user: user.to_owned(),
            url: self.url.clone(),
            trust: self.trust.clone(),
            aws_login: None,
        };
        Self { own_context: Some(own_context), ..self }
    }

    /// `aws eks update-kubeconfig` names the context, the cluster and the user after the ARN.
    pub(crate) fn known_by_arn(self, arn: &str, login: AwsLogin) -> Self {
        let server = self.known_as(arn, arn, arn);
        let own_context = server.own_context.map(|own| OwnContext { aws_login: Some(login), ..own });
        Self { own_context, ..server }
    }

    /// A second host for it that only kreach's proxy knows, for when a client would not send the first to a proxy.
    pub fn other_spelling(&self, cluster: &str) -> String {
        match self.target.host() {
            address if address.parse::<std::net::IpAddr>().is_ok() => format!("api.{}", placeholder_host(cluster)),
            // With a final dot, a server that routes by the Host header still sees the same name.
            name => format!("{name}."),
        }
    }

    pub fn certificate_name(&self) -> &str {
        self.tls_name.as_deref().unwrap_or(self.target.host())
    }

    pub fn tls(&self, credential: Option<&Credential>) -> Result<rustls::ClientConfig, Failure> {
        match credential.and_then(|credential| credential.certificate.as_ref()) {
            Some((chain, key)) => self.trust.api_server_config_as(chain.as_bytes(), key.expose_secret().as_bytes()),
            None => self.trust.api_server_config(),
        }
    }
}

/// A kubeconfig user's `as` keys. Dropping them would quietly give the user more rights than they chose.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Impersonation {
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(rename = "as-uid", skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(rename = "as-groups", skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub groups: Vec<String>,
    #[serde(rename = "as-user-extra", skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "lists_by_key")]
    pub extra: BTreeMap<String, Vec<String>>,
}

fn lists_by_key<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    let lists: BTreeMap<String, Option<Vec<String>>> = nullable(from)?;
    Ok(lists.into_iter().map(|(key, list)| (key, list.unwrap_or_default())).collect())
}

impl Impersonation {
    /// The request headers that say the same.
    pub fn headers(&self) -> Vec<(String, &str)> {
        let named = |name: &str, value| (format!("Impersonate-{name}"), String::as_str(value));
        let escape = |key| percent_encoding::utf8_percent_encode(key, percent_encoding::NON_ALPHANUMERIC);
        let is_set = |value: &&String| !value.is_empty();
        let mut headers: Vec<_> = self.user.iter().filter(is_set).map(|user| named("User", user)).collect();
        headers.extend(self.uid.iter().filter(is_set).map(|uid| named("Uid", uid)));
        headers.extend(self.groups.iter().map(|group| named("Group", group)));
        for (key, values) in &self.extra {
            headers.extend(values.iter().map(|value| named(&format!("Extra-{}", escape(key)), value)));
        }
        headers
    }
}

/// A kind of source, and then those of its names that are written out.
fn label<'a>(kind: &'a str, names: impl IntoIterator<Item = &'a Value>) -> String {
    let names = names.into_iter().map(Value::literal);
    std::iter::once(Some(kind)).chain(names).flatten().collect::<Vec<_>>().join(" ")
}

/// PEM as kubeconfigs and cloud APIs carry it: in base64, perhaps wrapped over lines.
fn decode_pem(what: &str, encoded: &str) -> Result<Vec<u8>, Failure> {
    // Go does not mind what the last character holds beyond the data.
    const LENIENT: GeneralPurpose = GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(encoded.split_whitespace().collect::<String>()).map_err(|_| {
        Failure::invalid(format!("{what} is not base64")).with_hint("it holds the whole PEM file, encoded once more")
    })
}
