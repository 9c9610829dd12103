//! A GKE cluster as the API describes it, and which of its doors are open. An address in the description does not
//! prove that its door is. The API leaves out whatever is false or empty.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub name: String,
    pub location: String,
    pub status: String,
    pub etag: String,
    pub master_auth: MasterAuth,
    pub network_config: NetworkConfig,
    endpoint: String,
    control_plane_endpoints_config: Endpoints,
    private_cluster_config: OlderEndpoints,
    master_authorized_networks_config: AuthorizedNetworks,
    fleet: Fleet,
}

/// The API's also holds a client key, which is never read.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MasterAuth {
    /// PEM, in base64.
    pub cluster_ca_certificate: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NetworkConfig {
    /// `projects/P/global/networks/N`.
    pub network: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Endpoints {
    ip_endpoints_config: Option<IpEndpoints>,
    dns_endpoint_config: DnsEndpoint,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct IpEndpoints {
    enabled: bool,
    enable_public_endpoint: bool,
    public_endpoint: String,
    private_endpoint: String,
    authorized_networks_config: Option<AuthorizedNetworks>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DnsEndpoint {
    endpoint: String,
    allow_external_traffic: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct OlderEndpoints {
    /// It means that there is no public one.
    enable_private_endpoint: bool,
    private_endpoint: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Fleet {
    membership: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AuthorizedNetworks {
    /// Without it, everyone is admitted.
    pub enabled: bool,
    pub cidr_blocks: Vec<CidrBlock>,
    /// Any customer of Google Cloud is admitted.
    pub gcp_public_cidrs_access_enabled: bool,
    /// The list governs the private endpoint too.
    pub private_endpoint_enforcement_enabled: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CidrBlock {
    pub cidr_block: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub display_name: String,
}

/// Each gives the door's address if it is open, and the cluster is far enough along to have one.
impl Cluster {
    pub fn private_endpoint(&self) -> Option<&str> {
        let older = &self.private_cluster_config.private_endpoint;
        match &self.control_plane_endpoints_config.ip_endpoints_config {
            Some(ip) if !ip.enabled => None,
            Some(ip) => first_given([&ip.private_endpoint, older]),
            None => first_given([older]),
        }
    }

    pub fn public_endpoint(&self) -> Option<&str> {
        let own = self.control_plane_endpoints_config.ip_endpoints_config.iter().map(|ip| &ip.public_endpoint);
        first_given(own.chain([&self.endpoint])).filter(|_| self.has_public_endpoint())
    }

    pub fn dns_endpoint(&self) -> Option<&str> {
        let dns = &self.control_plane_endpoints_config.dns_endpoint_config;
        first_given([&dns.endpoint]).filter(|_| dns.allow_external_traffic)
    }
}

impl Cluster {
    pub fn has_public_endpoint(&self) -> bool {
        match &self.control_plane_endpoints_config.ip_endpoints_config {
            Some(ip) => ip.enabled && ip.enable_public_endpoint,
            None => !self.private_cluster_config.enable_private_endpoint,
        }
    }

    pub fn authorized_networks(&self) -> &AuthorizedNetworks {
        let ip = self.control_plane_endpoints_config.ip_endpoints_config.as_ref();
        ip.and_then(|ip| ip.authorized_networks_config.as_ref()).unwrap_or(&self.master_authorized_networks_config)
    }

    /// A fleet's Connect gateway leads to its members.
    pub fn is_in_a_fleet(&self) -> bool {
        !self.fleet.membership.is_empty()
    }
}

fn first_given<'a>(texts: impl IntoIterator<Item = &'a String>) -> Option<&'a str> {
    texts.into_iter().map(String::as_str).find(|text| !text.is_empty())
}
