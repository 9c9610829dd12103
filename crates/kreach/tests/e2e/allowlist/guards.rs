//! What must stop a write.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Terminal, tests};

use super::site::{EVERYONE, GROUP, NAT, OFFICE, Site, USUAL, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        failed_or_empty_discovery_changes_nothing,
        a_gateway_that_is_being_created_is_waited_for,
        cutting_off_the_nodes_or_the_caller_needs_force,
        nodes_that_leave_some_other_way_must_be_declared,
        nodes_reach_an_internal_load_balancer_from_their_own_addresses,
        a_load_balancer_that_may_be_internal_keeps_the_network_admitted,
        an_address_that_the_port_may_never_see_does_not_vouch_for_the_caller,
        what_the_target_cannot_take_is_refused_before_any_write,
        a_plan_that_changed_while_the_question_stood_is_not_applied,
    ]
}

/// An open group, and an exclusive allowlist that would close it.
fn about_to_close<'a>(lab: &'a Lab, from: &str) -> Result<Site<'a>> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.write(GROUP, &format!("{from}, exclusive: true"))?;
    Ok(site)
}

/// kubernetes-sigs/cluster-api-provider-aws#5196 found no NAT address, and admitted everyone.
fn failed_or_empty_discovery_changes_nothing(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.apply(GROUP, USUAL, 0)?;
    site.outscale.account().deny("ReadNatServices");
    site.run_without_writing("apply --yes --force", 1)?.says("allow api:ReadNatServices")?;
    site.outscale.account().allow("ReadNatServices");
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &["52.0.0.10"]);
    site.run_without_writing("apply --yes --force", 1)?.says("found no NAT gateway with a public address in vpc-1")?;
    same(site.admitted(), &[NAT, OFFICE])
}

/// outscale/cluster-api-provider-outscale#418: the address is unknown until the cluster exists.
fn a_gateway_that_is_being_created_is_waited_for(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().put_nat("nat-2", "vpc-1", "pending", &[]);
    site.write(GROUP, USUAL)?;
    site.run_without_writing("apply --yes --wait 0s", 1)?.says("gave up waiting for the NAT gateway nat-2")?;
    let mut apply = site.kreach("apply --yes")?.start()?;
    apply.wait_for_output("waiting for the NAT gateway nat-2")?;
    same(site.admitted(), &[])?;
    site.outscale.resources().put_nat("nat-2", "vpc-1", "available", &["52.0.0.20"]);
    apply.wait()?.exited(0)?;
    same(site.admitted(), &[NAT, "52.0.0.20/32", OFFICE])
}

fn cutting_off_the_nodes_or_the_caller_needs_force(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, "from: [{ cidr: 81.2.69.0/24 }]")?;
    for command in ["plan", "apply --yes"] {
        site.run_without_writing(command, 1)?.says("cuts off the cluster's nodes, which leave through nat-1")?;
    }
    site.write(GROUP, "from: [{ ownNAT: {} }], exclusive: true")?;
    site.run_without_writing("apply --yes", 1)?.says("cuts off the caller, 81.2.69.142")?.says("--force")?;
    let broken = format!("apply --yes --address-service {}/portal", site.address_service());
    site.run_without_writing(&broken, 1)?.says("cannot tell whether the plan cuts off the caller")?;

    let asked = site.times_asked_for_the_address();
    site.run_without_writing("plan --caller 52.0.0.10", 0)?;
    site.run("apply --yes --force", 0)?;
    ensure!(site.times_asked_for_the_address() == asked);
    same(site.admitted(), &[NAT])
}

/// In kubernetes-sigs/cluster-api-provider-openstack#1851 the nodes left through a shared pool.
fn nodes_that_leave_some_other_way_must_be_declared(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, "from: [{ cidr: 81.2.69.0/24 }]")?;
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &[]);
    site.run_without_writing("apply --yes", 1)?.says("their address is unknown")?.says("`nodes: true`")?;
    let declared = "from: [{ cidr: 81.2.69.0/24 }, { cidr: 60.1.0.0/22, nodes: true }], exclusive: true";
    site.apply(GROUP, declared, 0)?.says("assuming that the nodes come from 60.1.0.0/22")?;
    same(site.admitted(), &["60.1.0.0/22", OFFICE])
}

