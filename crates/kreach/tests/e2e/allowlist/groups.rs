//! Plan, apply and audit on a security group.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use serde_json::Value;

use super::site::{EVERYONE, GROUP, NAT, OFFICE, Site, USUAL, manifest, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_ranges_inside_a_prefix_list_count,
        only_an_exclusive_list_removes_what_others_made_and_other_ports_stay,
        two_allowlists_share_an_entry_until_the_last_lets_go,
        host_bits_and_repeats_make_one_entry_that_keeps_every_reason,
        a_failure_after_any_write_cuts_nobody_off_and_a_rerun_converges,
        a_failed_addition_removes_nothing,
        an_all_protocol_rule_is_a_side_door_and_never_a_conflict,
        the_audit_explains_every_entry_and_finds_the_side_doors,
    ]
}

fn only_an_exclusive_list_removes_what_others_made_and_other_ports_stay(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.outscale.resources().admit("sg-1", 22, EVERYONE);
    site.write(GROUP, USUAL)?;
    let plan = site.run_without_writing("plan", 3)?.says("would still admit everyone")?;
    let expected = "security group sg-1 (Outscale eu-west-2), port 6443
  keep  0.0.0.0/0     made by someone else
  add   52.0.0.10/32  own NAT gateway nat-1 of vpc-1 (Outscale eu-west-2)
  add   81.2.69.0/24  office
2 to add, 0 to remove.
";
    ensure!(plan.stdout == expected, "{plan}");
    site.run_without_writing("apply", 2)?.says("pass --yes")?;
    site.run("apply --yes", 3)?.says("still admits everyone")?;
    same(site.admitted(), &[EVERYONE, NAT, OFFICE])?;
    ensure!(site.times_asked_for_the_address() == 0, "nothing was taken away, so the caller does not matter");

    site.write(GROUP, &format!("{USUAL}, exclusive: true"))?;
    let plan: Value = serde_json::from_str(&site.run_without_writing("plan --check --json", 3)?.stdout)?;
    ensure!(plan["lines"][0]["action"] == "remove" && plan["admitsEveryone"] == false, "{plan}");
    site.run("apply --yes", 0)?;
    same(site.admitted(), &[NAT, OFFICE])?;
    same(site.outscale.resources().admitted("sg-1", 22), &[EVERYONE])?;
    ensure!(site.times_asked_for_the_address() == 2, "each run asks once");

    // kubernetes-sigs/cluster-api-provider-aws#5024 kept revoking rules that were wanted.
    site.run_without_writing("apply", 0)?.says("Nothing to change.")?;
    site.run_without_writing("plan --check", 0).map(drop)
}

fn two_allowlists_share_an_entry_until_the_last_lets_go(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let apply = |name, from: &str| {
        let list = manifest(name, GROUP, &format!("from: [{from}]"));
        site.program(lab.kreach())?.args(["allowlist", "apply", "--yes", "-f", "-"]).input(list).ok()
    };
    apply("red", "{ cidr: 9.9.9.9 }, { cidr: 8.8.8.8 }")?;
    apply("blue", "{ cidr: 9.9.9.9 }")?;
    apply("red", "{ cidr: 8.8.8.8 }")?;
    same(site.admitted(), &["8.8.8.8/32", "9.9.9.9/32"])?;
    apply("blue", "{ cidr: 8.8.8.8 }")?;
    same(site.admitted(), &["8.8.8.8/32"])
}

/// ansible/ansible#25403 and hashicorp/terraform-provider-aws#29492.
fn host_bits_and_repeats_make_one_entry_that_keeps_every_reason(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let from = "from: [{ cidr: 81.2.69.1/24, description: office }, { cidr: 81.2.69.0/24, description: lab }, \
                { cidr: 52.0.0.10 }, { ownNAT: {} }]";
    let applied = site.apply(GROUP, from, 0)?.says("81.2.69.1/24 has host bits set, and is taken as 81.2.69.0/24")?;
    applied.says("office; lab")?.says("declared; own NAT gateway nat-1")?;
    same(site.admitted(), &[NAT, OFFICE])?;
    site.run_without_writing("apply --yes", 0).map(drop)
}

