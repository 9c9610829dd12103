//! The kinds of hop that kreach.yaml and `--via` can name.

use std::str::FromStr;

pub use kreach_front::LocalIdentity;
use kreach_route::hops::{Hop, ViaUrl, azure_bastion, command, instance_connect, proxy, ssm};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::lambda;

/// Makes `HopSpec` from the list of kinds, so that a new kind is named once.
macro_rules! hops {
    ($($(#[doc = $doc:literal])* $kind:ident($spec:ty),)*) => {
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum HopSpec {
            $($(#[doc = $doc])* $kind($spec),)*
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
    /// An SSH server.
    Ssh(kreach_ssh::SshSpec),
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
