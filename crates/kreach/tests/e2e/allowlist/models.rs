//! Replies that the vendors' models allow, and that moto and the usual arrangements never give.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use kreach_lab::aws::eks::cluster_arn;
use kreach_lab::aws::{Balancer, Balancers, Call, Service};
use kreach_lab::harness::Test;
use kreach_lab::serve::{self, Response};
use kreach_lab::{Lab, lock, tests};
use serde_json::json;

use super::site::{GROUP, NAT, OFFICE, Site, USUAL, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        boto3_reads_the_balancers_and_the_fixed_replies,
        every_page_of_balancers_and_listeners_is_read,
        a_groups_own_quota_and_a_vpcs_current_blocks_count,
        the_nodes_ipv6_range_is_guarded_behind_a_dual_stack_load_balancer,
        an_absent_list_is_empty_but_another_servers_page_is_not,
        a_wrong_clock_is_named_in_each_protocol,
        an_early_ipv6_cluster_takes_no_ipv6_range,
        outscales_deleted_balancers_and_unknown_addresses_are_not_taken_at_face_value,
        outscales_conflicts_and_quotas_are_told_apart,
    ]
}

const ONE_RANGE: &str = "from: [{ cidr: 9.9.9.9 }]";
const EC2_GROUP: &str = "aws: { securityGroup: sg-1 }";

/// The one reply to an EC2 call, as the elements inside its root.
struct Fixed(&'static str, String);

impl Service for Fixed {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        let Self(action, content) = &*self;
        let reply = serve::reply(200, "text/xml", format!("<{action}Response>{content}</{action}Response>"));
        Box::pin(std::future::ready((call.action().as_deref() == Some(*action)).then_some(reply)))
    }
}

/// The group `sg-1`, which holds four rules at most, on the last balancer of each API. `ranges` are its rules for
/// port 443, or `None` for a reply that is not EC2's.
fn account<'a>(lab: &'a Lab, ranges: Option<&[&str]>) -> Result<Site<'a>> {
    account_with(lab, ranges, false)
}

fn account_with<'a>(lab: &'a Lab, ranges: Option<&[&str]>, ipv4_only: bool) -> Result<Site<'a>> {
    let site = Site::new(lab)?;
    let balancers = Arc::<Balancers>::default();
    let other = Balancer { listeners: vec![("TCP", 80)], groups: vec!["sg-9"], ..Balancer::default() };
    let ours = Balancer { listeners: vec![("TCP", 443)], groups: vec!["sg-1"], ..Balancer::default() };
    balancers.add(Balancer { name: "web", ..other.clone() });
    balancers.add(Balancer { name: "old-web", classic: true, ..other });
    balancers.add(Balancer { name: "internal-api", classic: true, listeners: vec![("TCP", 8443)], ..ours.clone() });
    balancers.add(Balancer {
        name: "api",
        listeners: vec![("UDP", 53), ("TCP", 443)],
        exempts_private_link: true,
        ipv4_only,
        ..ours
    });
    site.aws.serve(balancers);

    let group = "<groupId>sg-1</groupId><vpcId>vpc-1</vpcId><maxRules>4</maxRules>";
    let block = |name: &str, range: &str, state: &str| {
        format!("<item><{name}>{range}</{name}><{name}State><state>{state}</state></{name}State></item>")
    };
    let vpc = format!(
        "<vpcId>vpc-1</vpcId><cidrBlock>10.0.0.0/16</cidrBlock><cidrBlockAssociationSet>{}</cidrBlockAssociationSet>\
         <ipv6CidrBlockAssociationSet>{}</ipv6CidrBlockAssociationSet>",
        block("cidrBlock", "10.0.0.0/16", "associated") + &block("cidrBlock", "10.7.0.0/16", "disassociated"),
        block("ipv6CidrBlock", "2600:1f00::/56", "associated") + &block("ipv6CidrBlock", "", "associating"),
    );
    let rule = |(n, range): (usize, &&str)| {
        let field = if range.contains(':') { "cidrIpv6" } else { "cidrIpv4" };
        format!(
            "<item><securityGroupRuleId>sgr-{n}</securityGroupRuleId><isEgress>false</isEgress><{field}>{range}</{field}>\
             <ipProtocol>tcp</ipProtocol><fromPort>443</fromPort><toPort>443</toPort></item>"
        )
    };
    let rules = match ranges.map(|ranges| ranges.iter().enumerate().map(rule).collect::<String>()) {
        None => "<body>Please sign in to this network</body>".to_owned(),
        Some(items) if items.is_empty() => "<requestId>1</requestId>".to_owned(),
        Some(items) => format!("<securityGroupRuleSet>{items}</securityGroupRuleSet>"),
    };
    for reply in [
        Fixed("DescribeSecurityGroups", format!("<securityGroupInfo><item>{group}</item></securityGroupInfo>")),
        Fixed("DescribeVpcs", format!("<vpcSet><item>{vpc}</item></vpcSet>")),
        Fixed("DescribeSecurityGroupRules", rules),
    ] {
        site.aws.serve(Arc::new(reply));
    }
    Ok(site)
}

fn boto3_reads_the_balancers_and_the_fixed_replies(lab: &Lab) -> Result<()> {
    account(lab, Some(&[]))?.program("python")?.args(["-c", include_str!("models_sdk.py")]).ok().map(drop)
}

