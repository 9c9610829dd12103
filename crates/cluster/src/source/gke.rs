//! `gke` clusters: an open endpoint and its CA from GKE, and the caller's own access token.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_google::gke::{self, Cluster, ClusterName};
use kreach_net::Failure;
use kreach_net::tls::Trust;
use kreach_route::context::Context;
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{ApiServer, Credential, Source, SourceSpec, Way, decode_pem};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct GkeSpec {
    /// The cluster's name in GKE.
    name: Value,
    /// Its region or zone.
    location: Value,
    /// Without it: that of your environment, or of gcloud.
    project: Option<Value>,
    /// Which endpoint to use. Without it: the first that is open of `private` and `dns` behind hops, and of `dns` and
    /// `public` with no hop.
    endpoint: Option<GkeEndpoint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum GkeEndpoint {
    /// Its address inside its network.
    Private,
    /// Its address on the internet.
    Public,
    /// Its name under gke.goog, which Google serves to those whom IAM allows.
    Dns,
}

impl GkeSpec {
    pub fn named(ClusterName { project, location, name }: &ClusterName) -> Self {
        let project = Some(project.as_str().into());
        Self { name: name.as_str().into(), location: location.as_str().into(), project, endpoint: None }
    }
}

impl SourceSpec for GkeSpec {
    fn label(&self) -> String {
        super::label("gke", [&self.name, &self.location].into_iter().chain(&self.project))
    }

    fn check(&self) -> Result<(), Problem> {
        let written = |value: Option<&Value>| value.and_then(Value::literal).unwrap_or("unknown").to_owned();
        let [project, location, name] = [self.project.as_ref(), Some(&self.location), Some(&self.name)].map(written);
        Ok(ClusterName::new(&project, &location, &name).map(drop)?)
    }

    fn build(&self, context: &Arc<Context>, way: Way) -> Box<dyn Source> {
        self.project.iter().for_each(|project| context.resolver.set_google_project(project.clone()));
        Box::new(Gke { spec: self.clone(), context: context.clone(), way, looking_up: Mutex::default() })
    }
}

struct Gke {
    spec: GkeSpec,
    context: Arc<Context>,
    way: Way,
    /// Held during a look-up, which replaces a token that turns out to be revoked.
    looking_up: Mutex<()>,
}

#[async_trait]
impl Source for Gke {
    async fn server(&self) -> Result<ApiServer, Failure> {
        let _looking_up = self.looking_up.lock().await;
        let resolver = &self.context.resolver;
        let (project, location, name) = tokio::try_join!(
            resolver.google_project(),
            resolver.text(&self.spec.location),
            resolver.text(&self.spec.name)
        )?;
        let whole = ClusterName::new(&project, &location, &name)?;
        let cluster = gke::describe(&resolver.clouds().google()?, &whole).await?;
        let choices = self.choices();
        let Some((endpoint, address)) = choices.iter().find_map(|it| Some((*it, it.address_in(&cluster)?))) else {
            return Err(no_way_in(&cluster, &choices));
        };
        let trust = match endpoint {
            GkeEndpoint::Dns => Trust::System,
            _ => Trust::Bundle(decode_pem("the cluster's CA", &cluster.master_auth.cluster_ca_certificate)?),
        };
        // gcloud gives all three this name.
        let known = format!("gke_{project}_{location}_{name}");
        Ok(ApiServer::new(address, trust)?.known_as(&known, &known, &known))
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        let google = self.context.resolver.clouds().google()?;
        google.token().await?;
        drop(self.looking_up.lock().await);
        let token = google.token().await?;
        Ok(Credential::new(Some(token.secret), None, token.expires))
    }

    async fn forget_credential(&self) {
        if let Ok(google) = self.context.resolver.clouds().google() {
            google.forget_token().await;
        }
    }
}

impl Gke {
    /// The best first.
    fn choices(&self) -> Vec<GkeEndpoint> {
        match (self.spec.endpoint, self.way) {
            (Some(chosen), _) => vec![chosen],
            (None, Way::Direct) => vec![GkeEndpoint::Dns, GkeEndpoint::Public],
            (None, Way::Leased) => vec![GkeEndpoint::Public],
            (None, Way::Routed) => vec![GkeEndpoint::Private, GkeEndpoint::Dns],
        }
    }
}

impl GkeEndpoint {
    fn address_in(self, cluster: &Cluster) -> Option<&str> {
        match self {
            Self::Private => cluster.private_endpoint(),
            Self::Public => cluster.public_endpoint(),
            Self::Dns => cluster.dns_endpoint(),
        }
    }

    /// Its name, and the option of `gcloud container clusters update` that opens it.
    fn name_and_option(self) -> (&'static str, &'static str) {
        match self {
            Self::Private => ("private", "--enable-ip-access"),
            Self::Public => ("public", "--enable-ip-access --no-enable-private-endpoint"),
            Self::Dns => ("DNS", "--enable-dns-access"),
        }
    }
}

fn no_way_in(cluster: &Cluster, closed: &[GkeEndpoint]) -> Failure {
    let name = &cluster.name;
    if cluster.status == "PROVISIONING" {
        return Failure::missing(format!("the GKE cluster {name} has no endpoint yet"));
    }
    let (doors, options): (Vec<_>, Vec<_>) = closed.iter().map(|it| it.name_and_option()).unzip();
    let mut hint = format!("open one with `gcloud container clusters update {name}` and {}", options.join(", or "));
    if cluster.private_endpoint().is_some() {
        hint += "; or reach its private one, with `via: [{iap: …}, {ssh: {}}]`";
    }
    Failure::rejected(format!("the GKE cluster {name} has no open {} endpoint", doors.join(" or "))).with_hint(hint)
}
