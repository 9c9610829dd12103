//! AWS security groups and load balancers, on moto.

use anyhow::{Result, ensure};
use kreach_lab::aws::NatGateway;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};

use super::leases::wait_for_expiry;
use super::site::{EVERYONE, Ec2, NAT, OFFICE, Site, USUAL, digest_in, same};

const API: &str = "tcp 6443 6443";

pub(super) fn tests() -> Vec<Test> {
    tests![security_groups_on_aws]
}

/// One test, because moto is slow to start.
fn security_groups_on_aws(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let ec2 = site.with_moto()?;
    let vpc = ec2.vpc()?;
    site.aws_gateways.put("nat-1", NatGateway::available(&vpc, "52.0.0.10"));
    a_failure_after_any_write_cuts_nobody_off(&site, &ec2, &vpc)?;
    a_write_whose_reply_is_lost_is_sent_again(&site, &ec2, &vpc)?;
    load_balancers_lead_to_their_groups(&site, &ec2, &vpc)?;
    a_lease_shares_a_rule_with_the_list(&site, &ec2, &vpc)?;
    a_rule_remembers_the_nodes_and_its_port(&site, &ec2, &vpc)?;
    a_rule_that_is_made_again_needs_a_new_confirmation(&site, &ec2, &vpc)?;
    the_quota_and_a_providers_group_stop_a_write(&site, &ec2, &vpc)?;
    every_address_of_every_gateway_counts(&site, &ec2, &vpc)
}

fn target(group: &str) -> String {
    format!("aws: {{ region: eu-west-1, securityGroup: {group} }}")
}

fn a_failure_after_any_write_cuts_nobody_off(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    const WRITES: usize = 3;
    for writes in 1..=WRITES + 1 {
        let group = ec2.group(vpc)?;
        ec2.ingress("Authorize", &group, API, EVERYONE)?;
        ec2.ingress("Authorize", &group, "tcp 22 22", EVERYONE)?;
        site.aws_tripwire.arm(writes);
        site.apply(&target(&group), &format!("{USUAL}, exclusive: true"), i32::from(writes <= WRITES))?;
        site.aws_tripwire.disarm();
        let admitted = ec2.admitted(&group, 6443)?;
        ensure!(admitted.contains(&EVERYONE.to_owned()) || admitted.len() == 2, "after {writes} writes: {admitted:?}");
        site.run("apply --yes", 0)?;
        same(ec2.admitted(&group, 6443)?, &[NAT, OFFICE])?;
        same(ec2.admitted(&group, 22)?, &[EVERYONE])?;
        site.run_without_writing("apply --yes", 0)?.never_says("someone else")?;
    }
    Ok(())
}

fn a_write_whose_reply_is_lost_is_sent_again(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    let group = ec2.group(vpc)?;
    ec2.ingress("Authorize", &group, API, EVERYONE)?;
    site.aws.account.lose_replies("ec2:AuthorizeSecurityGroupIngress", 1);
    site.aws.account.lose_replies("ec2:RevokeSecurityGroupIngress", 1);
    site.apply(&target(&group), &format!("{USUAL}, exclusive: true"), 0)?;
    same(ec2.admitted(&group, 6443)?, &[NAT, OFFICE])
}

fn load_balancers_lead_to_their_groups(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    for classic in [true, false] {
        let group = ec2.group(vpc)?;
        let second = ec2.group(vpc)?;
        ec2.ingress("Authorize", &group, API, "7.7.7.7/32")?;
        ec2.ingress("Authorize", &second, "-1", EVERYONE)?;
        let balancer = format!("aws: {{ loadBalancer: {} }}", ec2.balancer(vpc, &[&second, &group], classic)?);
        site.apply(&balancer, USUAL, 3)?.says(&format!("an all-protocol rule in {second}, a second group"))?;
        same(ec2.admitted(&group, 6443)?, &["7.7.7.7/32", NAT, OFFICE])?;
        site.apply(&target(&group), USUAL, 3)?.says("a second group")?;
    }
    site.write(&format!("aws: {{ loadBalancer: {} }}", ec2.balancer(vpc, &[], false)?), USUAL)?;
    site.run_without_writing("apply --yes", 1)?.says("has no security group, so it cannot filter")?;
    site.run("audit", 3)?.says("the port admits everyone")?;
    site.apply("aws: { loadBalancer: nowhere }", USUAL, 1)?.says("found no load balancer nowhere").map(drop)
}

fn a_lease_shares_a_rule_with_the_list(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    let group = ec2.group(vpc)?;
    site.apply(&target(&group), "from: [{ ownNAT: {} }, { cidr: 9.9.9.9 }]", 0)?;
    site.run("lease 9.9.9.9 --yes", 0)?;
    site.run("lease --list", 0)?.says("user/admin")?;
    site.run("lease 7.7.7.7 --yes", 0)?;
    site.run("lease 7.7.7.7 --end --yes", 0)?;
    site.run("lease 2001:db8::9 --for 1s --yes", 0)?;
    site.write(&target(&group), "from: [{ ownNAT: {} }], exclusive: true")?;
    wait_for_expiry(site)?;
    site.run("apply --yes", 0)?.says("leased until")?;
    site.run_without_writing("apply --yes", 0)?;
    same(ec2.admitted(&group, 6443)?, &[NAT, "9.9.9.9/32"])
}

