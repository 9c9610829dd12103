//! One entry under `clusters`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use kreach_input::InputError;
use kreach_net::Target;
use kreach_net::tls::Trust;
use kreach_route::context::AwsChoice;
pub use kreach_route::health::limits::DEFAULT_ROUTE_TIMEOUT;
use kreach_route::health::limits::LONGEST_ROUTE_TIMEOUT;
use kreach_route::hops::Place;
use kreach_values::Value;
use kreach_values::spec::{Problem, nullable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_saphyr::{Location, Spanned};

use super::Destination;
use crate::digest::digest;
use crate::hops::{HopSpec, TextOr};
use crate::source::{AksSpec, ApiServer, EksSpec, GkeSpec, KubeconfigSpec, SourceSpec, Way, read_authority};

pub(super) const SOURCE_KEYS: [&str; 5] = ["eks", "aks", "gke", "kubeconfig", "login"];

/// What `Tunnel::env` sets, in order, and so what a cluster's `env` may not.
pub const EXPORTED_VARIABLES: [&str; 5] =
    ["KUBECONFIG", "KUBE_CONFIG_PATH", "KREACH_PROXY", "KREACH_CLUSTER", "KREACH_ROOT"];

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct ClusterSpec {
    /// An EKS cluster, looked up with your AWS login.
    pub eks: Option<EksSpec>,
    /// An AKS cluster, looked up with your Azure login.
    pub aks: Option<AksSpec>,
    /// A GKE cluster, looked up with your Google Cloud login.
    pub gke: Option<GkeSpec>,
    /// A context of a kubeconfig. Text stands for its `path`. With none of `eks`, `aks`, `gke`, `kubeconfig` and `login`:
    /// your current context.
    #[serde(deserialize_with = "KubeconfigSpec::read")]
    #[schemars(with = "Option<TextOr<KubeconfigSpec>>")]
    pub kubeconfig: Option<KubeconfigSpec>,
    /// An exec plugin and its arguments. With `server` and `ca`, it describes a cluster without any kubeconfig.
    pub login: Option<Vec<Value>>,
    /// The API server's URL. If the source leads to any other, as it may with a stale login, kreach refuses it.
    pub server: Option<Value>,
    /// The API server's CA, in PEM or in base64. If the source trusts only others, kreach refuses it. With `login` and
    /// without this: the system's roots.
    pub ca: Option<Value>,
    /// The namespace of the cluster's context. Without it: the source's.
    pub namespace: Option<String>,
    /// The hops, in order, or the name of one of `routes`. With none: direct.
    #[serde(deserialize_with = "super::routes::hops")]
    #[schemars(with = "Option<TextOr<Vec<HopSpec>>>")]
    pub via: Vec<Spanned<HopSpec>>,
    /// Where a client's TLS ends. Without it: `end-to-end`, unless the route has a `lambda` hop. `--tls` overrides it.
    pub tls: Option<TlsMode>,
    /// What the proxy may reach besides the API server, each as HOST:PORT. The host may hold `*` or be a CIDR range,
    /// and the port may be `*`.
    #[serde(deserialize_with = "nullable")]
    #[schemars(with = "Option<Vec<Value>>")]
    pub destinations: Vec<Spanned<Value>>,
    /// Servers that get a local port, each as `NAME: HOST:PORT`. The child finds it in `KREACH_FORWARD_NAME`.
    #[serde(deserialize_with = "nullable")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub forwards: BTreeMap<String, Value>,
    /// Variables for the child of `run` and `shell`.
    #[serde(deserialize_with = "nullable")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub env: BTreeMap<String, Value>,
    /// Start even if the cluster or its route does not exist yet, as `--lazy` does.
    pub lazy: bool,
    /// Keep a connection to the API server ready, which saves kubectl and helm a round trip. One that starts just
    /// after the network has changed then gets a reset, where it would otherwise wait.
    pub open_ahead: bool,
    /// How long a connection waits for a route that is down, from 1s to 45s. Without it: 25s. `--route-timeout`
    /// overrides it.
    #[schemars(with = "Option<super::schema::Time>")]
    pub route_timeout: Option<RouteTimeout>,
    /// The file or folder that `kreach identity plan` and `apply` read when you give no `--file`.
    #[serde(skip_serializing)]
    #[schemars(!skip_serializing)]
    pub mappings: Option<String>,
    /// The file or folder that `kreach allowlist` reads when you name this cluster, and that a `lease` hop uses.
    #[serde(skip_serializing)]
    #[schemars(!skip_serializing)]
    pub allowlist: Option<String>,
    /// `--profile` and `--region`.
    #[serde(skip)]
    pub aws_override: AwsChoice,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TlsMode {
    /// In kreach, which carries requests over warm connections and resumes watches after an outage.
    Local,
    /// At the API server. kreach carries bytes that it cannot read.
    EndToEnd,
}

impl FromStr for TlsMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "write `local` or `end-to-end`")
    }
}

