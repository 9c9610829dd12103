//! The kinds of hop that kreach.yaml can name.

use std::str::FromStr;
use std::sync::Arc;

use kreach_route::Route;
use kreach_route::context::Context;
use kreach_route::hops::{Hop, azure_bastion, command, proxy, ssm};
use schemars::JsonSchema;
use serde::Deserialize;

pub use crate::lambda::LocalIdentity;
use crate::lambda::{self, Facade};

/// Makes `HopSpec` from the list of kinds, so that a new kind is named once.
macro_rules! hops {
    ($($(#[doc = $doc:literal])* $kind:ident($spec:ty),)*) => {
        #[derive(Debug, Clone, Deserialize, JsonSchema)]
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
        }
    };
}

hops! {
    /// An SSH server.
    Ssh(kreach_ssh::SshSpec),
    /// An EC2 instance, through AWS Systems Manager.
    Ssm(ssm::SsmSpec),
    /// The URL of a proxy: `http://`, `https://` or `socks5://`. Put one that has a password in a reference.
    Proxy(proxy::ProxySpec),
    /// A program and its arguments. It carries bytes over its standard input and output, to the host `%h` and port
    /// `%p`. Only as the first hop.
    Command(command::CommandSpec),
    /// An Azure Bastion with tunnelling.
    AzureBastion(azure_bastion::AzureBastionSpec),
    /// A Lambda function that runs kreach-relay. Only as the last hop.
    Lambda(lambda::LambdaSpec),
}

/// The `--via` form. Errors do not repeat the text, which may hold a password.
impl FromStr for HopSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str =
            "ssh://[USER@]HOST[:PORT], ssm://INSTANCE, lambda://FUNCTION, http://HOST:PORT or socks5://HOST:PORT";
        match text.split_once("://") {
            Some(("ssh", rest)) => kreach_ssh::SshSpec::from_authority(rest).map(Self::Ssh),
            Some(("ssm", id)) => Ok(Self::Ssm(ssm::SsmSpec::instance(id))),
            Some(("lambda", function)) => Ok(Self::Lambda(lambda::LambdaSpec::named(function))),
            Some(("http" | "https" | "socks5" | "socks5h", _)) => Ok(Self::Proxy(proxy::ProxySpec(text.into()))),
            _ => Err(format!("write a hop as {FORMS}")),
        }
    }
}

/// Chains these hops. Connects nothing yet.
pub(crate) fn route<'a>(
    specs: impl IntoIterator<Item = &'a HopSpec>,
    context: &Arc<Context>,
    facade: Option<&Arc<Facade>>,
) -> Route {
    let mut route = Route::new(context);
    let mut specs = specs.into_iter().peekable();
    while let Some(spec) = specs.next() {
        route.push(&spec.hop().label(), specs.peek().is_none(), context, |hop| match spec {
            HopSpec::Lambda(lambda) => lambda.connector(hop, facade.cloned()),
            _ => spec.hop().build(hop),
        });
    }
    route
}
