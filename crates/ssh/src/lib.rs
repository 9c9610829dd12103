//! The `ssh` hop, in process: keys stay in memory, and the host key is always verified.

mod algorithms;
mod config;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod handshake;
mod host_key;
mod identity;
mod key_cost;
mod key_text;
mod keyring;
mod link;
mod login;
mod one_time_key;
mod prompt;
mod server;
pub mod shell;
mod source_address;
mod transport;
mod turns;
mod way;

use kreach_net::{Failure, Target};
use kreach_route::Connect;
use kreach_route::hops::{Hop, HopContext, Place, ViaForm};
use kreach_values::Value;
use kreach_values::spec::{Problem, parse_port};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct SshSpec {
    /// A name, an address, or an alias from `~/.ssh/config`. After a hop that ends on a machine, such as `ssm`,
    /// leave it out for that machine.
    host: Option<Value>,
    /// Without it: from `~/.ssh/config`, else 22.
    port: Option<Value>,
    /// Without it: from `~/.ssh/config`, else your login name.
    user: Option<Value>,
    /// The private key itself, so usually a reference such as `{file: PATH}`. Without it: the `IdentityFile`s or the
    /// usual files, then ssh-agent; after `instance-connect` or `iap`, a short-lived key that kreach makes.
    key: Option<Value>,
    /// The server's public key, or several, one on each line. Without it: known_hosts.
    host_key: Option<Value>,
}

impl SshSpec {
    /// Reads one host of ProxyJump.
    fn from_jump(text: &str) -> Result<Self, String> {
        Self::from_authority(text.trim_start_matches("ssh://"))
    }

    /// Reads `[USER@]HOST[:PORT]`, as `--via` and ProxyJump write it. The host may be empty.
    pub fn from_authority(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/');
        let (user, server) = text.rsplit_once('@').map_or((None, text), |(user, server)| (Some(user), server));
        if user.is_some_and(|user| user.contains(':')) {
            return Err("leave the password out of the address; kreach asks for it if the server wants one".to_owned());
        }
        if user == Some("") {
            return Err("the user before `@` is empty; give one, or leave out the `@`".to_owned());
        }
        let (host, port) = match server.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
            _ => (server, None),
        };
        Ok(Self {
            host: (!host.is_empty()).then(|| host.trim_matches(['[', ']']).into()),
            port: port.map(Into::into),
            user: user.map(|user| Value::Text(percent_decode_str(user).decode_utf8_lossy().into_owned())),
            ..Self::default()
        })
    }
}

/// An alias may have a `/` or a `+`, for a ProxyCommand to take apart. Like a host's name, it is safe in a shell.
fn check_alias(alias: &str) -> Result<(), Failure> {
    Target::new(&alias.replace(['/', '+'], "."), 22).map(drop)
}

impl Hop for SshSpec {
    fn label(&self) -> String {
        self.host.as_ref().and_then(Value::literal).map_or_else(|| "ssh".to_owned(), |host| format!("ssh {host}"))
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if self.host.is_none() && !place.before.is_some_and(Hop::ends_on_a_machine) {
            return Err(Problem::new(
                "`ssh` has no `host`",
                "it can be left out only after a hop that ends on a machine",
            ));
        }
        if self.key.as_ref().and_then(Value::literal).is_some_and(|text| text.len() < 100) {
            return Err(Problem::new("`key` is the key itself, not its path", "write it as `key: {file: PATH}`"));
        }
        self.host.iter().try_for_each(|host| host.check(check_alias))?;
        self.port.iter().try_for_each(|port| port.check(parse_port))?;
        self.host_key.iter().try_for_each(|pins| pins.check(host_key::parse_pins))
    }

    fn values(&self) -> Vec<&Value> {
        [&self.host, &self.port, &self.user, &self.key, &self.host_key].into_iter().flatten().collect()
    }

    fn via_form() -> Option<ViaForm<Self>> {
        let usage = &["ssh://[USER@]HOST[:PORT]"];
        Some(ViaForm { schemes: &["ssh"], usage, parse: |url| Self::from_authority(url.rest) })
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        server::connector(self.clone(), hop, 0)
    }
}
