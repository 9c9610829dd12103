//! The `lease` hop: a direct connection, for which an allowlist admits this machine until the route is closed.

mod keeper;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use keeper::Keeper;
use kreach_allowlist::{Allowlist, Caller, DEFAULT_ADDRESS_SERVICE};
use kreach_net::{Dial, Failure, Stream, Target};
use kreach_os::lock;
use kreach_route::context::AwsChoice;
use kreach_route::hops::{Hop, HopContext, Place, ViaForm, ViaUrl};
use kreach_route::{Connect, Link};
use kreach_values::spec::Problem;
use kreach_values::{Value, input_failure};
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
        Box::new(LeaseHop { spec: self.clone(), hop, keeper: Mutex::default() })
    }
}

fn parse_address(text: &str) -> Result<IpAddr, Failure> {
    let hint = "give this machine's one public address, or leave it out";
    text.trim().parse().map_err(|_| Failure::invalid("the lease's `address` is not an address").with_hint(hint))
}

struct LeaseHop {
    spec: LeaseSpec,
    hop: HopContext,
    keeper: Mutex<Option<Arc<Keeper>>>,
}

#[async_trait]
impl Connect for LeaseHop {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let context = &self.hop.context;
        let (list, caller) = tokio::try_join!(self.allowlist(), self.caller())?;
        // Nothing is admitted for a cluster that turns out to be a namesake.
        context.turn_to_ask().await;
        // Stored before it is awaited, so that closing the route ends a lease that is half taken.
        let keeper = lock(&self.keeper).insert(Arc::new(Keeper::start(list, caller, context.clone()))).clone();
        if let Err(failure) = keeper.admitted().await {
            keeper.end().await;
            return Err(failure);
        }
        Ok(Arc::new(Admitted { keeper, dial: context.internet.clone() }))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }

    fn leads_anywhere(&self) -> bool {
        true
    }

    async fn close(&self) {
        let keeper = lock(&self.keeper).take();
        if let Some(keeper) = keeper {
            keeper.end().await;
        }
    }
}

impl LeaseHop {
    async fn allowlist(&self) -> Result<Allowlist, Failure> {
        let context = &self.hop.context;
        let gate = context.extension::<Gate>().ok_or_else(|| Failure::invalid("the entry has no `allowlist`"))?;
        match &*gate {
            Gate::Allowlist(path) => {
                let name = context.resolver.optional(self.spec.name.as_ref()).await?;
                kreach_allowlist::read_from(path, name.as_deref()).map_err(input_failure)
            }
            Gate::Eks(spec) => {
                let (aws, name) = spec.locate(context).await?;
                let mut login = context.aws_settings(&AwsChoice::default()).await?;
                login.region = Some(aws.region().to_owned());
                Ok(Allowlist::of_eks(&name, login))
            }
        }
    }

    async fn caller(&self) -> Result<Caller, Failure> {
        let resolver = &self.hop.context.resolver;
        if let Some(address) = resolver.optional(self.spec.address.as_ref()).await? {
            return parse_address(&address).map(Caller::At);
        }
        let service = resolver.optional(self.spec.address_service.as_ref()).await?;
        let service = service.or_else(|| kreach_cloud::variable("KREACH_ADDRESS_SERVICE"));
        Ok(Caller::Ask(service.unwrap_or_else(|| DEFAULT_ADDRESS_SERVICE.to_owned())))
    }
}

struct Admitted {
    keeper: Arc<Keeper>,
    /// The way by which the address service was asked.
    dial: Arc<dyn Dial>,
}

#[async_trait]
impl Link for Admitted {
    async fn open(&self, target: &Target) -> Result<Stream, Failure> {
        tokio::select! {
            dialled = self.dial.dial(target) => dialled.inspect_err(|_| self.keeper.renew_now()),
            never = self.keeper.renew_if_slow() => match never {},
        }
    }
}
