//! The APIAllowlist object, as a file and the API server both hold it. Its doc comments are the CRD's descriptions.
//!
//! Choices are optional fields rather than enums, so that an object that was stored under a looser schema can be read,
//! and one bad object cannot stop a watch. `check` says what is wrong with it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kreach_cloud::aws::AwsSettings;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

pub(super) type Tags = BTreeMap<String, String>;

/// Kubernetes refuses a schema that forbids unknown fields, but a misspelled key in a file must not pass.
macro_rules! strict {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        #[schemars(!deny_unknown_fields)]
        $item
    )*};
}

strict! {
    /// Who may connect to a Kubernetes API endpoint.
    #[derive(CustomResource)]
    #[kube(group = "kreach.dev", version = "v1alpha1", kind = "APIAllowlist", root = "Allowlist", status = "Status")]
    #[kube(doc = "The source ranges that may connect to a Kubernetes API endpoint.")]
    #[kube(printcolumn = r#"{"name":"Target","type":"string","jsonPath":".status.target"}"#)]
    #[kube(printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#)]
    #[kube(printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[0].reason"}"#)]
    pub struct Spec {
        pub target: TargetSpec,
        /// By default the load balancer's only listener, or else 6443 unless the group's rules suggest another. EKS,
        /// AKS and GKE always use 443.
        #[schemars(range(min = 1))]
        pub port: Option<u16>,
        #[schemars(length(min = 1, max = schema::MAX_SOURCES))]
        pub from: Vec<Source>,
        /// Also remove the ranges on this port that others made.
        #[serde(default)]
        pub exclusive: bool,
    }

    /// What stands in front of the endpoint. Give exactly one.
    #[schemars(transform = schema::target)]
    pub struct TargetSpec {
        pub aws: Option<GroupTarget>,
        pub outscale: Option<GroupTarget>,
        pub eks: Option<EksTarget>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub aks: Option<AksTarget>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub gke: Option<GkeTarget>,
        #[serde(rename = "clusterAPI")]
        pub cluster_api: Option<ClusterApiTarget>,
    }

    /// A security group: by id, by tags or by its load balancer.
    #[schemars(transform = schema::group)]
    pub struct GroupTarget {
        pub region: Option<String>,
        pub profile: Option<String>,
        /// AWS only.
        #[serde(rename = "roleARN")]
        pub role_arn: Option<String>,
        #[schemars(length(min = 1))]
        pub security_group: Option<String>,
        pub security_group_tags: Option<Tags>,
        #[schemars(length(min = 1))]
        pub load_balancer: Option<String>,
        /// The group's quota of inbound rules. By default 60 on AWS, and what Outscale reports.
        pub max_rules: Option<u16>,
    }

    /// The public endpoint of an EKS cluster.
    pub struct EksTarget {
        pub region: Option<String>,
        pub profile: Option<String>,
        #[serde(rename = "roleARN")]
        pub role_arn: Option<String>,
        #[schemars(length(min = 1))]
        pub name: String,
    }

    /// The authorized IP ranges of an AKS cluster.
    pub struct AksTarget {
        /// By default that of the login.
        #[schemars(length(min = 1))]
        pub subscription: Option<String>,
        #[serde(alias = "resource-group")]
        #[schemars(length(min = 1))]
        pub resource_group: String,
        #[schemars(length(min = 1))]
        pub name: String,
    }

    /// The authorized networks of a GKE cluster.
    pub struct GkeTarget {
        /// By default that of the login.
        #[schemars(length(min = 1))]
        pub project: Option<String>,
        /// Its region or zone.
        #[schemars(length(min = 1))]
        pub location: String,
        #[schemars(length(min = 1))]
        pub name: String,
    }

    /// A Cluster API infrastructure object, which gives the network, the load balancer and the credentials.
    pub struct ClusterApiTarget {
        /// OscCluster or AWSCluster.
        #[schemars(extend("enum" = schema::CLUSTER_API_KINDS))]
        pub kind: String,
        #[schemars(length(min = 1))]
        pub namespace: String,
        #[schemars(length(min = 1))]
        pub name: String,
        /// The group's quota of inbound rules.
        pub max_rules: Option<u16>,
    }

    /// Give exactly one of cidr, ownNAT and nat.
    #[schemars(transform = schema::source)]
    pub struct Source {
        /// A range, or one address.
        #[schemars(transform = schema::cidr)]
        pub cidr: Option<String>,
        #[serde(rename = "ownNAT")]
        pub own_nat: Option<OwnNat>,
        pub nat: Option<Nat>,
        pub description: Option<String>,
        /// The cluster's nodes come from here: for networks whose way out is not a NAT gateway of their own.
        #[serde(default)]
        pub nodes: bool,
    }

    /// The NAT gateways of the target's own network.
    pub struct OwnNat {}

    /// The NAT gateways of another network. Give exactly one cloud.
    #[schemars(transform = schema::nat)]
    pub struct Nat {
        pub aws: Option<AwsNat>,
        pub outscale: Option<OutscaleNat>,
    }

    /// Gateways that match everything given.
    #[schemars(transform = schema::aws_nat)]
    pub struct AwsNat {
        pub region: Option<String>,
        pub profile: Option<String>,
        #[serde(rename = "roleARN")]
        pub role_arn: Option<String>,
        #[schemars(length(min = 1))]
        pub vpc: Option<String>,
        pub vpc_tags: Option<Tags>,
        #[schemars(inner(length(min = 1)))]
        pub gateways: Option<Vec<String>>,
        pub gateway_tags: Option<Tags>,
    }

    /// NAT services that match everything given.
    #[schemars(transform = schema::outscale_nat)]
    pub struct OutscaleNat {
        pub region: Option<String>,
        pub profile: Option<String>,
        #[schemars(length(min = 1))]
        pub net: Option<String>,
        pub net_tags: Option<Tags>,
        #[schemars(inner(length(min = 1)))]
        pub gateways: Option<Vec<String>>,
        pub gateway_tags: Option<Tags>,
    }
}

impl Allowlist {
    /// One that only names an EKS cluster, which is enough for a lease.
    pub fn of_eks(name: &str, login: AwsSettings) -> Self {
        let AwsSettings { region, profile, role_arn } = login;
        let eks = Some(EksTarget { region, profile, role_arn, name: name.to_owned() });
        Self::new("lease", Spec { target: TargetSpec { eks, ..TargetSpec::default() }, ..Spec::default() })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    #[schemars(schema_with = "kreach_operator::conditions_schema")]
    pub conditions: Vec<Condition>,
    pub target: String,
    /// What the port admitted when it was last read, and why.
    pub admitted: Vec<Admitted>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Admitted {
    pub source: String,
    pub why: String,
}