impl ClusterSpec {
    /// Takes the mode from the command line.
    pub fn set_tls(&mut self, mode: TlsMode) -> Result<(), InputError> {
        self.tls = Some(mode);
        self.check_after("--tls")
    }

    /// Replaces the route with hops from the command line.
    pub fn set_route(&mut self, hops: Vec<HopSpec>) -> Result<(), InputError> {
        self.via = hops.into_iter().map(|hop| Spanned::new(hop, Location::UNKNOWN, Location::UNKNOWN)).collect();
        self.check_after("--via")
    }

    /// Adds one from the command line.
    pub fn add_forward(&mut self, name: &str, target: &str) -> Result<(), InputError> {
        self.forwards.insert(name.to_owned(), target.into());
        self.check_after("--forward")
    }

    /// Takes a kubeconfig's context from the command line.
    pub fn set_context(&mut self, context: &str) -> Result<(), InputError> {
        if !self.is_from_kubeconfig() {
            return Err(InputError::new("--context: this cluster does not come from a kubeconfig")
                .with_hint("leave it out; to choose a context for your command, give it after that command's name"));
        }
        self.kubeconfig.get_or_insert(KubeconfigSpec::CURRENT).set_context(context);
        Ok(())
    }

    /// Drops the hops after the last `ssh`. Returns whether there is one.
    pub fn end_at_ssh_host(&mut self) -> bool {
        let last = self.via.iter().rposition(|hop| matches!(hop.value, HopSpec::Ssh(_)));
        last.inspect(|index| self.via.truncate(index + 1)).is_some()
    }

    pub(crate) fn is_from_kubeconfig(&self) -> bool {
        self.login.is_none() && self.sources().count() == usize::from(self.kubeconfig.is_some())
    }

    /// The defaults for whatever calls AWS.
    pub(crate) fn aws(&self) -> AwsChoice {
        let AwsChoice { region, profile, role_arn } = self.source().aws();
        let given = self.aws_override.clone();
        AwsChoice { region: given.region.or(region), profile: given.profile.or(profile), role_arn }
    }

    pub(crate) fn way(&self) -> Way {
        match self.via.last().map(|hop| &hop.value) {
            None => Way::Direct,
            Some(HopSpec::Lease(_)) => Way::Leased,
            Some(_) => Way::Routed,
        }
    }

    fn takes_a_lease(&self) -> bool {
        self.via.iter().any(|hop| matches!(hop.value, HopSpec::Lease(_)))
    }

    /// Says where the cluster comes from, and resolves nothing.
    pub fn source_label(&self) -> String {
        if self.login.is_some() { "login".to_owned() } else { self.source().label() }
    }

    /// The same for entries that mean the same, however they are written. It is stored, so a key that is added later
    /// must serialise its default as null, false or empty.
    pub fn digest(&self) -> String {
        digest(self.set_keys())
    }

    /// The keys that bear on a tunnel, less those that are at their defaults.
    pub(super) fn set_keys(&self) -> serde_json::Value {
        let mut keys = json!(self);
        if self.takes_a_lease() {
            keys["allowlist"] = json!(self.allowlist);
        }
        remove_unset(&mut keys);
        if let Some(keys) = keys.as_object_mut() {
            // Only here do these mean the same as no key: in a hop, `streaming: false` is a setting.
            keys.retain(|_, value| ![json!(false), json!([]), json!({}), json!(TlsMode::EndToEnd)].contains(value));
        }
        keys
    }

    fn sources(&self) -> impl Iterator<Item = &dyn SourceSpec> {
        let eks = self.eks.as_ref().map(|spec| spec as &dyn SourceSpec);
        let aks = self.aks.as_ref().map(|spec| spec as _);
        let gke = self.gke.as_ref().map(|spec| spec as _);
        [eks, aks, gke, self.kubeconfig.as_ref().map(|spec| spec as _)].into_iter().flatten()
    }

    /// With none named, the current context of the user's kubeconfig.
    pub(crate) fn source(&self) -> &dyn SourceSpec {
        static CURRENT: KubeconfigSpec = KubeconfigSpec::CURRENT;
        self.sources().next().unwrap_or(&CURRENT)
    }

    /// Whether its route ends TLS on this machine, so that clients must trust a local CA.
    pub fn ends_tls(&self) -> bool {
        self.via.iter().any(|hop| hop.value.hop().ends_tls())
    }

    /// Whether a local front stands beside the API server. A route that ends TLS anyway has a front of its own.
    pub fn has_local_front(&self) -> bool {
        self.tls == Some(TlsMode::Local) && !self.ends_tls()
    }

    pub fn route_timeout(&self) -> Duration {
        self.route_timeout.map_or(DEFAULT_ROUTE_TIMEOUT, |timeout| timeout.0)
    }

