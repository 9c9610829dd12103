//! Finds the allowlist and the address, and connects once the one admits the other.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use kreach_allowlist::{Allowlist, Caller, DEFAULT_ADDRESS_SERVICE};
use kreach_net::{Dial, Failure, Stream, Target};
use kreach_os::lock;
use kreach_route::context::AwsChoice;
use kreach_route::hops::HopContext;
use kreach_route::{Connect, Link};
use kreach_values::input_failure;

use super::keeper::Keeper;
use super::{Gate, LeaseSpec, parse_address};

pub(super) fn build(spec: &LeaseSpec, hop: HopContext) -> Box<dyn Connect> {
    Box::new(LeaseHop { spec: spec.clone(), hop, keeper: Mutex::default() })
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
