//! What a hurried administrator gets wrong, and what must show all the same.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};

use super::site::{CALLER, EVERYONE, GROUP, NAT, OFFICE, Site, USUAL, digest_in, manifest, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_prefix_that_lost_a_digit_is_refused_and_a_vast_range_is_a_finding,
        a_port_that_the_groups_rules_speak_against_is_asked_for,
        a_load_balancer_that_shares_the_group_is_named_before_it_is_closed,
        an_open_port_shows_though_a_source_finds_no_gateway,
        a_confirmation_covers_the_one_change_that_it_names,
        force_covers_the_first_plan_and_not_what_comes_while_it_runs,
        a_folder_is_read_past_its_kustomization,
        a_mistyped_port_does_not_hide_the_open_one,
        an_address_that_nobody_has_and_a_private_block_with_a_wrong_prefix_are_named,
        an_entry_that_is_left_to_a_lease_is_not_called_unchanged,
        a_confirmation_covers_only_the_refusal_and_the_plan_that_were_shown,
    ]
}

fn a_prefix_that_lost_a_digit_is_refused_and_a_vast_range_is_a_finding(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    for (slip, meant) in [("192.0.2.7/3", "192.0.2.7/32"), ("81.2.69.0/2", "64.0.0.0/2"), ("2001:db8::7/12", "::7/128")]
    {
        site.write(GROUP, &format!("from: [{{ cidr: '{slip}' }}]"))?;
        site.run_without_writing("apply --yes --force", 2)?.says("would admit all of")?.says(meant)?;
    }
    site.apply(GROUP, "from: [{ cidr: 192.0.0.0/3 }]", 0)?.says("192.0.0.0/3 admits 1/8 of the internet")?;
    site.run("audit", 3)?.says("finding: 192.0.0.0/3 admits 1/8 of the internet").map(drop)
}

fn a_port_that_the_groups_rules_speak_against_is_asked_for(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 22, EVERYONE);
    site.write(GROUP, USUAL)?;
    site.run("plan", 0)?.says("port 6443")?;
    site.outscale.resources().admit("sg-1", 443, EVERYONE);
    for (command, status) in [("apply --yes", 2), ("lease --yes", 2), ("audit", 3)] {
        site.run_without_writing(command, status)?.says("has rules for 443, and none for 6443")?.says("set `port`")?;
    }
    site.apply(GROUP, &format!("{USUAL}, port: 6443"), 0)?.never_says("443 admits everyone")?;
    site.apply(GROUP, USUAL, 0)?.says("port 443 admits everyone; the allowlist gives no `port`").map(drop)
}

fn a_load_balancer_that_shares_the_group_is_named_before_it_is_closed(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    for name in ["api", "staging"] {
        site.outscale.resources().put_load_balancer(name, "internet-facing", "vpc-1", &["sg-1"]);
    }
    let exclusive = format!("{USUAL}, exclusive: true");
    site.write("outscale: { loadBalancer: api }", &exclusive)?;
    site.run_without_writing("apply --yes", 1)?
        .says("also closes the load balancer staging")?
        .says("`securityGroup`")?;
    site.apply(GROUP, &exclusive, 0)?.says("also changes who reaches api and staging")?;

    // Taking away what the allowlist itself gave needs no more than a word.
    site.apply(GROUP, "from: [{ cidr: 81.2.69.0/24 }, { ownNAT: {} }, { cidr: 9.9.9.9 }]", 0)?;
    site.apply("outscale: { loadBalancer: api }", &exclusive, 0)?.says("also changes who reaches staging")?;
    same(site.admitted(), &[NAT, OFFICE])
}

fn an_open_port_shows_though_a_source_finds_no_gateway(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.apply(GROUP, USUAL, 0)?;
    site.run("lease 9.9.9.9 --yes", 0)?;
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &[]);
    site.run("apply --yes", 1)?.never_says("everyone")?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    for command in ["plan", "apply --yes"] {
        site.run_without_writing(command, 1)?.says("found no NAT gateway")?.says("the port admits everyone now")?;
    }
    let audit = site.run("audit", 3)?.says("finding: the port admits everyone")?.says("found no NAT gateway")?;
    audit.says("leased until")?.says(NAT)?.never_says("stale").map(drop)
}