    /// The entry was sound before `option` changed it.
    fn check_after(&self, option: &str) -> Result<(), InputError> {
        let Some(Problem { message, hint, .. }) = self.problems().into_iter().next() else { return Ok(()) };
        Err(InputError::new(format!("{option}: {message}")).with_hint(hint))
    }

    pub(super) fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.sources().count() + usize::from(self.login.is_some()) > 1 {
            let hint = "keep one of `eks`, `aks`, `gke`, `kubeconfig` and `login`";
            problems.push(Problem::new("it has more than one source", hint));
        }
        match &self.login {
            Some(words) if words.is_empty() => {
                problems.push(Problem::new("`login` names no program", "write it as [PROGRAM, ARG, ...]"));
            }
            Some(_) if self.server.is_none() => {
                problems.push(Problem::new("`login` needs `server`", "add the API server's URL, and its `ca`"));
            }
            _ => {}
        }
        problems.extend(self.ca.iter().filter_map(|ca| ca.check(read_authority).err()));
        problems.extend(self.source().check().err());
        problems.extend(self.server.iter().filter_map(|url| url.check(|url| ApiServer::new(url, Trust::System)).err()));
        for (index, hop) in self.via.iter().enumerate() {
            let neighbour = |index: Option<usize>| Some(self.via.get(index?)?.value.hop());
            let place = Place {
                before: neighbour(index.checked_sub(1)),
                after: neighbour(Some(index + 1)),
                to_aks: self.aks.is_some(),
                has_destinations: !self.destinations.is_empty() || !self.forwards.is_empty(),
            };
            problems.extend(hop.value.hop().check(&place).err().map(|problem| {
                Problem { message: format!("hop {}: {}", index + 1, problem.message), ..problem }.at(hop.referenced)
            }));
        }
        if self.takes_a_lease() && self.allowlist.is_none() && self.eks.is_none() {
            let hint = "add `allowlist: PATH` to the entry; only an `eks` cluster needs none";
            problems.push(Problem::new("a `lease` hop does not know what to open", hint));
        }
        if let Some(destination) = self.destinations.first().filter(|_| self.ends_tls()) {
            let hint = "remove `destinations`, or use an `ssm` hop";
            problems.push(Problem::new("a `lambda` hop leads only to the API server", hint).at(destination.referenced));
        }
        if !self.forwards.is_empty() && self.ends_tls() {
            let hint = "remove `forwards`, or use an `ssm` hop";
            problems.push(Problem::new("a `lambda` hop leads only to the API server", hint));
        }
        problems.extend(self.forwards.iter().filter_map(|(name, target)| check_forward(name, target).err()));
        if self.tls == Some(TlsMode::EndToEnd) && self.ends_tls() {
            let hint = "use `tls: local`, or an `ssm` hop";
            problems.push(Problem::new("a `lambda` hop cannot carry TLS from end to end", hint));
        }
        for destination in &self.destinations {
            let problem = destination.value.check(Destination::from_str).err();
            problems.extend(problem.map(|problem| problem.at(destination.referenced)));
        }
        problems.extend(self.env.keys().filter_map(|name| check_variable(name).err()));
        problems
    }
}

pub(crate) fn remove_unset(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(keys) => {
            keys.retain(|_, value| !value.is_null());
            keys.values_mut().for_each(remove_unset);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(remove_unset),
        _ => {}
    }
}

fn check_forward(name: &str, target: &Value) -> Result<(), Problem> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Problem::new(
            format!("{name:?} cannot be part of a variable's name"),
            "use letters, digits and `_`",
        ));
    }
    let named =
        |problem: Problem| Problem::new(format!("forward `{name}`: {}", problem.message), "write it as HOST:PORT");
    target.check(Target::from_str).map_err(named)
}

fn check_variable(name: &str) -> Result<(), Problem> {
    if EXPORTED_VARIABLES.contains(&name) {
        return Err(Problem::new(format!("kreach sets {name} itself"), "remove it from `env`"));
    }
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(Problem::new(format!("{name:?} is not a variable's name"), "write `NAME: value` under `env`"));
    }
    Ok(())
}

/// How long a connection waits for a route that is down.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RouteTimeout(pub Duration);

impl FromStr for RouteTimeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = text.parse().ok().map(Duration::from_secs);
        let duration = seconds.or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
        let duration = duration.ok_or("the route timeout must be whole seconds, or have a unit as in 2.5s")?;
        if !(Duration::from_secs(1)..=LONGEST_ROUTE_TIMEOUT).contains(&duration) {
            return Err(format!(
                "the route timeout must be between 1s and {LONGEST_ROUTE_TIMEOUT:?}; \
                 past that, Terraform gives up before kreach can stop it"
            ));
        }
        Ok(Self(duration))
    }
}

impl From<RouteTimeout> for String {
    fn from(timeout: RouteTimeout) -> Self {
        format!("{}ms", timeout.0.as_millis())
    }
}

impl TryFrom<String> for RouteTimeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
