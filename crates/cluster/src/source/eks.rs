//! `eks` clusters: the endpoint and CA from DescribeCluster, and a token signed in process.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_cloud::aws::{Aws, eks, sts};
use kreach_net::Failure;
use kreach_net::tls::Trust;
use kreach_route::context::{AwsChoice, Context};
use kreach_route::hops::ssm::EksName;
use kreach_values::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{ApiServer, AwsLogin, Credential, Source, SourceSpec, Way, decode_pem};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct EksSpec {
    /// The cluster's name in EKS, or its ARN, which also fixes its region and its account.
    name: Value,
    /// Without it: the region of your environment or profile.
    region: Option<Value>,
    /// An AWS profile. Without it: the standard chain of credentials.
    profile: Option<Value>,
    /// A role to assume first.
    role_arn: Option<Value>,
    /// The id of a local cluster on Outposts. Without it: the one that DescribeCluster gives.
    cluster_id: Option<Value>,
}

impl EksSpec {
    /// With the region and credentials of the environment.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), region: None, profile: None, role_arn: None, cluster_id: None }
    }

    /// The cluster's own name, even if `text` is its ARN.
    pub fn short_name(text: &str) -> &str {
        region_and_name(text).map_or(text, |(_, name)| name)
    }

    pub(crate) async fn locate(&self, context: &Context) -> Result<(Aws, String), Failure> {
        let (aws, written) = tokio::try_join!(context.default_aws(), context.resolver.text(&self.name))?;
        match region_and_name(&written) {
            Some((region, name)) => Ok((aws.in_region(region)?, name.to_owned())),
            None => Ok((aws, written)),
        }
    }
}

/// Of `arn:PARTITION:eks:REGION:ACCOUNT:cluster/NAME`.
fn region_and_name(arn: &str) -> Option<(&str, &str)> {
    match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "eks", region, _, resource] => Some((region, resource.strip_prefix("cluster/")?)),
        _ => None,
    }
}

impl SourceSpec for EksSpec {
    fn label(&self) -> String {
        super::label("eks", [&self.name].into_iter().chain(&self.region))
    }

    fn aws(&self) -> AwsChoice {
        let of_arn = self.name.literal().and_then(region_and_name).map(|(region, _)| region.into());
        AwsChoice {
            region: of_arn.or_else(|| self.region.clone()),
            profile: self.profile.clone(),
            role_arn: self.role_arn.clone(),
        }
    }

    fn build(&self, context: &Arc<Context>, _: Way) -> Box<dyn Source> {
        let name =
            Arc::new(EksName(self.name.literal().map_or_else(|| self.name.clone(), |it| Self::short_name(it).into())));
        context.set_extension(&name);
        Box::new(Eks { spec: self.clone(), context: context.clone(), _name: name, outpost_id: Mutex::default() })
    }
}

struct Eks {
    spec: EksSpec,
    context: Arc<Context>,
    /// The context offers it to hops for as long as this holds it.
    _name: Arc<EksName>,
    /// From the last look-up. It is locked during one, so that a token that is wanted at the same time waits for it.
    /// A token by itself causes no look-up, and so needs no permission.
    outpost_id: Mutex<Option<String>>,
}

#[async_trait]
impl Source for Eks {
    async fn server(&self) -> Result<ApiServer, Failure> {
        let mut outpost_id = self.outpost_id.lock().await;
        let (aws, name) = self.spec.locate(&self.context).await?;
        let cluster = match eks::describe_cluster(&aws, &name).await {
            Err(error) if error.code() == Some("ResourceNotFoundException") => {
                return Err(Failure::missing(format!(
                    "there is no EKS cluster {name} in {}",
                    sts::whereabouts(&aws).await
                ))
                .with_hint("check its name, region and profile"));
            }
            described => described?,
        };
        let written = self.context.resolver.text(&self.spec.name).await?;
        if written != name && written != cluster.arn {
            return Err(Failure::invalid(format!("your AWS login leads to {}, and not to {written}", cluster.arn))
                .with_hint("choose a profile of that cluster's account"));
        }
        *outpost_id = cluster.outpost_id().map(str::to_owned);
        match cluster.endpoint.zip(cluster.certificate_authority.and_then(|authority| authority.data)) {
            Some((url, authority)) => {
                let server = ApiServer::new(&url, Trust::Bundle(decode_pem("the cluster's CA", &authority)?))?;
                let role_arn = self.context.resolver.optional(self.spec.role_arn.as_ref()).await?;
                let login = AwsLogin { profile: aws.profile()?.map(str::to_owned), role_arn };
                Ok(server.known_by_arn(&cluster.arn, login))
            }
            None => Err(Failure::missing(format!(
                "the EKS cluster {name} in {} has no endpoint: its status is {}",
                sts::whereabouts(&aws).await,
                cluster.status
            ))),
        }
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        let (aws, name) = self.spec.locate(&self.context).await?;
        let id = match self.context.resolver.optional(self.spec.cluster_id.as_ref()).await? {
            Some(id) => Some(id),
            None => self.outpost_id.lock().await.clone(),
        };
        let token = eks::token(&aws, &id.unwrap_or(name)).await?;
        Ok(Credential::new(Some(token.value), None, Some(token.expires)))
    }
}