fn a_confirmation_covers_the_one_change_that_it_names(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.write(GROUP, "from: [{ ownNAT: {} }], exclusive: true")?;
    let refusal = site.run("apply --yes", 1)?.says("cuts off the caller")?;
    let confirmed = format!("apply --yes --confirm {}", digest_in(&refusal.stderr, "--confirm ")?);

    site.write(GROUP, "from: [{ cidr: 9.9.9.9 }], exclusive: true")?;
    site.run_without_writing(&confirmed, 1)?.says("cuts off the cluster's nodes")?;
    site.write(GROUP, "from: [{ ownNAT: {} }], exclusive: true")?;
    site.run(&confirmed, 0)?;
    same(site.admitted(), &[NAT])?;
    site.outscale.resources().admit("sg-1", 6443, OFFICE);
    site.run_without_writing(&confirmed, 1)?.says("cuts off the caller").map(drop)
}

fn force_covers_the_first_plan_and_not_what_comes_while_it_runs(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, "7.7.7.7/32");
    site.write(GROUP, "from: [{ ownNAT: {} }], exclusive: true")?;
    site.outscale.account().throttle("CreateTags", u32::MAX);
    let mut apply = site.kreach("apply --yes --force")?.start()?;
    apply.wait_for_output("1 to add, 1 to remove")?;
    site.outscale.resources().admit("sg-1", 6443, OFFICE);
    site.outscale.account().throttle("CreateTags", 0);
    apply.wait()?.exited(1)?.says("cuts off the caller")?;
    ensure!(site.admitted().contains(&OFFICE.to_owned()));
    Ok(())
}

fn a_folder_is_read_past_its_kustomization(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let folder = site.folder.join("allowlists");
    fs_err::create_dir(&folder)?;
    fs_err::write(folder.join("kustomization.yaml"), "resources: [edge.yaml, team.yaml]\n")?;
    fs_err::write(folder.join("edge.yaml"), manifest("edge", GROUP, USUAL))?;
    let plan =
        |more: &[&str]| site.program(lab.kreach())?.args(["allowlist", "plan", "-f", "allowlists"]).args(more).run();
    plan(&[])?.exited(0)?.says("2 to add")?;
    fs_err::write(folder.join("team.yaml"), manifest("team", GROUP, "from: [{ cidr: 9.9.9.9 }]"))?;
    plan(&[])?.exited(2)?.says("choose with --name: edge, team")?;
    plan(&["--name", "team"])?.exited(0)?.says("1 to add").map(drop)
}

fn a_mistyped_port_does_not_hide_the_open_one(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    let told = "port 6443 admits everyone, and this allowlist guards only 6433";
    site.apply(GROUP, &format!("{USUAL}, port: 6433, exclusive: true"), 0)?.says(told)?;
    site.run("audit", 3)?.says(&format!("finding: {told}"))?;
    site.outscale.resources().put_load_balancer("api", "internet-facing", "vpc-1", &["sg-1"]);
    site.run("audit", 3)?.says(&format!("finding: {told}")).map(drop)
}

fn an_address_that_nobody_has_and_a_private_block_with_a_wrong_prefix_are_named(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.write(GROUP, "from: [{ cidr: 172.16.0.0/8 }]")?;
    site.run("plan", 2)?.says("for the private block write 172.16.0.0/12")?;
    site.write(GROUP, "from: [{ cidr: 0.0.0.0 }]")?;
    site.run("plan", 0)?.says("0.0.0.0/32 admits nobody")?;
    site.run_without_writing("lease 0.0.0.0 --yes", 2)?.says("nobody comes from 0.0.0.0").map(drop)
}

fn an_entry_that_is_left_to_a_lease_is_not_called_unchanged(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.apply(GROUP, &format!("from: [{{ cidr: {CALLER} }}, {{ ownNAT: {{}} }}]"), 0)?;
    site.run("lease --yes", 0)?;
    site.apply(GROUP, "from: [{ ownNAT: {} }]", 0)?
        .says(&format!("the caller, {CALLER}, loses access when its lease ends"))?
        .says("1 to end when a lease does")?
        .never_says("access stays as it is")
        .map(drop)
}

fn a_confirmation_covers_only_the_refusal_and_the_plan_that_were_shown(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let confirming = |plan: &str| {
        anyhow::Ok(format!("apply --yes --confirm {}", digest_in(&site.run(plan, 1)?.stderr, "--confirm ")?))
    };
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.write(GROUP, "from: [{ ownNAT: {} }], exclusive: true")?;
    let in_doubt = confirming(&format!("plan --address-service {}/portal", site.address_service()))?;
    site.run_without_writing(&in_doubt, 1)?.says("the plan cuts off the caller")?;

    let confirmed = confirming("plan")?;
    site.run(&confirmed, 0)?.says("overridden: the plan cuts off the caller")?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.run_without_writing(&confirmed, 1)?;
    site.run("apply --yes --force", 0)?.says("overridden: no guard checks the loss of 0.0.0.0/0").map(drop)
}
