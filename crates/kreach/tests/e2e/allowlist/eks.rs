//! EKS's `publicAccessCidrs`.

use anyhow::{Result, ensure};
use kreach_lab::aws::NatGateway;
use kreach_lab::aws::eks::cluster_arn;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, lock, tests};
use serde_json::{Value, json};

use super::site::{EVERYONE, NAT, OFFICE, Site, USUAL, same};

const PROD: &str = "eks: { region: eu-west-1, name: prod }";

pub(super) fn tests() -> Vec<Test> {
    tests![
        boto3_works_against_the_updates_and_gateways,
        the_whole_list_is_sent_with_others_entries_kept,
        a_busy_cluster_is_read_again_and_an_update_that_became_needless_is_accepted,
        a_failure_after_any_write_cuts_nobody_off_and_a_rerun_converges,
        narrowing_needs_the_nodes_addresses_or_the_private_endpoint,
        hybrid_nodes_are_guarded_though_the_private_endpoint_is_on,
        a_range_that_someone_else_listed_is_guarded_for_the_nodes_and_stays_theirs,
        a_gateway_that_adds_addresses_by_itself_gets_a_warning,
        removing_an_allowlist_never_leaves_the_list_empty,
        what_eks_cannot_take_is_refused_before_any_write,
    ]
}

/// A cluster whose nodes use the private endpoint.
fn cluster<'a>(lab: &'a Lab, listed: &[&str]) -> Result<Site<'a>> {
    let site = Site::new(lab)?;
    site.aws_gateways.put("nat-1", NatGateway::available("vpc-1", "52.0.0.10"));
    let config = json!({ "vpcId": "vpc-1", "endpointPublicAccess": true, "endpointPrivateAccess": true, "publicAccessCidrs": listed });
    let description =
        json!({ "name": "prod", "arn": cluster_arn("prod"), "status": "ACTIVE", "resourcesVpcConfig": config });
    lock(&site.eks.clusters).insert("prod".to_owned(), description);
    Ok(site)
}

fn set(site: &Site, key: &str, value: Value) {
    lock(&site.eks.clusters).entry("prod".to_owned()).or_default()["resourcesVpcConfig"][key] = value;
}

fn allow_hybrid_nodes(site: &Site) {
    lock(&site.eks.clusters).entry("prod".to_owned()).or_default()["remoteNetworkConfig"] =
        json!({ "remoteNodeNetworks": [{ "cidrs": ["10.80.0.0/16"] }], "remotePodNetworks": null });
}

fn listed(site: &Site) -> Result<Vec<String>> {
    Ok(serde_json::from_value(lock(&site.eks.clusters)["prod"]["resourcesVpcConfig"]["publicAccessCidrs"].clone())?)
}

fn boto3_works_against_the_updates_and_gateways(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &[EVERYONE])?;
    site.aws_gateways.put("nat-0", NatGateway { auto_scaling: true, ..NatGateway::available("vpc-0", "52.0.0.9") });
    allow_hybrid_nodes(&site);
    site.program("python")?.args(["-c", include_str!("eks_sdk.py")]).ok()?;
    same(listed(&site)?, &[OFFICE])
}

fn the_whole_list_is_sent_with_others_entries_kept(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &["7.7.7.7/32"])?;
    site.apply(PROD, "from: [{ cidr: 9.9.9.9 }, { cidr: 7.7.7.7 }]", 0)?.says("port 443")?;
    site.apply(PROD, USUAL, 0)?;
    same(listed(&site)?, &["7.7.7.7/32", NAT, OFFICE])?;
    ensure!(lock(&site.eks.updates).accepted.len() == 2, "an apply is one update");
    // eksctl-io/eksctl#4043 sent an update that changed nothing.
    set(&site, "publicAccessCidrs", json!([OFFICE, "7.7.7.7/32", NAT]));
    site.run_without_writing("apply --yes", 0)?;

    lock(&site.eks.updates).fail_next = true;
    site.apply(PROD, &format!("{USUAL}, exclusive: true"), 1)?.says("ended as Failed")?;
    lock(&site.eks.updates).stalled = true;
    site.run("apply --yes --wait 0s", 1)?.says("is still running")?;
    lock(&site.eks.updates).stalled = false;
    site.run("apply --yes", 0)?;
    same(listed(&site)?, &[NAT, OFFICE])
}

