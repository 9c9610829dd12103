//! The rules that kreach writes, enforced by the kernel's packet filter.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Firewall, Lab, tests};

use super::site::{EVERYONE, GROUP, Site, USUAL};

pub(super) fn tests() -> Vec<Test> {
    tests![a_node_behind_nat_keeps_the_api_through_a_change_of_address_and_a_stranger_loses_it.needs_namespaces()]
}

fn a_node_behind_nat_keeps_the_api_through_a_change_of_address_and_a_stranger_loses_it(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let firewall = Firewall::start(lab, &*lab.cluster()?)?;
    let node = || firewall.lets_in(&firewall.node);
    let stranger = || firewall.lets_in(&firewall.stranger);
    // Puts the group in force as it stood after each single write.
    let apply_keeping_the_node = || {
        site.apply(GROUP, &format!("{USUAL}, exclusive: true"), 0)?;
        let history = std::mem::take(&mut site.outscale.resources().history);
        ensure!(!history.is_empty());
        history.iter().try_for_each(|ranges| {
            firewall.enforce(ranges)?;
            ensure!(node()?, "the node was cut off by {ranges:?}");
            Ok(())
        })
    };
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    firewall.enforce(&site.admitted())?;
    firewall.translate_to("52.0.0.10")?;
    ensure!(node()? && stranger()?, "both get in while the port is open");
    apply_keeping_the_node()?;
    ensure!(!stranger()?);

    firewall.translate_to("52.0.0.20")?;
    ensure!(!node()?, "the filter must see the translated address");
    firewall.translate_to("52.0.0.10")?;

    // A new gateway is made, the route moves to it, and the old one is deleted.
    site.outscale.resources().put_nat("nat-2", "vpc-1", "available", &["52.0.0.20"]);
    apply_keeping_the_node()?;
    firewall.translate_to("52.0.0.20")?;
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &["52.0.0.10"]);
    apply_keeping_the_node()?;
    ensure!(!stranger()?);

    firewall.translate_to("52.0.0.10")?;
    ensure!(!node()?, "whoever gets the old address next is a stranger");
    Ok(())
}
