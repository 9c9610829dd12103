//! An APIAllowlist, ownership tags and a lease, as the last release wrote them.

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::NatGateway;
use kreach_lab::harness::Test;
use kreach_lab::{Cluster, Lab, lock, tests, wait_for};
use serde_json::Value;

use super::operated::{Operated, group_of};
use super::site::{GROUP, NAT, OFFICE, Site, USUAL, manifest, same};
use crate::released::to_create;

const FOREIGN: &str = "5.6.7.8/32";
const LEASED: &str = "9.9.9.9/32";
/// The samples' allowlist has it, and [`USUAL`] does not.
const PARTNER: &str = "60.1.0.0/22";

pub(super) fn tests() -> Vec<Test> {
    tests![a_groups_rules_keep_their_owner_and_a_lease_its_end, an_eks_list_keeps_its_owners, an_object_is_still_served]
}

/// The sample group, with its lease ending in `year`.
fn site_with_group<'a>(lab: &'a Lab, year: &str) -> Result<Site<'a>> {
    let sample = include_str!("../released/samples/security-group.json").replace("2026-", &format!("{year}-"));
    let group: Value = serde_json::from_str(&sample)?;
    let site = Site::new(lab)?;
    for range in serde_json::from_value::<Vec<String>>(group["Ranges"].clone())? {
        site.outscale.resources().admit("sg-1", 6443, &range);
    }
    *site.outscale.resources().tags("sg-1").context("no group")? = serde_json::from_value(group["Tags"].clone())?;
    Ok(site)
}

fn a_groups_rules_keep_their_owner_and_a_lease_its_end(lab: &Lab) -> Result<()> {
    let site = site_with_group(lab, "2126")?;
    site.write(GROUP, &USUAL.replace("from: [", &format!("from: [{{ cidr: {PARTNER} }}, ")))?;
    site.run_without_writing("apply --yes", 0)?;
    site.apply(GROUP, USUAL, 0)?;
    same(site.admitted(), &[FOREIGN, LEASED, NAT, OFFICE])?;

    let later = site_with_group(lab, "2025")?;
    later.apply(GROUP, USUAL, 0)?;
    same(later.admitted(), &[FOREIGN, NAT, OFFICE])
}

fn an_eks_list_keeps_its_owners(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.aws_gateways.put("nat-1", NatGateway::available("vpc-1", "52.0.0.10"));
    let cluster = serde_json::from_str(include_str!("../released/samples/eks-cluster.json"))?;
    lock(&site.eks.clusters).insert("prod".to_owned(), cluster);
    site.apply("eks: { region: eu-west-1, name: prod }", USUAL, 0)?;
    let listed = lock(&site.eks.clusters)["prod"]["resourcesVpcConfig"]["publicAccessCidrs"].clone();
    same(serde_json::from_value(listed)?, &[FOREIGN, NAT, OFFICE])
}

fn an_object_is_still_served(lab: &Lab) -> Result<()> {
    let site = site_with_group(lab, "2126")?;
    let cluster = Cluster::start(lab)?;
    cluster.kubectl("apply -f -").input(include_str!("../released/samples/allowlist-crd.yaml")).ok()?;
    cluster.kubectl("wait --for condition=Established --timeout 120s crd --all").ok()?;
    let sample = to_create(include_str!("../released/samples/allowlist.json"))?;
    let created = cluster.kubectl("create -o json -f -").input(sample.to_string()).ok()?;
    let mut stored: Value = serde_json::from_str(&created)?;
    stored["status"] = sample["status"].clone();
    cluster.kubectl("replace --subresource status -f -").input(stored.to_string()).ok()?;

    let operated = Operated::on(lab, cluster, [&site])?;
    let _replica = operated.start(&[])?;
    ensure!(operated.get("edge")?["spec"] == sample["spec"]);
    operated.put(manifest("edge", &group_of(0), USUAL))?;
    wait_for("the group to follow", || Ok(same(site.admitted(), &[FOREIGN, LEASED, NAT, OFFICE]).ok()))?;
    operated.reaches("edge", "Applied").map(drop)
}