fn every_page_of_balancers_and_listeners_is_read(lab: &Lab) -> Result<()> {
    let site = account(lab, Some(&[]))?;
    site.write(EC2_GROUP, ONE_RANGE)?;
    site.run("plan", 0)?.says("api listens on [443]")?.says("internal-api listens on [8443]")?;
    site.write("aws: { loadBalancer: api }", ONE_RANGE)?;
    site.run("plan", 0)?.says("port 443")?.says("lets PrivateLink traffic past its groups")?;
    site.write("aws: { loadBalancer: internal-api }", ONE_RANGE)?;
    site.run("plan", 0)?.says("port 8443")?.never_says("PrivateLink").map(drop)
}

fn a_groups_own_quota_and_a_vpcs_current_blocks_count(lab: &Lab) -> Result<()> {
    let site = account(lab, Some(&["10.7.0.0/16", "2600:1f00::/56", "9.9.9.9/32"]))?;
    let three_more = "port: 443, from: [{ cidr: 8.8.8.1 }, { cidr: 8.8.8.2 }, { cidr: 8.8.8.3 }]";
    site.apply(EC2_GROUP, three_more, 1)?.says("the quota is 4")?;
    let narrowed = site.apply(EC2_GROUP, &format!("port: 443, exclusive: true, {ONE_RANGE}"), 1)?;
    narrowed.says("cuts off 2600:1f00::/56, which is inside")?.never_says("cuts off 10.7.0.0/16").map(drop)
}

fn the_nodes_ipv6_range_is_guarded_behind_a_dual_stack_load_balancer(lab: &Lab) -> Result<()> {
    let plan = |ipv4_only, more: &str| {
        let site = account_with(lab, Some(&["::/0"]), ipv4_only)?;
        let from = format!("from: [{{ cidr: {OFFICE} }}, {{ cidr: 60.1.0.0/22, nodes: true }}, {more}]");
        site.write("aws: { loadBalancer: api }", &format!("{from}, exclusive: true"))?;
        site.kreach("plan")?.run()
    };
    plan(false, "")?.exited(1)?.says("cuts off 2600:1f00::/56, which is inside the network")?;
    plan(false, "{ cidr: '2600:1f00::/56' }")?.exited(0)?;
    plan(true, "")?.exited(0).map(drop)
}

fn an_absent_list_is_empty_but_another_servers_page_is_not(lab: &Lab) -> Result<()> {
    let empty = account(lab, Some(&[]))?;
    let intercepted = account(lab, None)?;
    empty.write(EC2_GROUP, ONE_RANGE)?;
    empty.run("plan", 0)?.says("1 to add")?;
    intercepted.write(EC2_GROUP, ONE_RANGE)?;
    intercepted.kreach("audit")?.run()?.failed()?.says("it is not from EC2").map(drop)
}

fn a_wrong_clock_is_named_in_each_protocol(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    for (target, minutes, said) in [
        (EC2_GROUP, 20, "20 minutes behind"),
        ("aws: { loadBalancer: api }", -30, "30 minutes ahead"),
        ("eks: { name: prod }", 40, "40 minutes behind"),
    ] {
        site.aws.account.set_clock_ahead(minutes);
        site.apply(target, ONE_RANGE, 1)?.says(said)?.says("set the clock")?;
    }
    Ok(())
}

fn an_early_ipv6_cluster_takes_no_ipv6_range(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let cluster = json!({
        "arn": cluster_arn("prod"),
        "createdAt": 1.7e9,
        "kubernetesNetworkConfig": { "ipFamily": "ipv6" },
        "resourcesVpcConfig": { "endpointPublicAccess": true, "publicAccessCidrs": [OFFICE] },
    });
    lock(&site.eks.clusters).insert("prod".to_owned(), cluster);
    site.write("eks: { name: prod }", "from: [{ cidr: '2600::/48' }]")?;
    site.run_without_writing("apply --yes", 1)?.says("takes no IPv6 range").map(drop)
}

fn outscales_deleted_balancers_and_unknown_addresses_are_not_taken_at_face_value(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().put_load_balancer("api", "internet-facing", "vpc-1", &["sg-gone"]);
    site.outscale.resources().delete_load_balancer("api");
    site.outscale.resources().put_load_balancer("api", "internet-facing", "vpc-1", &["sg-1"]);
    site.apply("outscale: { loadBalancer: api }", USUAL, 0)?;
    site.outscale.resources().put_nat("nat-1", "vpc-1", "available", &["", "52.0.0.11"]);
    site.run_without_writing("apply --yes --wait 1s", 1)?.says("waiting for the NAT gateway nat-1")?;
    same(site.admitted(), &[NAT, OFFICE])
}

fn outscales_conflicts_and_quotas_are_told_apart(lab: &Lab) -> Result<()> {
    const BUSY: u32 = 9002;
    const RESERVED_BLOCK: u32 = 9050;
    let site = Site::new(lab)?;
    site.outscale.resources().conflicts.push(RESERVED_BLOCK);
    site.apply(GROUP, ONE_RANGE, 1)?.says("code 9050")?;
    ensure!(site.marks() == 0, "the mark of a refused rule was left");
    site.outscale.resources().conflicts.push(BUSY);
    site.run("apply --yes", 0)?;
    site.outscale.resources().tag_limit = 1;
    site.apply(GROUP, "from: [{ cidr: 9.9.9.9 }, { ownNAT: {} }]", 1)?.says("too many tags")?;
    same(site.admitted(), &["9.9.9.9/32"])
}