fn a_rule_remembers_the_nodes_and_its_port(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    let group = ec2.group(vpc)?;
    site.apply(&target(&group), "from: [{ cidr: 60.1.0.0/22 }]", 0)?;
    site.apply(&target(&group), "from: [{ cidr: 60.1.0.0/22, nodes: true }]", 0)?;
    site.apply(&target(&group), USUAL, 1)?.says("which was marked `nodes: true`")?;
    site.apply(&target(&group), "port: 443, from: [{ cidr: 60.1.0.0/22, nodes: true }]", 0)?.says("on port 6443")?;
    let refusal = site.run("remove --port 6443 --yes", 1)?;
    site.run(&format!("remove --port 6443 --yes --confirm {}", digest_in(&refusal.stderr, "--confirm ")?), 0)?;
    same(ec2.admitted(&group, 6443)?, &[])?;
    same(ec2.admitted(&group, 443)?, &["60.1.0.0/22"])
}

fn a_rule_that_is_made_again_needs_a_new_confirmation(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    let group = ec2.group(vpc)?;
    ec2.ingress("Authorize", &group, API, "60.1.0.0/22")?;
    site.apply(&target(&group), "from: [{ ownNAT: {} }, { cidr: 60.1.0.0/22, nodes: true }]", 0)?;
    let refusal = site.apply(&target(&group), "from: [{ ownNAT: {} }], exclusive: true", 1)?.says("was marked")?;
    site.run(&format!("apply --yes --confirm {}", digest_in(&refusal.stderr, "--confirm ")?), 0)?;

    ec2.ingress("Authorize", &group, API, EVERYONE)?;
    let confirmed = format!("apply --yes --confirm {}", digest_in(&site.run("plan", 1)?.stderr, "--confirm ")?);
    site.run(&confirmed, 0)?;
    ec2.ingress("Authorize", &group, API, EVERYONE)?;
    site.run_without_writing(&confirmed, 1).map(drop)
}

fn the_quota_and_a_providers_group_stop_a_write(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    let group = ec2.group(vpc)?;
    let many: String = (0..61).map(|n| format!("{{ cidr: 9.9.9.{n} }}, ")).collect();
    site.write(&target(&group), &format!("from: [{many}]"))?;
    site.run_without_writing("apply --yes", 1)?.says("the quota is 60")?.says("maxRules")?;
    site.write(&format!("aws: {{ securityGroup: {group}, maxRules: 100 }}"), &format!("from: [{many}]"))?;
    site.run("plan", 0)?;
    ec2.tag(&group, "sigs.k8s.io/cluster-api-provider-aws/cluster/edge", "owned")?;
    site.run_without_writing("apply --yes", 1)?.says("clusterAPI: { kind: AWSCluster").map(drop)
}

fn every_address_of_every_gateway_counts(site: &Site, ec2: &Ec2, vpc: &str) -> Result<()> {
    let group = ec2.group(vpc)?;
    let hub = ec2.vpc()?;
    let name = site.lab.unique("name");
    ec2.tag(&group, "Name", &name)?;
    ec2.tag(&hub, "Name", &name)?;
    let own = NatGateway::available(vpc, "");
    let several = vec![("52.0.0.21", "succeeded"), ("52.0.0.22", "disassociating"), ("52.0.0.23", "failed")];
    site.aws_gateways.put("nat-2", NatGateway::available(&hub, "52.0.1.1"));
    site.aws_gateways.put("nat-3", NatGateway { addresses: Vec::new(), ..own.clone() });
    site.aws_gateways.put("nat-4", NatGateway { state: "deleted", ..NatGateway::available(vpc, "52.0.0.40") });
    site.aws_gateways.put("nat-5", NatGateway { addresses: several, ..own });
    site.aws_gateways.put("nat-6", NatGateway { name: "ci", ..NatGateway::available("vpc-ci", "52.0.2.1") });
    site.outscale.resources().put_nat("nat-1", "vpc-1", "available", &["171.33.0.1"]);
    let from = format!(
        "from: [{{ ownNAT: {{}} }}, {{ cidr: '2001:DB8::/48', description: 'Zoë <ops>' }}, \
         {{ nat: {{ aws: {{ roleARN: 'arn:aws:iam::210987654321:role/hub', vpcTags: {{ Name: {name} }} }} }} }}, \
         {{ nat: {{ aws: {{ gatewayTags: {{ Name: ci }} }} }} }}, {{ nat: {{ outscale: {{ net: vpc-1 }} }} }}]"
    );
    site.apply(&format!("aws: {{ securityGroupTags: {{ Name: {name} }} }}"), &from, 0)?;
    let expected =
        [NAT, "52.0.0.21/32", "52.0.0.22/32", "52.0.1.1/32", "52.0.2.1/32", "171.33.0.1/32", "2001:db8::/48"];
    same(ec2.admitted(&group, 6443)?, &expected)?;
    ensure!(site.aws.account.count("sts:AssumeRole") == 1);
    site.run_without_writing("apply --yes", 0).map(drop)
}
