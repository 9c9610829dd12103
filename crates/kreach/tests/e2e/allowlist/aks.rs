//! AKS's `authorizedIPRanges`.

use anyhow::{Result, ensure};
use kreach_lab::azure::{Azure, SUBSCRIPTION, resource_id};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, Outcome, tests};
use serde_json::{Value, json};

use super::site::{NAT, OFFICE, USUAL, run_on, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        an_open_cluster_is_closed_with_its_nodes_guarded_and_never_left_empty,
        a_stale_write_loses_no_change_and_makes_no_cluster,
        a_failed_update_never_looks_applied,
        each_way_out_is_discovered,
    ]
}

pub(super) struct Aks {
    pub azure: Azure,
    pub laptop: Laptop,
    id: String,
}

pub(super) fn target() -> String {
    format!("aks: {{ subscription: {SUBSCRIPTION}, resourceGroup: data, name: web }}")
}

impl Aks {
    /// Its load balancer leaves through [`NAT`].
    pub(super) fn new(lab: &Lab, listed: &[&str]) -> Result<Self> {
        let id = resource_id("data", "Microsoft.ContainerService/managedClusters", "web");
        let aks = Self { azure: Azure::start(lab)?, laptop: Laptop::new(lab)?, id };
        aks.azure.log_in(&aks.laptop);
        let address = aks.network("publicIPAddresses", "out", json!({ "ipAddress": "52.0.0.10" }));
        aks.set("networkProfile", json!({ "loadBalancerProfile": { "effectiveOutboundIPs": [address] } }));
        aks.set("apiServerAccessProfile", json!({ "authorizedIPRanges": listed, "disableRunCommand": true }));
        Ok(aks)
    }

    /// Gives a reference to the new resource.
    fn network(&self, kind: &str, name: &str, properties: Value) -> Value {
        let id = resource_id("nodes", &format!("Microsoft.Network/{kind}"), name);
        self.azure.arm.update(&id, |resource| *resource = json!({ "id": id, "name": name, "properties": properties }));
        json!({ "id": id })
    }

    fn set(&self, property: &str, value: Value) {
        self.azure.arm.update_cluster(&self.id, |cluster| cluster["properties"][property] = value);
    }

    fn described(&self) -> Value {
        self.azure.arm.describe(&self.id)
    }

    pub(super) fn lists(&self, expected: &[&str]) -> Result<()> {
        let listed = self.described()["properties"]["apiServerAccessProfile"]["authorizedIPRanges"].take();
        same(serde_json::from_value(listed)?, expected)
    }

    fn run(&self, rest: &str, line: &str, status: i32) -> Result<Outcome> {
        run_on(&self.laptop, &target(), rest, line)?.exited(status)
    }

    fn writes(&self) -> usize {
        self.azure.arm.clusters(|clusters| clusters.writes)
    }
}

fn an_open_cluster_is_closed_with_its_nodes_guarded_and_never_left_empty(lab: &Lab) -> Result<()> {
    let aks = Aks::new(lab, &[])?;
    let before = aks.described();
    aks.run(USUAL, "plan", 3)?.says("would still admit everyone")?;
    aks.run("from: [{ cidr: 81.2.69.0/24 }], exclusive: true", "apply --yes", 1)?
        .says("cuts off the cluster's nodes")?;
    aks.run("from: [{ ownNAT: {} }], exclusive: true", "apply --yes", 1)?.says("cuts off the caller")?;
    aks.run("from: [{ cidr: 10.0.0.0/8 }]", "apply --yes", 1)?.says("no private range")?;
    for _ in 0..2 {
        aks.run(&format!("{USUAL}, exclusive: true"), "apply --yes", 0)?;
    }
    aks.lists(&[NAT, OFFICE])?;
    let after = aks.described();
    ensure!(aks.writes() == 1 && after["tags"]["team"] == "data");
    ensure!(after["properties"]["agentPoolProfiles"] == before["properties"]["agentPoolProfiles"]);
    aks.run(USUAL, "audit", 0)?;
    aks.run(USUAL, "remove --yes --force", 1)?.says("would be empty, which admits everyone")?;
    aks.run(USUAL, "lease 8.8.8.8 --for 1h --yes", 2)?;

    aks.set("apiServerAccessProfile", json!({ "authorizedIPRanges": [NAT, OFFICE, "7.7.7.7"] }));
    aks.run(USUAL, "audit", 3)?.says("run-command has a side door")?;
    aks.run(USUAL, "remove --yes --force", 0)?;
    aks.lists(&["7.7.7.7"])?;
    ensure!(aks.described()["tags"] == before["tags"]);
    aks.set("apiServerAccessProfile", json!({ "enablePrivateCluster": true }));
    aks.run(USUAL, "apply --yes", 1)?.says("no public endpoint").map(drop)
}

