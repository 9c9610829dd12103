//! Nodes whose way out is not a NAT gateway of their own network.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};

use super::site::{GROUP, NAT, OFFICE, Site, manifest, same};

const PROXY: &str = "60.1.0.0/22";

pub(super) fn tests() -> Vec<Test> {
    tests![
        deleting_the_nodes_source_is_refused_and_deleting_another_is_not,
        an_entry_of_the_first_release_has_no_mark_and_is_guarded_all_the_same,
        a_rule_that_was_made_by_hand_for_the_nodes_is_remembered_by_an_exclusive_list,
        a_rule_that_was_made_by_hand_is_guarded_for_the_nodes_and_stays_its_makers,
        the_nodes_mark_is_not_dropped_from_an_entry_that_another_list_keeps,
        a_marked_gateway_may_change_its_address_but_not_leave_the_list,
    ]
}

fn without_nat(lab: &Lab) -> Result<Site<'_>> {
    let site = Site::new(lab)?;
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &[]);
    Ok(site)
}

fn office_and(sources: &str) -> String {
    format!("from: [{{ cidr: {OFFICE} }}, {sources}]")
}

fn deleting_the_nodes_source_is_refused_and_deleting_another_is_not(lab: &Lab) -> Result<()> {
    let site = without_nat(lab)?;
    site.apply(GROUP, &office_and("{ cidr: 60.1.0.0/22, nodes: true }, { cidr: 9.9.9.9 }"), 0)?;
    site.apply(GROUP, &office_and("{ cidr: 60.1.0.0/22, nodes: true }"), 0)?;
    for slip in ["", "{ cidr: 60.7.0.0/22, nodes: true }", "{ cidr: 60.1.0.0/23, nodes: true }"] {
        site.write(GROUP, &office_and(slip))?;
        site.run_without_writing("apply --yes", 1)?.says("the entry of the cluster's nodes, 60.1.0.0/22")?;
    }
    same(site.admitted(), &[PROXY, OFFICE])?;

    site.apply(GROUP, &office_and("{ cidr: 60.1.0.0/16, nodes: true }"), 0)?;
    same(site.admitted(), &["60.1.0.0/16", OFFICE])
}

fn an_entry_of_the_first_release_has_no_mark_and_is_guarded_all_the_same(lab: &Lab) -> Result<()> {
    let site = without_nat(lab)?;
    for range in [PROXY, OFFICE] {
        site.outscale.resources().admit("sg-1", 6443, range);
        site.outscale.resources().tag("sg-1", &format!("kreach.dev/v1/6443/{range}/list/edge"), "owned");
    }
    site.write(GROUP, &office_and(""))?;
    site.run_without_writing("apply --yes", 1)?.says("their address is unknown")?;
    site.write(GROUP, &office_and("{ cidr: 60.1.0.0/22, nodes: true }"))?;
    site.run_without_writing("remove --yes --caller 9.9.9.9", 1)?.says("the entry of the cluster's nodes")?;
    site.run("apply --yes", 0)?.says("Only marks change")?;
    ensure!(site.marks() == 2);
    site.run_without_writing("plan --check", 0).map(drop)
}

fn a_rule_that_was_made_by_hand_for_the_nodes_is_remembered_by_an_exclusive_list(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, PROXY);
    site.apply(GROUP, &(office_and("{ cidr: 60.1.0.0/22, nodes: true }") + ", exclusive: true"), 0)?;
    site.apply(GROUP, &(office_and("") + ", exclusive: true"), 1)?.says("which was marked `nodes: true`")?;
    same(site.admitted(), &[PROXY, OFFICE])
}

fn a_marked_gateway_may_change_its_address_but_not_leave_the_list(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().put_nat("nat-hub", "vpc-hub", "available", &["9.0.0.1"]);
    let through_the_hub = office_and("{ ownNAT: {} }, { nat: { outscale: { gateways: [nat-hub] } }, nodes: true }");
    site.apply(GROUP, &through_the_hub, 0)?;
    site.outscale.resources().put_nat("nat-hub", "vpc-hub", "available", &["9.0.0.2"]);
    site.apply(GROUP, &through_the_hub, 0)?;
    site.apply(GROUP, &office_and("{ ownNAT: {} }"), 1)?.says("9.0.0.2/32, which was marked")?;
    same(site.admitted(), &["9.0.0.2/32", NAT, OFFICE])
}

fn a_rule_that_was_made_by_hand_is_guarded_for_the_nodes_and_stays_its_makers(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, PROXY);
    site.apply(GROUP, &office_and("{ ownNAT: {} }, { cidr: 60.1.0.0/22, nodes: true }"), 0)?;
    site.run_without_writing("plan --check", 0)?.says("someone else made the entry")?;
    for exclusive in [true, false] {
        site.write(GROUP, &format!("{}, exclusive: {exclusive}", office_and("{ ownNAT: {} }")))?;
        site.run_without_writing("apply --yes", 1)?.says("which was marked `nodes: true`")?;
    }
    site.apply(GROUP, &office_and("{ ownNAT: {} }, { cidr: 60.1.0.0/22 }"), 0)?;
    site.apply(GROUP, &office_and("{ ownNAT: {} }"), 0)?;
    ensure!(site.marks() == 2);
    same(site.admitted(), &[PROXY, NAT, OFFICE])
}

fn the_nodes_mark_is_not_dropped_from_an_entry_that_another_list_keeps(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    fs_err::write(site.folder.join("edge.yaml"), manifest("team", GROUP, "from: [{ cidr: 60.1.0.0/22 }]"))?;
    site.run("apply --yes", 0)?;
    site.apply(GROUP, &office_and("{ cidr: 60.1.0.0/22, nodes: true }"), 0)?;
    site.apply(GROUP, &office_and(""), 1)?.says("stops guarding the entry of the cluster's nodes").map(drop)
}
