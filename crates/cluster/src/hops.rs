//! The kinds of hop that kreach.yaml and `--via` can name.

use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
pub use kreach_front::LocalIdentity;
use kreach_net::{Failure, Target};
use kreach_route::hops::{Hop, HopContext, Place, ViaUrl, azure_bastion, command, iap, instance_connect, proxy, ssm};
use kreach_route::{Connect, Link};
use kreach_ssh::SshSpec;
pub use kreach_ssh::shell;
use kreach_values::spec::{Problem, keys_or_text};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{lambda, lease};

/// Makes `HopSpec` from the list of kinds, so that a new kind is named once.
macro_rules! hops {
    ($($(#[$attribute:meta])* $kind:ident($spec:ty),)*) => {
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum HopSpec {
            $($(#[$attribute])* $kind($spec),)*
        }

        impl HopSpec {
            pub fn hop(&self) -> &dyn Hop {
                match self {
                    $(Self::$kind(spec) => spec,)*
                }
            }

            /// `None` if no kind has this scheme.
            fn from_url(scheme: &str, url: ViaUrl<'_>) -> Option<Result<Self, String>> {
                $(if let Some(form) = <$spec>::via_form().filter(|form| form.schemes.contains(&scheme)) {
                    return Some((form.parse)(url).map(Self::$kind));
                })*
                None
            }

            fn usages() -> Vec<&'static str> {
                [$(<$spec>::via_form().map(|form| form.usage).unwrap_or_default()),*].concat()
            }
        }
    };
}

hops! {
    /// An SSH server. Text stands for `[USER@]HOST[:PORT]`.
    #[serde(deserialize_with = "ssh")]
    #[schemars(with = "TextOr<SshSpec>")]
    Ssh(SshSpec),
    /// An EC2 instance, through AWS Systems Manager.
    Ssm(ssm::SsmSpec),
    /// A Lambda function that runs kreach-relay. Only as the last hop.
    Lambda(lambda::LambdaSpec),
    /// The URL of a proxy: `http://`, `https://` or `socks5://`. Put one that has a password in a reference.
    Proxy(proxy::ProxySpec),
    /// A program and its arguments. It carries bytes over its standard input and output, to the host `%h` and port
    /// `%p`. Only as the first hop.
    Command(command::CommandSpec),
    /// An Azure Bastion with tunnelling.
    AzureBastion(azure_bastion::AzureBastionSpec),
    /// An EC2 instance, through an Instance Connect Endpoint. An `ssh` hop must follow it.
    InstanceConnect(instance_connect::InstanceConnectSpec),
    /// A Compute Engine instance, through Identity-Aware Proxy. An `ssh` or `proxy` hop must follow it.
    Iap(iap::IapSpec),
    /// A public endpoint behind an allowlist, which admits this machine while the tunnel lasts. Only as the first hop.
    Lease(lease::LeaseSpec),
    /// The name of one of the file's `routes`, which stands for its hops.
    Route(RouteName),
}

fn ssh<'de, D: Deserializer<'de>>(from: D) -> Result<SshSpec, D::Error> {
    keys_or_text(from, |text| SshSpec::from_authority(text.trim_start_matches("ssh://")))
}

/// For the schema, of a key that takes text in place of its usual form.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "")]
#[expect(dead_code, reason = "only its shape is used")]
pub(crate) enum TextOr<T> {
    Usual(T),
    Text(String),
}

/// Reading a file replaces it with the route's hops, so one that is left names no route.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RouteName(pub String);

impl Hop for RouteName {
    fn label(&self) -> String {
        format!("route {}", self.0)
    }

    fn check(&self, _: &Place<'_>) -> Result<(), Problem> {
        Err(Problem::new(format!("there is no route `{}`", self.0), "add it under `routes`"))
    }

    fn build(&self, _: HopContext) -> Box<dyn Connect> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Connect for RouteName {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        Err(Failure::invalid(format!("there is no route `{}`", self.0)))
    }
}

impl HopSpec {
    /// Every way to write a hop as a URL, as a list in prose.
    pub fn via_forms() -> String {
        let mut usages = Self::usages();
        let last = usages.pop().unwrap_or_default();
        format!("{} or {last}", usages.join(", "))
    }
}

/// The `--via` form. Errors do not repeat the text, which may hold a password.
impl FromStr for HopSpec {
    type Err = String;

    fn from_str(whole: &str) -> Result<Self, String> {
        let (scheme, rest) = whole.split_once("://").unwrap_or_default();
        let parsed = Self::from_url(scheme, ViaUrl { whole, rest: rest.trim_end_matches('/') });
        parsed.unwrap_or_else(|| Err(format!("write a hop as {}", Self::via_forms())))
    }
}