fn nodes_reach_an_internal_load_balancer_from_their_own_addresses(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, USUAL)?;
    site.outscale.resources().put_load_balancer("api", "internal", "vpc-1", &["sg-1"]);
    site.run_without_writing("apply --yes", 1)?.says("cuts off 10.0.0.0/16, which is inside the network")?;
    site.write(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { ownNAT: {}, nodes: true }], exclusive: true")?;
    site.run_without_writing("apply --yes", 1)?.says("cuts off 10.0.0.0/16")?;
    site.write(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { cidr: 10.0.8.0/24, nodes: true }], exclusive: true")?;
    site.run_without_writing("plan", 0)?.says("come from 10.0.8.0/24, and not from 10.0.0.0/16")?;
    site.apply(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { cidr: 10.0.0.0/16 }], exclusive: true", 0)?;
    same(site.admitted(), &["10.0.0.0/16", OFFICE])
}

fn a_load_balancer_that_may_be_internal_keeps_the_network_admitted(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, USUAL)?;
    site.outscale.account().deny("ReadLoadBalancers");
    site.run_without_writing("apply --yes", 1)?.says("cuts off 10.0.0.0/16")?.says("cannot see whether")?;
    site.outscale.account().allow("ReadLoadBalancers");
    site.outscale.resources().put_load_balancer("inner", "internal", "vpc-1", &["sg-1"]);
    site.outscale.resources().put_load_balancer("outer", "internet-facing", "vpc-1", &["sg-1"]);
    site.run_without_writing("apply --yes", 1)?.says("cuts off 10.0.0.0/16")?;
    site.apply(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { ownNAT: {}, nodes: true }], exclusive: true", 0)?;
    same(site.admitted(), &[NAT, OFFICE])
}

fn an_address_that_the_port_may_never_see_does_not_vouch_for_the_caller(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, "from: [{ ownNAT: {} }]")?;
    site.run_without_writing("apply --yes --caller 2001:db8::1", 1)?.says("says nothing of its IPv4 address")?;

    site.outscale.resources().put_load_balancer("api", "internal", "vpc-1", &["sg-1"]);
    site.outscale.resources().admit("sg-1", 6443, "172.16.0.0/24");
    site.write(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { cidr: 10.0.0.0/16 }], exclusive: true")?;
    site.run_without_writing("apply --yes", 1)?.says("it may come from 172.16.0.0/24")?;
    site.run("apply --yes --caller 10.0.0.5", 0)?;
    same(site.admitted(), &["10.0.0.0/16", OFFICE])
}

fn what_the_target_cannot_take_is_refused_before_any_write(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, USUAL)?;
    site.outscale.resources().rule_limit = 2;
    site.run_without_writing("apply --yes --force", 1)?.says("needs room for 3 entries")?.says("the quota is 2")?;
    site.write(GROUP, "from: [{ cidr: '2001:db8::/48' }]")?;
    site.run_without_writing("apply --yes", 1)?.says("takes no IPv6 range")?;

    site.write(GROUP, "from: [{ ownNAT: {} }]")?;
    site.outscale.resources().tag("sg-1", "OscK8sClusterID/1234", "owned");
    for command in ["apply --yes --force", "lease --yes"] {
        site.run_without_writing(command, 1)?.says("belongs to Cluster API")?.says("clusterAPI: { kind: OscCluster")?;
    }
    site.run("audit", 3)?.says("0.0.0.0/0 is not in the allowlist").map(drop)
}

fn a_plan_that_changed_while_the_question_stood_is_not_applied(lab: &Lab) -> Result<()> {
    let site = about_to_close(lab, USUAL)?;
    let ask = || {
        let mut terminal = Terminal::start(site.kreach("apply")?)?;
        terminal.expect("[y/N]")?;
        anyhow::Ok(terminal)
    };
    ask()?.send("\n")?.exits(1)?;
    let mut slow = ask()?;
    site.outscale.resources().admit("sg-1", 6443, "7.7.7.7/32");
    slow.send("y\n")?.expect("the plan for 7.7.7.7/32 changed after it was shown")?.exits(1)?;
    same(site.admitted(), &[EVERYONE, "7.7.7.7/32"])?;
    ask()?.send("y\n")?.exits(0)?;
    same(site.admitted(), &[NAT, OFFICE])
}
