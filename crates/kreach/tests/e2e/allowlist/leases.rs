//! `kreach allowlist lease`.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Process, tests, wait_for};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::site::{GROUP, NAT, Site, USUAL, same};

const LEASED: &str = "81.2.69.142/32";
const NODES_ONLY: &str = "from: [{ ownNAT: {} }], exclusive: true";

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_lease_covers_the_caller_but_never_stands_in_for_the_nodes_entry,
        a_lease_outlasts_an_exclusive_apply_and_is_swept_when_it_has_run_out,
        a_shorter_lease_tells_the_true_end_and_end_ends_them_all,
        leases_are_listed_with_their_takers_and_earlier_ones_too,
        a_lease_that_keeps_the_nodes_in_is_not_ended_unforced,
        two_commands_behind_one_address_keep_its_rule_until_both_have_ended,
        a_commands_lease_is_renewed_and_a_later_run_sweeps_it_after_kill_9
    ]
}

pub(super) fn wait_for_expiry(site: &Site) -> Result<()> {
    wait_for("the lease to end", || Ok(site.kreach("audit")?.run()?.contains("a lease that ended").then_some(())))
}

fn a_lease_outlasts_an_exclusive_apply_and_is_swept_when_it_has_run_out(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, NODES_ONLY)?;
    site.run_without_writing("lease", 2)?.says("pass --yes")?;
    site.run_without_writing("lease 9.9.9.0/24 --yes", 2)?;
    site.run("lease 9.9.9.9 --for 2d --yes", 0)?.says("9.9.9.9 is admitted until")?;
    site.run("lease --for 1s --yes", 0)?;
    same(site.admitted(), &["9.9.9.9/32", LEASED])?;
    wait_for_expiry(&site)?;
    // It is the caller's own lease that goes, and no guard may keep it.
    site.run("apply --yes", 0)?;
    ensure!(site.marks() == 2);
    same(site.admitted(), &["9.9.9.9/32", NAT])
}

fn a_shorter_lease_tells_the_true_end_and_end_ends_them_all(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, NODES_ONLY)?;
    let long = site.run("lease --for 30d --yes", 0)?;
    let until = long.stderr.lines().find(|line| line.contains("is admitted until")).unwrap_or("no end");
    site.run("lease --for 1s --yes", 0)?.says(until)?.says("by another lease")?;
    site.run("lease 9.9.9.9 --yes", 0)?;
    site.run_without_writing("lease --end", 2)?.says("pass --yes")?;
    site.run("lease --end --yes", 0)?.says("81.2.69.142 is not admitted now")?;
    same(site.admitted(), &["9.9.9.9/32"])?;
    ensure!(site.marks() == 1);
    site.run_without_writing("lease --end --yes", 0)?.says("81.2.69.142 has no lease")?;

    site.apply(GROUP, USUAL, 0)?;
    site.run("lease --for 1h --yes", 0)?.says("but 81.2.69.142 stays admitted by 81.2.69.0/24")?;
    site.run("lease --end --yes", 0)?.says("81.2.69.142 stays admitted by 81.2.69.0/24").map(drop)
}

