//! The `lambda` hop. A function accepts no connections, so this hop carries requests rather than bytes: each stream
//! ends in a local TLS [`Front`], whose [`carrier`] makes each request an invocation of the [`relay`].

mod carrier;
mod errors;
mod exec;
mod relay;
mod reply;
mod throttling;

use std::sync::Arc;

use async_trait::async_trait;
use carrier::LambdaCarrier;
use kreach_cloud::aws::lambda::{Delivery, Function};
use kreach_front::Front;
use kreach_net::{Dial, Failure, Stream, Target};
use kreach_route::context::AwsChoice;
use kreach_route::hops::{Hop, HopContext, Place, ViaForm, ViaUrl};
use kreach_route::{Connect, Link};
use kreach_values::Value;
use kreach_values::spec::Problem;
use relay::Relay;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::LocalSource;

const DEFAULT_CONCURRENCY: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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

    fn via_form() -> Option<ViaForm<Self>> {
        let parse = |url: ViaUrl<'_>| {
            let function = url.rest.into();
            Ok(Self { function, region: None, profile: None, role_arn: None, concurrency: None, streaming: None })
        };
        Some(ViaForm { schemes: &["lambda"], usage: &["lambda://FUNCTION"], parse })
    }

    fn ends_tls(&self) -> bool {
        true
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(LambdaHop { spec: self.clone(), hop })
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
}

#[async_trait]
impl Connect for LambdaHop {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let spec = &self.spec;
        let context = &self.hop.context;
        let source =
            context.extension::<LocalSource>().ok_or_else(|| Failure::invalid("it leads only to an API server"))?;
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
        let relay = Relay::wake(aws, function, source.clone(), delivery, &*context.ui).await?;
        let fell_back = spec.streaming != Some(false) && !relay.streams();
        let carrier = LambdaCarrier::new(relay, source.clone(), context.ui.clone(), concurrency);
        let front = Front::new(&source.identity, Arc::new(carrier), context.ui.clone())?;
        Ok(Arc::new(LambdaLink { front, fell_back }))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }
}

struct LambdaLink {
    front: Front,
    /// It was to stream, and could not.
    fell_back: bool,
}

#[async_trait]
impl Link for LambdaLink {
    async fn open(&self, target: &Target) -> Result<Stream, Failure> {
        self.front.dial(target).await
    }

    fn obstacle_to_streaming(&self) -> Option<&'static str> {
        self.fell_back.then_some("Lambda does not stream to this caller, so kreach uses plain Invoke")
    }
}
