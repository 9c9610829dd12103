//! What the entries of one file share: its `defaults` and its `routes`.

use std::collections::BTreeMap;

use kreach_input::{InputError, Text};
use kreach_values::spec::{Problem, nullable};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::cluster::{ClusterSpec, SOURCE_KEYS};
use super::routes::Routes;

/// A key that is left empty is the same as an absent one.
type Keys = BTreeMap<String, Option<IgnoredAny>>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Shared {
    defaults: Option<ClusterSpec>,
    #[serde(deserialize_with = "nullable")]
    routes: Routes,
    /// The keys that each entry sets, since `via: []` and `lazy: false` replace a default too.
    #[serde(skip)]
    written: BTreeMap<String, Option<Keys>>,
}

impl Shared {
    pub(super) fn read(text: &Text) -> Result<Self, InputError> {
        #[derive(Deserialize)]
        struct Written {
            #[serde(default, deserialize_with = "nullable")]
            clusters: BTreeMap<String, Option<Keys>>,
        }
        let mut shared: Self = text.yaml()?.unwrap_or_default();
        if shared.defaults.is_some() {
            shared.written = text.yaml::<Written>()?.map(|file| file.clusters).unwrap_or_default();
        }
        Ok(shared)
    }

    pub(super) fn complete(&self, name: &str, spec: &mut ClusterSpec) -> Result<(), Problem> {
        if let Some(defaults) = &self.defaults {
            let keys = self.written.get(name).and_then(Option::as_ref);
            *spec =
                with_defaults(spec, defaults, |key| keys.and_then(|keys| keys.get(key)).is_some_and(Option::is_some));
        }
        self.routes.expand(&mut spec.via)
    }
}

fn with_defaults(own: &ClusterSpec, defaults: &ClusterSpec, is_written: impl Fn(&str) -> bool) -> ClusterSpec {
    let giver = |key| if is_written(key) { own } else { defaults };
    // An entry has one source, so any of its own replaces the default one.
    let source = if SOURCE_KEYS.into_iter().any(&is_written) { own } else { defaults };
    ClusterSpec {
        eks: source.eks.clone(),
        aks: source.aks.clone(),
        gke: source.gke.clone(),
        kubeconfig: source.kubeconfig.clone(),
        login: source.login.clone(),
        server: giver("server").server.clone(),
        ca: giver("ca").ca.clone(),
        namespace: giver("namespace").namespace.clone(),
        via: giver("via").via.clone(),
        tls: giver("tls").tls,
        destinations: giver("destinations").destinations.clone(),
        forwards: giver("forwards").forwards.clone(),
        env: giver("env").env.clone(),
        lazy: giver("lazy").lazy,
        open_ahead: giver("open-ahead").open_ahead,
        route_timeout: giver("route-timeout").route_timeout,
        mappings: giver("mappings").mappings.clone(),
        allowlist: giver("allowlist").allowlist.clone(),
        aws_override: Default::default(),
    }
}
