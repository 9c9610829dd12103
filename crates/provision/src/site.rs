//! The cluster, as far as making a way in to it needs.

use http::Method;
use kreach_cloud::aws::eks::{self, EKS};
use kreach_cloud::aws::{Aws, Operation, sts};
use kreach_cloud::path_segment;
use kreach_net::{Failure, Target};
use serde::Deserialize;

#[derive(Debug, Clone)]
pub struct Site {
    pub name: String,
    pub arn: String,
    /// The API server's URL.
    pub endpoint: String,
    pub(crate) server: Target,
    /// A PEM bundle in base64.
    pub(crate) authority: String,
    pub(crate) network: Network,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Network {
    pub vpc_id: String,
    pub subnet_ids: Vec<String>,
    cluster_security_group_id: Option<String>,
    security_group_ids: Vec<String>,
    endpoint_public_access: bool,
    pub endpoint_private_access: bool,
}

impl Network {
    /// The groups in front of the API server, with the one that EKS made first.
    pub(crate) fn security_groups(&self) -> Vec<&String> {
        self.cluster_security_group_id.iter().chain(&self.security_group_ids).collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    arn: String,
    status: String,
    endpoint: Option<String>,
    certificate_authority: Option<eks::CertificateAuthority>,
    #[serde(default)]
    resources_vpc_config: Network,
}

impl Site {
    /// Fails with `Missing` if the cluster does not exist, or has no endpoint yet.
    pub async fn describe(aws: &Aws, name: &str) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Reply {
            cluster: Described,
        }
        let operation = Operation::read(EKS, "DescribeCluster", eks::cluster_resource(aws, name));
        let path = format!("/clusters/{}", path_segment(name));
        let cluster = match aws.rest_json::<Reply>(&operation, Method::GET, &path, None).await {
            Err(error) if error.code() == Some("ResourceNotFoundException") => {
                let message = format!("there is no EKS cluster {name} in {}", sts::whereabouts(aws).await);
                return Err(Failure::missing(message).with_hint("check its name, region and profile"));
            }
            reply => reply?.cluster,
        };
        let authority = cluster.certificate_authority.and_then(|authority| authority.data);
        let (endpoint, authority) = cluster.endpoint.zip(authority).ok_or_else(|| {
            Failure::missing(format!("the EKS cluster {name} has no endpoint: its status is {}", cluster.status))
        })?;
        let server = Target::of_url(&endpoint)?;
        Ok(Self {
            name: name.to_owned(),
            arn: cluster.arn,
            endpoint,
            server,
            authority,
            network: cluster.resources_vpc_config,
        })
    }

    /// The ARN that a cluster of this name has or had, in the caller's account and region.
    pub async fn arn_of(aws: &Aws, name: &str) -> Result<String, Failure> {
        let account = sts::caller_identity(aws).await?.account;
        Ok(format!("arn:{}:eks:{}:{account}:cluster/{name}", aws.partition().id, aws.region()))
    }

    pub fn has_public_endpoint(&self) -> bool {
        self.network.endpoint_public_access
    }
}
