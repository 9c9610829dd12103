//! The kinds of hop. Each module holds its part of kreach.yaml, its `--via` form, and the code that connects.

mod azure_bastion;
mod command;
pub(crate) mod lambda;
mod piped;
mod proxy;
pub(crate) mod ssh;
pub(crate) mod ssm;

use std::str::FromStr;
use std::sync::Arc;

use kreach_net::{Dial, Direct};
pub use lambda::LocalIdentity;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::context::Context;
use crate::reference::Value;
use crate::route::{Connect, Healing, Route};
use crate::spec::Problem;

/// Makes `HopSpec` from the list of kinds, so that a new kind is named once.
macro_rules! hops {
    ($($(#[doc = $doc:literal])* $kind:ident($spec:ty),)*) => {
        #[derive(Debug, Clone, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum HopSpec {
            $($(#[doc = $doc])* $kind($spec),)*
        }

        impl HopSpec {
            pub(crate) fn hop(&self) -> &dyn Hop {
                match self {
                    $(Self::$kind(spec) => spec,)*
                }
            }
        }
    };
}

hops! {
    /// An SSH server.
    Ssh(ssh::SshSpec),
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
            Some(("ssh", rest)) => ssh::SshSpec::from_authority(rest).map(Self::Ssh),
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
    facade: Option<&Arc<lambda::Facade>>,
) -> Route {
    let (mut route, mut specs) = (Route::new(context), specs.into_iter().peekable());
    while let Some(spec) = specs.next() {
        let is_last = specs.peek().is_none();
        let connect = spec.hop().build(HopContext {
            context: context.clone(),
            before: route.hops().last().cloned(),
            is_last,
            facade: facade.cloned(),
        });
        route.push(&spec.hop().label(), connect, is_last, context);
    }
    route
}

/// A hop as it is written in kreach.yaml.
pub(crate) trait Hop {
    /// What messages call it, such as `ssh bastion.example.com`.
    fn label(&self) -> String;

    /// Checks its own keys, and that it makes sense between its neighbours.
    fn check(&self, place: &Place<'_>) -> Result<(), Problem>;

    /// Whether it ends on a machine that the next hop can reach as `localhost`.
    fn ends_on_a_machine(&self) -> bool {
        false
    }

    /// The values that connecting will need, so that their sources can be read side by side beforehand.
    fn values(&self) -> Vec<&Value> {
        Vec::new()
    }

    /// Whether it ends TLS on this machine, and so leads to the API server alone, under a local name.
    fn ends_tls(&self) -> bool {
        false
    }

    /// Connects nothing and resolves nothing yet.
    fn build(&self, context: HopContext) -> Box<dyn Connect>;
}

pub(crate) struct Place<'a> {
    pub before: Option<&'a dyn Hop>,
    pub after: Option<&'a dyn Hop>,
    /// Whether the route leads to an `aks` cluster.
    pub to_aks: bool,
    pub has_destinations: bool,
}

#[derive(Clone)]
pub(crate) struct HopContext {
    pub context: Arc<Context>,
    pub before: Option<Healing>,
    pub is_last: bool,
    /// Present when a hop of the route ends TLS.
    pub facade: Option<Arc<lambda::Facade>>,
}

impl HopContext {
    /// The way to this hop's own server.
    fn dial(&self) -> Arc<dyn Dial> {
        self.before.clone().map_or_else(|| Arc::new(Direct) as _, |before| Arc::new(before) as _)
    }

    /// The way to a cloud's API. From this machine it honours `HTTPS_PROXY`, as the vendors' tools do.
    fn cloud_dial(&self) -> Arc<dyn Dial> {
        if self.before.is_some() { self.dial() } else { self.context.internet.clone() }
    }
}

/// Keeps a helper program alive through the Ctrl-C that is meant for the user's command.
pub(crate) fn shield_from_interrupts(command: &mut tokio::process::Command) {
    use nix::sys::signal::{SigHandler, Signal, signal};
    if std::fs::File::open("/dev/tty").is_err() {
        command.process_group(0);
        return;
    }
    // It may need the terminal for a PIN, so it has to stay in the foreground group.
    #[expect(unsafe_code, reason = "std cannot set a child's signal dispositions")]
    // SAFETY: `signal` is async-signal-safe, and installs no handler.
    unsafe {
        command.pre_exec(|| {
            signal(Signal::SIGINT, SigHandler::SigIgn)?;
            signal(Signal::SIGQUIT, SigHandler::SigIgn)?;
            Ok(())
        });
    }
}