/// aws-controllers-k8s/community#1192 met a 409 on an ACTIVE cluster, and eksctl-io/eksctl#4043 failed on a no-op.
fn a_busy_cluster_is_read_again_and_an_update_that_became_needless_is_accepted(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &["7.7.7.7/32"])?;
    site.write(PROD, USUAL)?;
    lock(&site.eks.updates).busy = u32::MAX;
    let mut apply = site.kreach("apply --yes")?.start()?;
    apply.wait_for_output("waiting for another change")?;
    set(&site, "publicAccessCidrs", json!(["7.7.7.7/32", "8.8.8.8/32"]));
    let refused = site.aws.account.count("eks:UpdateClusterConfig");
    apply.wait_until("the next try", |_| {
        (site.aws.account.count("eks:UpdateClusterConfig") > refused + 1).then_some(())
    })?;
    lock(&site.eks.updates).busy = 0;
    apply.wait()?.exited(0)?;
    same(listed(&site)?, &["7.7.7.7/32", "8.8.8.8/32", NAT, OFFICE])?;

    // Someone else makes the same change between kreach's read and its write.
    site.write(PROD, "from: [{ cidr: 81.2.69.0/24 }]")?;
    lock(&site.eks.updates).overtake_next = true;
    site.run("apply --yes", 0)?;
    same(listed(&site)?, &["7.7.7.7/32", "8.8.8.8/32", OFFICE])
}

fn a_failure_after_any_write_cuts_nobody_off_and_a_rerun_converges(lab: &Lab) -> Result<()> {
    // The new claims, the list, and the claims without the old one.
    const WRITES: usize = 3;
    for writes in 1..=WRITES + 1 {
        let site = cluster(lab, &[NAT])?;
        site.apply(PROD, "from: [{ cidr: 81.2.0.0/16 }]", 0)?;
        site.aws_tripwire.arm(writes);
        site.apply(PROD, USUAL, i32::from(writes <= WRITES))?;
        site.aws_tripwire.disarm();
        same(listed(&site)?, &[NAT, OFFICE]).or_else(|_| same(listed(&site)?, &[NAT, "81.2.0.0/16"]))?;
        site.run("apply --yes", 0)?;
        same(listed(&site)?, &[NAT, OFFICE])?;
        ensure!(lock(&site.eks.clusters)["prod"]["tags"] == json!({ "kreach.dev/v1/list/edge/0": OFFICE }));
    }
    Ok(())
}

/// terraform-aws-modules/terraform-aws-eks#2149 narrowed the list, and no node could join.
fn narrowing_needs_the_nodes_addresses_or_the_private_endpoint(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &[EVERYONE])?;
    let vpc = site.with_moto()?.vpc()?;
    set(&site, "vpcId", json!(vpc));
    set(&site, "endpointPrivateAccess", json!(false));
    site.write(PROD, "from: [{ cidr: 81.2.69.0/24 }], exclusive: true")?;
    site.run_without_writing("apply --yes", 1)?.says("turn on the private endpoint")?;
    site.aws_gateways.put("nat-1", NatGateway::available(&vpc, "52.0.0.10"));
    site.run_without_writing("apply --yes", 1)?.says("add `- ownNAT: {}`")?;
    set(&site, "endpointPrivateAccess", json!(true));
    site.run("apply --yes", 0)?;
    same(listed(&site)?, &[OFFICE])
}