fn leases_are_listed_with_their_takers_and_earlier_ones_too(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, NODES_ONLY)?;
    site.run("lease --list", 0)?.says("No leases.")?;
    site.run("lease 7.7.7.7 --yes", 0)?;
    // As the first release wrote them, one on a port that the allowlist has since left.
    for (port, address, until) in [(6443, "8.8.8.8", "2020-01-01T00:00:00Z"), (443, "9.9.9.9", "2099-01-01T00:00:00Z")]
    {
        site.outscale.resources().admit("sg-1", port, &format!("{address}/32"));
        site.outscale.resources().tag("sg-1", &format!("kreach.dev/v1/{port}/{address}/32/lease/0123456789ab"), until);
    }
    // Neither a mistake in the sources nor a failed discovery hides a lease, or keeps it from ending.
    site.write(GROUP, "from: [{ cidr: 300.1.1.1 }, { ownNAT: {} }]")?;
    site.outscale.account().deny("ReadNatServices");
    site.run_without_writing("lease --list", 0)?.says("not recorded (ran out, but its rule stays")?;
    let leases: Value = serde_json::from_str(&site.run("lease --list --json", 0)?.stdout)?;
    ensure!(
        leases[0]["address"] == "7.7.7.7" && leases[0]["by"].as_str().is_some_and(|by| by.contains('@')),
        "{leases}"
    );
    ensure!(leases[1]["expired"] == true && leases[2]["port"] == 443 && leases[2]["by"].is_null(), "{leases}");

    site.run("lease --end 9.9.9.9 --yes", 0)?;
    same(site.outscale.resources().admitted("sg-1", 443), &[])?;
    site.run("lease --end 7.7.7.7 --yes", 0)?.says("cannot see whether the nodes")?;
    ensure!(site.marks() == 0);
    same(site.admitted(), &[])
}

fn a_lease_that_keeps_the_nodes_in_is_not_ended_unforced(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, NODES_ONLY)?;
    site.run("lease 52.0.0.10 --yes", 0)?;
    site.run_without_writing("lease --end 52.0.0.10 --yes", 1)?
        .says("cuts off the cluster's nodes")?
        .says("--force")?;
    site.run("apply --yes", 0)?;
    site.run("lease --end 52.0.0.10 --yes", 0)?.says("stays admitted by 52.0.0.10/32")?;
    same(site.admitted(), &[NAT])
}

/// A lease around a shell that has started, and that ends with status 7 when its input does.
fn start_command(site: &Site, options: &str) -> Result<Process> {
    let line = format!("lease --yes {options} -- sh -c");
    let mut lease = site.kreach(&line)?.arg("echo started; cat; exit 7").start()?;
    lease.wait_until("the command starts", |outcome| outcome.stdout.contains("started").then_some(()))?;
    Ok(lease)
}

fn two_commands_behind_one_address_keep_its_rule_until_both_have_ended(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, NODES_ONLY)?;
    let mut first = start_command(&site, "")?;
    let mut second = start_command(&site, "")?;
    drop(first.stdin()?);
    first.wait()?.exited(7)?;
    same(site.admitted(), &[LEASED])?;
    second.signal(Signal::SIGTERM)?;
    second.wait()?.exited(128 + 15)?;
    ensure!(site.marks() == 0);
    same(site.admitted(), &[])?;

    site.run("lease --yes -- no-such-program", 127)?;
    same(site.admitted(), &[])?;
    site.outscale.account().deny("CreateSecurityGroupRule");
    site.run("lease --yes -- echo started", 125)?.never_says("started\n")?;
    ensure!(site.marks() == 0);
    Ok(())
}

fn a_commands_lease_is_renewed_and_a_later_run_sweeps_it_after_kill_9(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, NODES_ONLY)?;
    let mut lease = start_command(&site, "--for 2s")?;
    lease.wait_until("a renewal", |_| (site.outscale.account().count("CreateTags") > 1).then_some(()))?;
    lease.signal(Signal::SIGKILL)?;
    lease.wait()?;
    wait_for_expiry(&site)?;
    same(site.admitted(), &[LEASED])?;
    site.run("lease 9.9.9.9 --yes", 0)?;
    same(site.admitted(), &["9.9.9.9/32"])
}

/// A CI runner inside the cluster leases the NAT address, which must not go when that lease does.
fn a_lease_covers_the_caller_but_never_stands_in_for_the_nodes_entry(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.apply(GROUP, USUAL, 0)?;
    site.run("lease --yes", 0)?;
    site.apply(GROUP, NODES_ONLY, 0)?;
    site.run("lease 52.0.0.10 --yes", 0)?;
    site.apply(GROUP, "from: [{ cidr: 9.9.9.9 }]", 1)?.says("cuts off the cluster's nodes")?;
    same(site.admitted(), &[LEASED, NAT])
}
