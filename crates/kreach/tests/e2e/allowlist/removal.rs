//! `kreach allowlist remove`.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use serde_json::Value;

use super::site::{EVERYONE, GROUP, NAT, OFFICE, Site, USUAL, digest_in, manifest, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        only_the_allowlists_own_entries_go_and_the_guards_apply,
        entries_under_an_old_name_are_found_and_removed,
        entries_on_an_old_port_are_found_and_removed,
        a_port_that_a_load_balancer_listens_on_is_guarded_whatever_the_file_says,
    ]
}

fn only_the_allowlists_own_entries_go_and_the_guards_apply(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, "7.7.7.7/32");
    site.apply(GROUP, USUAL, 0)?;
    site.run("lease 9.9.9.9 --yes", 0)?;
    site.write(GROUP, &format!("{USUAL}, exclusive: true"))?;
    let refusal =
        site.run_without_writing("remove --yes", 1)?.says("cuts off the cluster's nodes")?.says("the caller")?;
    let blind = format!("remove --yes --address-service {}/portal", site.address_service());
    site.run_without_writing(&blind, 1)?.says("with --caller")?;
    let confirm = format!("remove --confirm {}", digest_in(&refusal.stderr, "--confirm ")?);
    site.run_without_writing(&confirm, 2)?.says("pass --yes")?;
    site.run(&format!("{confirm} --yes"), 0)?;
    same(site.admitted(), &["7.7.7.7/32", "9.9.9.9/32"])?;
    ensure!(site.marks() == 1);
    site.run_without_writing("remove", 0)?.says("Nothing to change.")?;

    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.apply(GROUP, USUAL, 3)?;
    site.run("remove --yes", 3)?.says("still admits everyone")?;
    same(site.admitted(), &[EVERYONE, "7.7.7.7/32", "9.9.9.9/32"])
}

fn entries_under_an_old_name_are_found_and_removed(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let old = manifest("old", GROUP, "from: [{ cidr: 81.2.69.0/24 }, { ownNAT: {}, nodes: true }, { cidr: 9.9.9.9 }]");
    fs_err::write(site.folder.join("edge.yaml"), old)?;
    site.run("apply --yes", 0)?;
    site.write(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { ownNAT: {}, nodes: true }]")?;
    let found = site.run_without_writing("remove --json", 0)?.says("run this with --made-by old")?;
    let found: Value = serde_json::from_str(&found.stdout)?;
    ensure!(found["otherAllowlists"][0]["ranges"].as_array().is_some_and(|ranges| ranges.len() == 3), "{found}");
    site.run_without_writing("remove --made-by old --yes", 1)?.says("cuts off the cluster's nodes")?;

    site.run("apply --yes", 0)?;
    site.run("remove --made-by old --yes", 0)?.says("removed 9.9.9.9/32")?;
    ensure!(site.marks() == 2);
    same(site.admitted(), &[NAT, OFFICE])
}

fn entries_on_an_old_port_are_found_and_removed(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.apply(GROUP, USUAL, 0)?;
    site.write(GROUP, &format!("{USUAL}, port: 443"))?;
    site.run("apply --yes", 0)?.says("left entries on port 6443")?;
    site.run("audit", 3)?.says("finding: this allowlist left entries on port 6443")?;
    // With no load balancer to ask, the new port may be a slip.
    let refusal = site.run_without_writing("remove --port 6443 --yes", 1)?.says("if the API is still on port 6443")?;
    site.run(&format!("remove --port 6443 --yes --confirm {}", digest_in(&refusal.stderr, "--confirm ")?), 0)?;
    same(site.admitted(), &[])?;
    same(site.outscale.resources().admitted("sg-1", 443), &[NAT, OFFICE])?;
    site.run("audit", 0)?;

    site.write(GROUP, &format!("{USUAL}, port: 8443"))?;
    site.run("remove --yes --force", 0)?.says("port 443")?;
    ensure!(site.marks() == 0 && site.outscale.resources().rules("sg-1").is_empty());
    Ok(())
}

fn a_port_that_a_load_balancer_listens_on_is_guarded_whatever_the_file_says(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().put_load_balancer("api", "internet-facing", "vpc-1", &["sg-1"]);
    site.apply(GROUP, USUAL, 0)?;
    site.apply(GROUP, &format!("{USUAL}, port: 6433"), 0)?;
    site.run_without_writing("remove --port 6443 --yes", 1)?.says("cuts off the cluster's nodes")?;
    site.write(GROUP, USUAL)?;
    site.run("remove --port 6433 --yes", 0)?;
    ensure!(site.outscale.resources().rules("sg-1").len() == 2);
    same(site.admitted(), &[NAT, OFFICE])
}
