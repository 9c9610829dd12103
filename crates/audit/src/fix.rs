//! The allowlist that would close an open cluster, as a file for someone to review.

use std::io;

use ipnet::IpNet;
use kreach_allowlist::Coverage;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::finding::Rule;
use crate::report::Report;

const MAX_NAME_CHARS: usize = 40;

pub struct Fix {
    pub file_name: String,
    pub text: String,
}

impl Report {
    /// One for each cluster whose ranges are a finding that is not accepted.
    pub fn fixes(&self) -> io::Result<Vec<Fix>> {
        let is_of_ranges = |rule| matches!(rule, Rule::OpenEndpoint | Rule::WideRange);
        let open = self.findings().filter(|(_, finding)| finding.accepted.is_none() && is_of_ranges(finding.rule));
        open.map(|(cluster, _)| Fix::of(cluster)).collect()
    }
}

impl Fix {
    fn of(cluster: &Cluster) -> io::Result<Self> {
        let name = name_for(cluster);
        let (kept, dropped): (Vec<IpNet>, Vec<IpNet>) =
            cluster.ranges().iter().partition(|range| is_kept(range, cluster));
        let listed = kept.iter().map(|range| json!({ "cidr": range, "description": "listed before" }));
        let from: Vec<Value> = [json!({ "ownNAT": {} })].into_iter().chain(listed).collect();
        let allowlist = json!({
            "apiVersion": "kreach.dev/v1alpha1",
            "kind": "APIAllowlist",
            "metadata": { "name": name },
            "spec": { "target": { cluster.cloud.service(): cluster.target }, "exclusive": true, "from": from },
        });
        let comment = [
            format!("For {}. Nothing has been applied.", cluster.id.escape_debug()),
            format!("It takes away {}.", dropped.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ")),
            "`ownNAT` stands for the cluster's own NAT addresses. If it has none, put its way out there.".to_owned(),
            "Add the ranges that your people and pipelines come from, and then run:".to_owned(),
            format!("  kreach allowlist plan -f {name}.yaml"),
        ];
        let comment: String = comment.iter().map(|line| format!("# {line}\n")).collect();
        let yaml = serde_saphyr::to_string(&allowlist).map_err(io::Error::other)?;
        Ok(Self { file_name: format!("{name}.yaml"), text: comment + &yaml })
    }
}

/// Ranges are kept from the narrowest up, for as long as they are not vast together.
fn is_kept(range: &IpNet, cluster: &Cluster) -> bool {
    let is_as_narrow =
        |other: &&IpNet| other.addr().is_ipv4() == range.addr().is_ipv4() && other.prefix_len() >= range.prefix_len();
    !cluster.ranges().iter().filter(is_as_narrow).copied().collect::<Coverage>().is_vast()
}

/// The digest tells namesakes in other accounts and regions apart.
fn name_for(cluster: &Cluster) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let name: String = cluster.name.chars().map(plain).take(MAX_NAME_CHARS).collect();
    format!("{}-{name}-{}", cluster.cloud.service(), kreach_k8s::digest(&cluster.id))
}