fn a_stale_write_loses_no_change_and_makes_no_cluster(lab: &Lab) -> Result<()> {
    let aks = Aks::new(lab, &["7.7.7.7/32"])?;
    aks.azure.arm.clusters(|clusters| {
        clusters.busy = 1;
        clusters.overtake = Some(|mut cluster| {
            cluster["properties"]["apiServerAccessProfile"]["authorizedIPRanges"] = json!(["8.8.8.8/32"]);
            Some(cluster)
        });
    });
    aks.run(USUAL, "apply --yes", 0)?;
    aks.lists(&["8.8.8.8/32", NAT, OFFICE])?;

    let more = "from: [{ cidr: 81.2.69.0/24 }, { ownNAT: {} }, { cidr: 9.9.9.9 }]";
    aks.azure.arm.update_cluster(&aks.id, |cluster| cluster["eTag"] = Value::Null);
    aks.run(more, "apply --yes", 1)?.says("no eTag")?;
    aks.azure.arm.update_cluster(&aks.id, |cluster| cluster["eTag"] = "1".into());
    aks.azure.arm.clusters(|clusters| clusters.overtake = Some(|_| None));
    aks.run(more, "apply --yes", 1)?.says("ResourceNotFound")?;
    ensure!(aks.described().is_null(), "the cluster was made anew");
    Ok(())
}

fn a_failed_update_never_looks_applied(lab: &Lab) -> Result<()> {
    let aks = Aks::new(lab, &["7.7.7.7/32"])?;
    aks.azure.arm.clusters(|clusters| clusters.fails_updates = true);
    aks.run(USUAL, "apply --yes", 1)?.says("the update of web failed: Internal error")?;
    aks.run(USUAL, "apply --yes", 1)?.says("may not be in force")?;
    aks.laptop.program("kreach audit").run()?.exited(1)?.says("may not be in force")?;
    aks.set("provisioningState", "Updating".into());
    aks.run(USUAL, "apply --yes --wait 1s", 1)?.says("gave up waiting")?;
    ensure!(aks.writes() == 1);
    Ok(())
}

fn each_way_out_is_discovered(lab: &Lab) -> Result<()> {
    let aks = Aks::new(lab, &["7.7.7.7/32"])?;
    let prefix = aks.network("publicIPPrefixes", "block", json!({ "ipPrefix": "52.0.1.0/31" }));
    let gateway = aks.network("natGateways", "nat", json!({ "publicIpPrefixes": [prefix] }));
    let subnet = aks.network("virtualNetworks/main/subnets", "nodes", json!({ "natGateway": gateway }));
    aks.set("agentPoolProfiles", json!([{ "name": "system", "vnetSubnetID": subnet["id"] }]));
    let managed =
        json!({ "outboundType": "managedNATGateway", "natGatewayProfile": { "effectiveOutboundIPs": [prefix] } });
    for profile in [managed, json!({ "outboundType": "userAssignedNATGateway" })] {
        aks.set("networkProfile", profile);
        aks.run(USUAL, "plan", 0)?.says("52.0.1.0/32")?.says("52.0.1.1/32")?;
    }
    aks.set("networkProfile", json!({ "outboundType": "userDefinedRouting" }));
    aks.run(USUAL, "plan", 1)?.says("found no NAT gateway")?;
    aks.run("from: [{ cidr: 81.2.69.0/24 }], exclusive: true", "plan", 1)?.says("their address is unknown").map(drop)
}
