//! Azure Bastion's native-client tunnel: look the Bastion up, trade an ARM token for a session, open its WebSocket,
//! and delete the session. Carrying bytes, and seeing that every session is deleted, is left to the hop.
//!
//! Microsoft documents no wire format; this follows its `az network bastion tunnel`.

#[cfg(feature = "fuzz")]
pub mod fuzz;
mod session;
mod upgrade;

use std::net::IpAddr;

use http::Method;
use kreach_net::{Failure, Target};
use serde::Deserialize;
pub use session::{Gateway, Session};

use super::request::CallContext;
use super::{Azure, ResourceId};

pub const KIND: &str = "Microsoft.Network/bastionHosts";
const API_VERSION: &str = "2024-01-01";
/// Microsoft's figure for SSH sessions on each instance.
const SESSIONS_PER_INSTANCE: usize = 40;
const FEWEST_INSTANCES: usize = 2;

/// What a Bastion connects to.
#[derive(Debug, Clone)]
pub enum Machine {
    /// A virtual machine, a scale set's instance or an AKS cluster.
    Resource(ResourceId),
    Address(IpAddr),
}

/// A Bastion that can open tunnels.
#[derive(Debug, Clone)]
pub struct Bastion {
    id: ResourceId,
    host: String,
    /// The Developer SKU has no host of its own, and asks a shared pool for one.
    pooled: bool,
    connects_by_address: bool,
    capacity: usize,
}

#[derive(Deserialize)]
struct Description {
    sku: Option<Sku>,
    properties: Properties,
}

#[derive(Deserialize)]
struct Sku {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    dns_name: Option<String>,
    enable_tunneling: Option<bool>,
    enable_ip_connect: Option<bool>,
    scale_units: Option<u8>,
    provisioning_state: Option<String>,
}

impl Bastion {
    pub async fn look_up(azure: &Azure, id: &ResourceId) -> Result<Self, Failure> {
        let purpose = CallContext {
            action: format!("look up the Bastion {}", id.name()),
            role: &format!("the Reader role on {id}"),
        };
        Self::described(id, azure.manage(&purpose, Method::GET, id, &format!("?api-version={API_VERSION}")).await?)
    }

    fn described(id: &ResourceId, Description { sku, properties }: Description) -> Result<Self, Failure> {
        let name = id.name();
        let sku = sku.map_or_else(|| "Basic".to_owned(), |sku| sku.name);
        let pooled = matches!(&*sku, "Developer" | "QuickConnect");
        if sku == "Basic" {
            return Err(Failure::invalid(format!("the Bastion {name} has the Basic SKU, which opens no tunnels"))
                .with_hint(update_hint(id, "--sku name=Standard --enable-tunneling true")));
        }
        if !pooled && properties.enable_tunneling != Some(true) {
            return Err(Failure::invalid(format!("the Bastion {name} has native client support turned off"))
                .with_hint(update_hint(id, "--enable-tunneling true")));
        }
        let host = properties.dns_name.ok_or_else(|| {
            let state = properties.provisioning_state.unwrap_or_else(|| "unknown".into());
            Failure::missing(format!("the Bastion {name} has no address yet; its state is {state}"))
                .with_hint("a new Bastion takes about ten minutes")
        })?;
        let instances = properties.scale_units.map_or(FEWEST_INSTANCES, usize::from).max(1);
        Ok(Self {
            id: id.clone(),
            host: checked_host(&host)?,
            pooled,
            connects_by_address: properties.enable_ip_connect == Some(true),
            capacity: instances * SESSIONS_PER_INSTANCE,
        })
    }

    /// About how many sessions it carries at once, for all its users together.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The id that the Bastion knows a machine by, if it may connect to this port of it.
    pub fn resource_id(&self, machine: &Machine, port: u16) -> Result<ResourceId, Failure> {
        let name = self.id.name();
        match machine {
            Machine::Resource(id) => Ok(id.clone()),
            Machine::Address(_) if !self.connects_by_address => Err(Failure::invalid(format!(
                "the Bastion {name} has IP-based connection turned off"
            ))
            .with_hint(update_hint(&self.id, "--enable-ip-connect true") + ", or give the machine's resource id")),
            Machine::Address(address) if !matches!(port, 22 | 3389) => {
                Err(Failure::invalid(format!("by IP address a Bastion reaches only ports 22 and 3389, not {port}"))
                    .with_hint(format!("give the resource id of {address} as the target")))
            }
            Machine::Address(address) => {
                let kind = "Microsoft.Network/bh-hostConnect";
                ResourceId::new(self.id.subscription(), self.id.group(), kind, &address.to_string())
            }
        }
    }
}

fn update_hint(id: &ResourceId, options: &str) -> String {
    format!("run `az network bastion update --ids {id} {options}`")
}

/// A host name from a reply, which is about to become part of URLs that carry tokens.
fn checked_host(host: &str) -> Result<String, Failure> {
    let host = host.trim();
    let target = if host.contains(':') { host.parse() } else { Target::new(host, 443) };
    target.map(|_| host.to_owned()).map_err(|_| Failure::invalid("the Bastion's address is not a host name"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn described(sku: &str, properties: Value) -> Result<Bastion, Failure> {
        let description = serde_json::from_value(json!({ "sku": { "name": sku }, "properties": properties })).unwrap();
        Bastion::described(&ResourceId::new("s", "g", KIND, "b").unwrap(), description)
    }

    #[test]
    fn a_bastion_that_cannot_tunnel_says_how_to_change_that() {
        let hint = |sku| described(sku, json!({ "dnsName": "b.example", "enableTunneling": null })).unwrap_err().hint;
        assert!(hint("Basic").unwrap().ends_with("--sku name=Standard --enable-tunneling true`"));
        assert!(hint("Premium").unwrap().ends_with("bastionHosts/b --enable-tunneling true`"));
    }

    #[test]
    fn an_address_needs_ip_connect_and_a_standard_port() {
        let machine = Machine::Address([10, 0, 0, 4].into());
        let id = |by_address, port| {
            let properties = json!({ "dnsName": "b.example", "enableTunneling": true, "enableIpConnect": by_address });
            described("Standard", properties).unwrap().resource_id(&machine, port)
        };
        let expected = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/bh-hostConnect/10.0.0.4";
        assert_eq!(id(true, 22).unwrap().to_string(), expected);
        assert!(id(true, 443).unwrap_err().message.contains("only ports 22 and 3389"));
        assert!(id(false, 22).unwrap_err().message.contains("IP-based connection turned off"));
    }
}