fn a_failure_after_any_write_cuts_nobody_off_and_a_rerun_converges(lab: &Lab) -> Result<()> {
    // A tag and a rule for each of two additions and one removal, and the foreign rule.
    const WRITES: usize = 7;
    let fail_after = |writes: usize| {
        let site = Site::new(lab)?;
        site.outscale.resources().admit("sg-1", 6443, EVERYONE);
        site.outscale.resources().admit("sg-1", 6443, "81.2.0.0/16");
        site.outscale.resources().tag("sg-1", "kreach.dev/v1/6443/81.2.0.0/16/list/edge", "owned");
        site.write(GROUP, &format!("{USUAL}, exclusive: true"))?;
        site.outscale.tripwire().arm(writes);
        site.run("apply --yes", i32::from(writes <= WRITES))?;
        ensure!(site.outscale.tripwire().disarm() == (writes <= WRITES));
        let admitted = site.admitted();
        let has = |range: &str| admitted.iter().any(|held| held == range);
        ensure!(has(EVERYONE) || (has(NAT) && has(OFFICE)), "after {writes} writes: {admitted:?}");
        site.run("apply --yes", 0)?;
        ensure!(site.marks() == 2, "after {writes} writes, a mark was lost or left");
        same(site.admitted(), &[NAT, OFFICE])
    };
    std::thread::scope(|scope| {
        let runs: Vec<_> = (1..=WRITES + 1).map(|writes| scope.spawn(move || fail_after(writes))).collect();
        runs.into_iter().try_for_each(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// kubernetes-sigs/aws-load-balancer-controller#3822 revoked, failed to authorize, and left no way in.
fn a_failed_addition_removes_nothing(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.outscale.account().deny("CreateSecurityGroupRule");
    site.apply(GROUP, &format!("{USUAL}, exclusive: true"), 1)?.says("allow api:CreateSecurityGroupRule")?;
    same(site.admitted(), &[EVERYONE])?;

    // A run that is killed can still leave the mark of a rule that never came. It must not claim a later one.
    site.outscale.resources().tag("sg-1", "kreach.dev/v1/6443/52.0.0.10/32/list/edge", "owned");
    site.outscale.account().allow("CreateSecurityGroupRule");
    site.apply(GROUP, "from: [{ cidr: 81.2.69.0/24 }]", 3)?.says("a mark whose entry is gone")?;
    ensure!(site.marks() == 1);
    Ok(())
}

/// outscale/cluster-api-provider-outscale#631 never recognised such a rule, and met a 409 on each pass.
fn an_all_protocol_rule_is_a_side_door_and_never_a_conflict(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().rules("sg-1").extend([
        ("-1".to_owned(), -1, -1, EVERYONE.to_owned()),
        ("6".to_owned(), 6443, 6443, OFFICE.to_owned()),
        ("udp".to_owned(), 6443, 6443, "7.7.7.7/32".to_owned()),
    ]);
    let applied = site.apply(GROUP, &format!("{USUAL}, exclusive: true"), 3)?;
    applied.says("an all-protocol rule in sg-1")?.says("1 to add, 0 to remove")?.never_says("7.7.7.7")?;
    ensure!(site.outscale.resources().rules("sg-1").len() == 4);
    site.run_without_writing("apply --yes", 3).map(drop)
}

fn the_audit_explains_every_entry_and_finds_the_side_doors(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().put_group("sg-2", "vpc-1");
    site.outscale.resources().put_load_balancer("api", "internet-facing", "vpc-1", &["sg-2", "sg-1"]);
    let balancer = "outscale: { loadBalancer: api }";
    site.apply(balancer, USUAL, 1)?.says("several groups: sg-1, sg-2")?;
    site.apply(GROUP, "from: [{ cidr: 81.2.69.0/24, description: office }, { ownNAT: {} }, { cidr: 9.9.9.9 }]", 0)?;
    site.run("audit", 0)?.says("No findings.")?;

    site.run("lease 8.8.8.8 --yes", 0)?;
    site.outscale.resources().admit("sg-1", 6443, "0.0.0.0/1");
    site.outscale.resources().rules("sg-2").push(("tcp".to_owned(), 1024, 65_535, "128.0.0.0/1".to_owned()));
    for target in [GROUP, balancer] {
        site.write(target, USUAL)?;
        let audit: Value = serde_json::from_str(&site.run_without_writing("audit --json", 3)?.stdout)?;
        let entries = audit["entries"].as_array().into_iter().flatten();
        let kinds = entries.map(|entry| format!("{} {}", entry["source"], entry["kind"]).replace('"', "")).collect();
        same(
            kinds,
            &["0.0.0.0/1 foreign", "8.8.8.8/32 lease", "9.9.9.9/32 stale", "52.0.0.10/32 nat", "81.2.69.0/24 declared"],
        )?;
        ensure!(audit["admitsEveryone"] == true, "{audit}");
    }
    let audit = site.run("audit", 3)?.says("finding: the port admits everyone, through 0.0.0.0/1 and 128.0.0.0/1")?;
    audit.says("a rule for ports 1024-65535 in sg-2, a second group on the load balancer api")?;
    site.apply(balancer, &format!("{USUAL}, port: 443"), 2)?.says("listens on [6443], not on port 443").map(drop)
}

fn the_ranges_inside_a_prefix_list_count(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let ec2 = site.with_moto()?;
    let group = ec2.group(&ec2.vpc()?)?;
    let list = ec2.prefix_list(&["0.0.0.0/1", "128.0.0.0/1"])?;
    let rule = ["IpProtocol=tcp", "FromPort=6443", "ToPort=6443", &format!("PrefixListIds.1.PrefixListId={list}")];
    let rule: String = rule.iter().map(|field| format!(" IpPermissions.1.{field}")).collect();
    ec2.call("AuthorizeSecurityGroupIngress", &format!("GroupId={group}{rule}"))?;
    site.write(&format!("aws: {{ securityGroup: {group} }}"), "from: [{ cidr: 81.2.69.0/24 }], exclusive: true")?;
    site.run("apply --yes", 3)?.says("still admits everyone")?.says(&format!("an entry of the prefix list {list}"))?;
    site.aws.account.deny("ec2:GetManagedPrefixListEntries");
    site.run("audit", 3)?.says("which may be everyone").map(drop)
}