fn hybrid_nodes_are_guarded_though_the_private_endpoint_is_on(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &[EVERYONE])?;
    allow_hybrid_nodes(&site);
    site.write(PROD, &format!("{USUAL}, exclusive: true"))?;
    site.run_without_writing("apply --yes", 1)?.says("its hybrid nodes use the public endpoint")?;
    let with = |sites: &str| format!("from: [{{ cidr: {OFFICE} }}, {sites}], exclusive: true");
    site.apply(PROD, &with("{ cidr: 60.1.0.0/22, nodes: true }, { cidr: 60.2.0.0/22, nodes: true }"), 0)?;
    site.apply(PROD, &with("{ cidr: 60.1.0.0/22, nodes: true }"), 1)?.says("60.2.0.0/22, which was marked")?;
    same(listed(&site)?, &["60.1.0.0/22", "60.2.0.0/22", OFFICE])?;

    site.apply(PROD, &with("{ cidr: 60.1.0.0/22, nodes: true }, { cidr: 60.2.0.0/22 }"), 0)?;
    site.apply(PROD, &with("{ cidr: 60.1.0.0/22, nodes: true }"), 0)?;
    same(listed(&site)?, &["60.1.0.0/22", OFFICE])
}

fn a_range_that_someone_else_listed_is_guarded_for_the_nodes_and_stays_theirs(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &["60.1.0.0/22"])?;
    allow_hybrid_nodes(&site);
    let with = |source: &str| format!("from: [{{ cidr: {OFFICE} }}, {{ ownNAT: {{}} }}, {source}]");
    site.apply(PROD, &with("{ cidr: 60.1.0.0/22, nodes: true }"), 0)?;
    site.apply(PROD, &format!("{USUAL}, exclusive: true"), 1)?.says("60.1.0.0/22, which was marked")?;
    site.apply(PROD, &with("{ cidr: 60.1.0.0/22 }"), 0)?;
    site.apply(PROD, USUAL, 0)?;
    same(listed(&site)?, &["60.1.0.0/22", NAT, OFFICE])
}

fn a_gateway_that_adds_addresses_by_itself_gets_a_warning(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &[OFFICE])?;
    site.apply(PROD, USUAL, 0)?.never_says("will not last")?;
    site.aws_gateways.put("nat-1", NatGateway { auto_scaling: true, ..NatGateway::available("vpc-1", "52.0.0.10") });
    for from in [USUAL, "from: [{ nat: { aws: { gateways: [nat-1] } } }]"] {
        site.apply(PROD, from, 0)?.says("nat-1 adds addresses by itself, so one apply will not last")?;
    }
    Ok(())
}

fn removing_an_allowlist_never_leaves_the_list_empty(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &["7.7.7.7/32"])?;
    site.apply(PROD, &format!("{USUAL}, exclusive: true"), 0)?;
    site.run_without_writing("remove --yes --force", 1)?.says("the list would be empty")?;
    site.run_without_writing("remove --yes --port 6443", 2)?.says("no port but 443")?;
    set(&site, "publicAccessCidrs", json!([NAT, OFFICE, "81.2.0.0/16"]));
    site.run("remove --yes", 0)?;
    ensure!(lock(&site.eks.clusters)["prod"]["tags"] == json!({}));
    same(listed(&site)?, &["81.2.0.0/16"])
}

fn what_eks_cannot_take_is_refused_before_any_write(lab: &Lab) -> Result<()> {
    let site = cluster(lab, &[OFFICE])?;
    let many: String = (0..41).map(|n| format!("{{ cidr: 9.9.9.{n} }}, ")).collect();
    for (from, status, expected) in [
        ("", 2, "spec.from must have"),
        ("{ cidr: 10.0.0.0/8 }", 1, "takes no private range"),
        ("{ cidr: '2600::/48' }", 1, "takes no IPv6 range"),
        (&many, 1, "the quota is 40"),
    ] {
        site.write(PROD, &format!("from: [{from}], exclusive: true"))?;
        site.run_without_writing("apply --yes --force", status)?.says(expected)?;
    }
    lock(&site.eks.clusters).entry("prod".to_owned()).or_default()["kubernetesNetworkConfig"] =
        json!({ "ipFamily": "ipv6" });
    site.apply(PROD, "from: [{ cidr: '2600::/48' }]", 0)?;
    same(listed(&site)?, &["2600::/48", OFFICE])?;

    set(&site, "endpointPublicAccess", json!(false));
    site.run_without_writing("apply --yes --force", 1)?.says("kreach never turns it on").map(drop)
}
