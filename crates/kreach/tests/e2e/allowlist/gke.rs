//! GKE's authorized networks, and the operator on both GKE and AKS.

use anyhow::{Result, ensure};
use kreach_lab::google::{Google, PROJECT};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica};
use kreach_lab::{Cluster, Lab, Laptop, Outcome, lock, tests, wait_for};
use serde_json::json;

use super::aks::{self, Aks};
use super::site::{CALLER, NAT, OFFICE, USUAL, manifest, run_on, same};

const TARGET: &str = "gke: { project: acme, location: europe-west1, name: web }";

pub(super) fn tests() -> Vec<Test> {
    tests![
        an_open_cluster_is_closed_and_its_side_doors_are_named,
        a_stale_or_failed_write_loses_nothing,
        a_list_that_filters_the_private_endpoint_guards_the_way_to_it,
        the_operator_keeps_aks_and_gke_clusters,
    ]
}

struct Gke {
    google: Google,
    laptop: Laptop,
}

impl Gke {
    /// Its network leaves through [`NAT`].
    fn new(lab: &Lab) -> Result<Self> {
        let gke = Self { google: Google::start(lab)?, laptop: Laptop::new(lab)? };
        gke.google.log_in(&gke.laptop)?;
        gke.google.gke.change(PROJECT, "web", |_| {});
        gke.add_router("a", "not-main", "34.0.0.1");
        gke.add_router("b", "main", "52.0.0.10");
        Ok(gke)
    }

    fn add_router(&self, name: &str, network: &str, address: &str) {
        lock(&self.google.compute.0).routers.insert(name.into(), (network.into(), vec![address.into()]));
    }

    fn lists(&self, expected: &[&str]) -> Result<()> {
        let networks = self.google.gke.networks("web");
        let blocks = networks["cidrBlocks"].as_array().filter(|_| networks["enabled"] == true).into_iter().flatten();
        same(blocks.filter_map(|block| block["cidrBlock"].as_str().map(str::to_owned)).collect(), expected)
    }

    fn run(&self, rest: &str, line: &str, status: i32) -> Result<Outcome> {
        run_on(&self.laptop, TARGET, rest, line)?.exited(status)
    }
}

fn an_open_cluster_is_closed_and_its_side_doors_are_named(lab: &Lab) -> Result<()> {
    let gke = Gke::new(lab)?;
    let exclusive = format!("{USUAL}, exclusive: true");
    gke.google.gke.set_networks(PROJECT, "web", json!({ "gcpPublicCidrsAccessEnabled": true }));
    gke.run("from: [{ ownNAT: {} }], exclusive: true", "apply --yes", 1)?.says("cuts off the caller")?;
    gke.run(&exclusive, "apply --yes", 3)?.says("--no-enable-google-cloud-access")?;
    gke.lists(&[NAT, OFFICE])?;

    let mut networks = gke.google.gke.networks("web");
    ensure!(networks["gcpPublicCidrsAccessEnabled"].take() == true);
    gke.google.gke.set_networks(PROJECT, "web", networks);
    gke.run(&exclusive, "apply --yes", 0)?.says("Nothing to change")?;
    gke.run(USUAL, "remove --yes --force", 1)?.says("would be empty")?;
    gke.google.gke.change(PROJECT, "web", |cluster| {
        cluster["controlPlaneEndpointsConfig"]["dnsEndpointConfig"]["allowExternalTraffic"] = true.into();
    });
    gke.run(USUAL, "audit", 3)?.says("dns-endpoint has a side door")?;
    ensure!(gke.google.gke.updates() == 1);
    Ok(())
}

fn a_stale_or_failed_write_loses_nothing(lab: &Lab) -> Result<()> {
    let gke = Gke::new(lab)?;
    let faults = || lock(&gke.google.gke.faults);
    gke.google.gke.set_networks(
        PROJECT,
        "web",
        json!({ "enabled": true, "cidrBlocks": [{ "cidrBlock": "7.7.7.7/32" }] }),
    );
    faults().busy = 1;
    faults().overtake = Some(|mut cluster| {
        let networks = &mut cluster["controlPlaneEndpointsConfig"]["ipEndpointsConfig"]["authorizedNetworksConfig"];
        networks["cidrBlocks"] = json!([{ "cidrBlock": "8.8.8.8/32", "displayName": "Zoë's  VPN" }]);
        Some(cluster)
    });
    gke.run(USUAL, "apply --yes", 0)?;
    gke.add_router("b", "main", "52.0.0.11");
    gke.run(USUAL, "apply --yes", 0)?;
    gke.lists(&["8.8.8.8/32", "52.0.0.11/32", OFFICE])?;
    ensure!(gke.google.gke.networks("web")["cidrBlocks"][0]["displayName"] == "Zoë's  VPN");

    gke.add_router("c", "main", "52.0.0.12");
    faults().fails_updates = true;
    gke.run(USUAL, "apply --yes", 1)?.says("failed: Internal error")?;
    faults().overtake = Some(|_| None);
    gke.run(USUAL, "apply --yes", 1)?.says("was not found")?;
    ensure!(gke.google.gke.networks("web").is_null());
    Ok(())
}

fn a_list_that_filters_the_private_endpoint_guards_the_way_to_it(lab: &Lab) -> Result<()> {
    let gke = Gke::new(lab)?;
    let blocks = json!([{ "cidrBlock": "10.0.0.0/24", "displayName": "jump hosts" }]);
    let networks = json!({ "enabled": true, "cidrBlocks": blocks, "privateEndpointEnforcementEnabled": true });
    gke.google.gke.set_networks(PROJECT, "web", networks);
    gke.run(&format!("{USUAL}, exclusive: true"), "apply --yes", 1)?.says("filters the private endpoint too")?;
    gke.run("from: [{ cidr: 10.0.0.0/16 }], exclusive: true", "apply --yes", 0)?;
    ensure!(gke.google.gke.networks("web")["privateEndpointEnforcementEnabled"] == true);
    gke.lists(&["10.0.0.0/16"])
}

fn the_operator_keeps_aks_and_gke_clusters(lab: &Lab) -> Result<()> {
    let gke = Gke::new(lab)?;
    let aks = Aks::new(lab, &[])?;
    aks.azure.log_in(&gke.laptop);
    let cluster = Cluster::start(lab)?;
    let operator = Operator::install(lab, &cluster, &[])?;
    let logins = gke.laptop.env().into_iter().filter(|(name, _)| !["HOME", "PATH", "TMPDIR"].contains(&&**name));
    let _replica =
        Replica::start(operator.program(lab)?.args(["--standalone", "--caller", CALLER]).with(|it| it.envs(logins)))?;
    for (name, target) in [("google", TARGET), ("azure", &aks::target())] {
        cluster.kubectl("apply -f -").input(manifest(name, target, &format!("{USUAL}, exclusive: true"))).ok()?;
    }
    wait_for("both to be closed", || Ok(gke.lists(&[NAT, OFFICE]).and(aks.lists(&[NAT, OFFICE])).ok()))?;
    cluster.kubectl("wait --for=condition=Ready --timeout 200s apiallowlist google azure").ok().map(drop)
}
