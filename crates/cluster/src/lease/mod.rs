//! The `lease` hop: a direct connection, for which an allowlist admits this machine until the route is closed.

#![cfg_attr(not(feature = "lease"), expect(dead_code, reason = "only the hop reads a gate"))]

#[cfg_attr(not(feature = "lease"), path = "left_out.rs")]
mod hop;
#[cfg(feature = "lease")]
mod keeper;

use std::net::IpAddr;
use std::path::PathBuf;

use kreach_net::Failure;
use kreach_route::Connect;
use kreach_route::hops::{Hop, HopContext, Place, ViaForm, ViaUrl};
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::EksSpec;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct LeaseSpec {
    /// The allowlist's `metadata.name`, if the entry's `allowlist` holds several.
    name: Option<Value>,
    /// The address to admit. Without it: the one that `address-service` sees.
    address: Option<Value>,
    /// The URL of a service that answers with the caller's address. Without it: `KREACH_ADDRESS_SERVICE`, else AWS's.
    address_service: Option<Value>,
}

/// What stands in front of a cluster's endpoint, as its entry says.
pub(crate) enum Gate {
    Allowlist(PathBuf),
    Eks(Box<EksSpec>),
}

impl Hop for LeaseSpec {
    fn label(&self) -> String {
        "lease".to_owned()
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if place.before.is_some() {
            return Err(Problem::new(
                "`lease` admits this machine, so it can only come first",
                "make it the first hop",
            ));
        }
        self.address.iter().try_for_each(|address| address.check(parse_address))
    }

    fn via_form() -> Option<ViaForm<Self>> {
        let parse =
            |url: ViaUrl<'_>| Ok(Self { address: (!url.rest.is_empty()).then(|| url.rest.into()), ..Self::default() });
        Some(ViaForm { schemes: &["lease"], usage: &["lease://[ADDRESS]"], parse })
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        hop::build(self, hop)
    }
}

fn parse_address(text: &str) -> Result<IpAddr, Failure> {
    let hint = "give this machine's one public address, or leave it out";
    text.trim().parse().map_err(|_| Failure::invalid("the lease's `address` is not an address").with_hint(hint))
}
