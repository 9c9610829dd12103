//! Outscale's own conventions.

use anyhow::{Result, ensure};
use base64::prelude::*;
use kreach_lab::harness::Test;
use kreach_lab::outscale::Outscale;
use kreach_lab::{Authority, Lab, tests};
use serde_json::json;

use super::site::{GROUP, NAT, Site, USUAL, same};

pub(super) fn tests() -> Vec<Test> {
    tests![
        outscales_python_sdk_works_against_the_stand_in,
        every_page_of_another_accounts_gateways_is_found_by_tags,
        throttling_is_waited_out_but_a_refused_login_is_final,
        a_client_certificate_is_presented,
        a_rule_made_by_hand_after_kreachs_was_refused_stays,
    ]
}

fn outscales_python_sdk_works_against_the_stand_in(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    for id in ["nat-2", "nat-3"] {
        site.outscale.resources().put_nat(id, "vpc-1", "available", &["52.0.0.20"]);
    }
    site.outscale.resources().put_load_balancer("api", "internal", "vpc-1", &["sg-1"]);
    site.outscale.account().deny("ReadVms");
    site.program("python")?.args(["-c", include_str!("outscale_sdk.py")]).ok()?;
    same(site.admitted(), &["9.9.9.9/32"])
}

fn every_page_of_another_accounts_gateways_is_found_by_tags(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let other = Outscale::start(lab)?;
    for (net, role) in [("vpc-8", "workload"), ("vpc-9", "management")] {
        other.resources().put_net(net, "10.9.0.0/16");
        other.resources().tag(net, "env", "prod");
        other.resources().tag(net, "role", role);
    }
    other.resources().put_nat("nat-a", "vpc-9", "available", &["9.0.0.1"]);
    other.resources().put_nat("nat-b", "vpc-9", "deleting", &["9.0.0.2"]);
    other.resources().put_nat("nat-c", "vpc-9", "available", &["9.0.0.3", "9.0.0.4"]);
    other.resources().put_nat("nat-d", "vpc-8", "available", &["9.0.0.5"]);
    let profile = json!({ "access_key": other.keys.id, "secret_key": other.keys.secret, "endpoints": { "api": other.endpoint() } });
    fs_err::create_dir(site.folder.join(".osc"))?;
    fs_err::write(site.folder.join(".osc/config.json"), format!("\u{feff}{:#}\r\n", json!({ "hub": profile })))?;

    site.outscale.resources().tag("sg-1", "Name", "api");
    let target = "outscale: { region: eu-west-2, securityGroupTags: { Name: api } }";
    let from = |nat: &str| format!("from: [{{ ownNAT: {{}} }}, {{ nat: {{ outscale: {{ {nat} }} }} }}]");
    site.apply(target, &from("profile: hub, netTags: { env: prod }"), 2)?.says("more than one network")?;
    site.apply(target, &from("profile: hbu, net: vpc-9"), 2)?.says("profile `hbu` does not exist")?;
    site.apply(target, &from("profile: hub, gateways: [nat-a, nat-b]"), 1)?.says("found no NAT gateway nat-b")?;
    site.apply(target, &from("profile: hub, netTags: { env: prod, role: management }"), 0)?;
    same(site.admitted(), &[NAT, "9.0.0.1/32", "9.0.0.3/32", "9.0.0.4/32"])
}

fn throttling_is_waited_out_but_a_refused_login_is_final(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.account().throttle("CreateSecurityGroupRule", 2);
    site.outscale.account().deny("ReadQuotas");
    site.apply(GROUP, USUAL, 0)?.says("cannot check the quota")?;
    ensure!(site.admitted().len() == 2);

    let refused = site.kreach("apply --yes -vv")?.env("OSC_SECRET_KEY", "hunter2").run()?.exited(1)?;
    refused.says("does not try these keys again")?.never_says("hunter2")?;
    ensure!(site.outscale.refused_logins() == 1);
    site.apply("outscale: { securityGroup: sg-9 }", USUAL, 1)?.says("found no security group sg-9").map(drop)
}

fn a_rule_made_by_hand_after_kreachs_was_refused_stays(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    site.outscale.account().deny("CreateSecurityGroupRule");
    site.apply(GROUP, "from: [{ cidr: 9.9.9.9 }]", 1)?;
    site.run("lease 8.8.8.8 --yes", 1)?;
    ensure!(site.marks() == 0);
    site.outscale.account().allow("CreateSecurityGroupRule");
    site.outscale.resources().admit("sg-1", 6443, "9.9.9.9/32");
    site.apply(GROUP, "from: [{ ownNAT: {} }]", 0)?;
    same(site.admitted(), &[NAT, "9.9.9.9/32"])
}

fn a_client_certificate_is_presented(lab: &Lab) -> Result<()> {
    let mut site = Site::new(lab)?;
    let authority = Authority::new("access rules")?;
    site.outscale = Outscale::requiring_certificate(lab, Some(&authority))?;
    site.outscale.resources().put_group("sg-1", "vpc-1");
    site.apply(GROUP, "from: [{ cidr: 9.9.9.9 }]", 1)?;
    let certificate = authority.client("ops", "ops")?;
    fs_err::write(site.folder.join("ops.crt"), certificate.chain)?;
    let apply = site.kreach("apply --yes")?.env("OSC_X509_CLIENT_CERT", "ops.crt");
    apply.env("OSC_X509_CLIENT_KEY_B64", BASE64_STANDARD.encode(certificate.key)).ok()?;
    same(site.admitted(), &["9.9.9.9/32"])
}
