//! The `lambda` hop. A function accepts no connections, so this hop carries requests rather than bytes: each stream
//! ends in a local TLS [`server`], and each request there becomes an invocation of the [`relay`].
//!
//! The [`carrier`] decides what may be sent again. A [`watch`] or a followed log ([`logs`]) is joined together from
//! many short invocations. The [`Facade`] shows clients the local server in place of the real one.

mod carrier;
mod crowding;
mod facade;
mod follower;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod herald;
mod identity;
pub(crate) mod logs;
mod outlet;
mod query;
mod relay;
mod reply;
mod server;
mod setback;
mod status;
pub(crate) mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use carrier::Carrier;
pub(crate) use facade::Facade;
pub use identity::LocalIdentity;
use kreach_cloud::aws::lambda::{Delivery, Function};
use kreach_net::{Failure, Target};
use kreach_route::context::AwsChoice;
use kreach_route::hops::{Hop, HopContext, Place};
use kreach_route::{Connect, Link, Stateless};
use kreach_values::Value;
use kreach_values::spec::Problem;
use relay::Relay;
use schemars::JsonSchema;
use serde::Deserialize;
use server::Server;

const DEFAULT_CONCURRENCY: usize = 32;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct LambdaSpec {
    /// A name or an ARN, with or without `:ALIAS`. An ARN brings its own region.
    function: Value,
    /// The function's region. Without it: the cluster's.
    region: Option<Value>,
    /// The AWS profile to call it with. Without it: the cluster's.
    profile: Option<Value>,
    /// A role to assume for that. Without it: the cluster's.
    role_arn: Option<Value>,
    /// The most requests at once, besides watches and followed logs. Without it: 32.
    concurrency: Option<Value>,
    /// With `false`, use plain Invoke without trying InvokeWithResponseStream first.
    streaming: Option<bool>,
}

impl LambdaSpec {
    pub(crate) fn connector(&self, hop: HopContext, facade: Option<Arc<Facade>>) -> Box<dyn Connect> {
        Box::new(LambdaHop { spec: self.clone(), hop, facade })
    }

    pub(crate) fn named(function: &str) -> Self {
        let (region, profile, role_arn, concurrency, streaming) = Default::default();
        Self { function: function.into(), region, profile, role_arn, concurrency, streaming }
    }
}

impl Hop for LambdaSpec {
    fn label(&self) -> String {
        let function = self.function.literal().and_then(|name| name.parse::<Function>().ok());
        function.map_or_else(|| "lambda".to_owned(), |function| format!("lambda {function}"))
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if place.after.is_some() {
            return Err(Problem::new(
                "`lambda` carries requests, not connections, so no hop can follow it",
                "make it the last hop, or use `ssm` in its place",
            ));
        }
        self.function.check(str::parse::<Function>)?;
        self.concurrency.iter().try_for_each(|value| value.check(parse_concurrency))
    }

    fn values(&self) -> Vec<&Value> {
        let optional = [&self.region, &self.profile, &self.role_arn, &self.concurrency];
        optional.into_iter().flatten().chain([&self.function]).collect()
    }

    fn ends_tls(&self) -> bool {
        true
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        self.connector(hop, None)
    }
}

fn parse_concurrency(text: &str) -> Result<usize, Failure> {
    let number = text.trim().parse().ok().filter(|number| (1..=1000).contains(number));
    number
        .ok_or_else(|| Failure::invalid("the `concurrency` is out of range").with_hint("give a number from 1 to 1000"))
}

struct LambdaHop {
    spec: LambdaSpec,
    hop: HopContext,
    facade: Option<Arc<Facade>>,
}

#[async_trait]
impl Connect for LambdaHop {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let (spec, context) = (&self.spec, &self.hop.context);
        let facade = self.facade.clone().ok_or_else(|| Failure::invalid("it leads only to an API server"))?;
        let function: Function = context.resolver.text(&spec.function).await?.parse()?;
        let concurrency = context.resolver.optional(spec.concurrency.as_ref()).await?;
        let concurrency = concurrency.as_deref().map_or(Ok(DEFAULT_CONCURRENCY), parse_concurrency)?;

        let region = function.region().map(Value::from).or_else(|| spec.region.clone());
        let choice = AwsChoice { region, profile: spec.profile.clone(), role_arn: spec.role_arn.clone() };
        let mut aws = context.aws(&choice).await?;
        if self.hop.before.is_some() {
            aws = aws.through(self.hop.dial())?;
        }
        let delivery = if spec.streaming == Some(false) { Delivery::Whole } else { Delivery::Streamed };
        let relay = Relay::wake(aws, function, facade.clone(), delivery, &*context.ui).await?;
        let carrier = Carrier::new(relay, facade, context.ui.clone(), concurrency);
        Ok(Arc::new(Stateless(Server::new(carrier)?)))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }
}
