//! The `azure-bastion` hop: a tunnel to one machine, or to an AKS cluster's API server, with no `az` and no local port.

mod keep_alive;
mod link;
mod relay;
mod sessions;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use kreach_cloud::azure::bastion::{self, Bastion, Gateway, Machine};
use kreach_cloud::azure::{ResourceId, aks};
use kreach_net::{Failure, Target};
use kreach_os::lock;
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::link::BastionLink;
use self::sessions::Sessions;
use super::{Hop, HopContext, Place};
use crate::context::AzureChoice;
use crate::{Connect, Link};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct AzureBastionSpec {
    /// The Bastion's name, or its whole resource id, which then gives the next two.
    name: Value,
    /// Without it: the cluster's, else as for `aks`.
    subscription: Option<Value>,
    /// Without it: the cluster's.
    resource_group: Option<Value>,
    /// The resource id of a virtual machine, scale-set instance or AKS cluster, or an IP address. Without it: the `aks`
    /// cluster itself.
    target: Option<Value>,
}

impl Hop for AzureBastionSpec {
    fn label(&self) -> String {
        let name = self.name.literal().and_then(|name| name.rsplit('/').next());
        name.map_or_else(|| "azure-bastion".to_owned(), |name| format!("azure-bastion {name}"))
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if self.target.is_none() && (place.after.is_some() || !place.to_aks) {
            return Err(Problem::new(
                "`azure-bastion` has no `target`",
                "give a machine's resource id or IP address; it can be left out only in the last hop to an `aks` cluster",
            ));
        }
        if place.after.is_none() && place.has_destinations {
            return Err(Problem::new(
                "`azure-bastion` reaches only its target, so the `destinations` are out of reach",
                "give it a jumpbox as its `target`, and follow it with an `ssh` hop",
            ));
        }
        self.target.iter().try_for_each(|target| target.check(parse_machine))
    }

    fn ends_on_a_machine(&self) -> bool {
        self.target.is_some()
    }

    fn values(&self) -> Vec<&Value> {
        [&self.subscription, &self.resource_group, &self.target].into_iter().flatten().chain([&self.name]).collect()
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        let sessions = Sessions::new(hop.context.ui.clone());
        Box::new(AzureBastion {
            spec: self.clone(),
            hop,
            sessions,
            connected_before: Default::default(),
            current: Default::default(),
        })
    }
}

fn parse_machine(text: &str) -> Result<Machine, Failure> {
    text.trim().parse().map(Machine::Address).or_else(|_| text.parse().map(Machine::Resource))
}

fn means(target: &Target, machine: &Machine) -> bool {
    target.is_loopback()
        || match machine {
            Machine::Address(address) => target.host() == address.to_string(),
            Machine::Resource(id) => target.host().eq_ignore_ascii_case(id.name()),
        }
}

struct AzureBastion {
    spec: AzureBastionSpec,
    hop: HopContext,
    sessions: Arc<Sessions>,
    connected_before: AtomicBool,
    /// The machine's id when it was last resolved, and what outdates the links to it.
    current: Mutex<(String, CancellationToken)>,
}

/// Where the hop leads just now. A reference can change that while kreach runs.
struct Ends {
    bastion: ResourceId,
    machine: Machine,
    machine_id: String,
    outdated: CancellationToken,
}

impl AzureBastion {
    async fn ends(&self) -> Result<Ends, Failure> {
        let spec = &self.spec;
        let context = &self.hop.context;
        let own = AzureChoice {
            name: Some(spec.name.clone()),
            subscription: spec.subscription.clone(),
            resource_group: spec.resource_group.clone(),
        };
        let machine = async {
            match &spec.target {
                Some(target) => parse_machine(&context.resolver.text(target).await?),
                None => context.azure_resource(aks::KIND, &AzureChoice::default()).await.map(Machine::Resource),
            }
        };
        let (bastion, machine) = tokio::try_join!(context.azure_resource(bastion::KIND, &own), machine)?;
        let machine_id = match &machine {
            Machine::Resource(id) => id.to_string(),
            // An address means something only in the network of this one Bastion.
            Machine::Address(address) => format!("{bastion}/{address}"),
        };
        let mut current = lock(&self.current);
        if current.0 != machine_id {
            std::mem::replace(&mut *current, (machine_id.clone(), CancellationToken::new())).1.cancel();
        }
        Ok(Ends { bastion, machine, machine_id, outdated: current.1.child_token() })
    }
}

#[async_trait]
impl Connect for AzureBastion {
    async fn connect(&self, target: &Target) -> Result<Arc<dyn Link>, Failure> {
        let Ends { bastion, machine, outdated, .. } = self.ends().await?;
        if !self.hop.is_last && !means(target, &machine) {
            return Err(Failure::invalid(format!(
                "the next hop asks for {target}, but a Bastion reaches only its `target`"
            ))
            .with_hint("leave out that hop's `host`, or write localhost"));
        }
        let azure = self.hop.context.azure()?.through(self.hop.cloud_dial())?;
        let bastion = Bastion::look_up(&azure, &bastion).await?;
        let gateway = Gateway::to(&azure, &bastion, &machine, target.port()).await?;
        // A replacement link dials the Bastion, so that it cannot hide an outage. The first link is about to dial anyway.
        if self.connected_before.swap(true, Ordering::Relaxed) {
            gateway.dial().await?;
        }
        Ok(Arc::new(BastionLink::new(gateway, target.clone(), bastion.capacity(), self.sessions.clone(), outdated)))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }

    async fn machine(&self) -> Result<Option<String>, Failure> {
        let connected_to = lock(&self.current).0.clone();
        if self.ends().await?.machine_id != connected_to {
            // The caller's stream leads to the old machine, whose host key must not go under the new one's id.
            return Err(Failure::unreachable("its `target` has just changed").with_hint("try again"));
        }
        Ok(Some(connected_to))
    }

    async fn close(&self) {
        self.sessions.end_all().await;
    }
}
