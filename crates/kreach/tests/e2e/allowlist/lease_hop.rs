//! The `lease` hop.

use anyhow::{Result, ensure};
use kreach_lab::aws::eks::everyone_is_admin;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Process, Program, lock, tests};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::site::{CALLER, GROUP, OFFICE, Site, same};

const ELSEWHERE: &str = "7.7.7.7/32";

pub(super) fn tests() -> Vec<Test> {
    tests![a_group_admits_the_caller_for_as_long_as_the_tunnel_lasts, an_eks_cluster_needs_no_allowlist]
}

fn write_entry(site: &Site, mut entry: Value) -> Result<()> {
    entry["via"] = json!([{ "lease": {} }]);
    Ok(fs_err::write(site.folder.join("kreach.yaml"), json!({ "clusters": { "prod": entry } }).to_string())?)
}

/// It stands where the API server's name resolves, as a public endpoint's does everywhere.
fn kreach(site: &Site, line: &str) -> Result<Program> {
    Ok(site.lab.resolving_private_names(site.program(site.lab.kreach())?).args(line.split(' ')))
}

fn start_session(site: &Site) -> Result<Process> {
    let mut session = kreach(site, "run prod -- sh -c")?.arg("echo started; exec sleep 600").start()?;
    session.wait_for_output("started")?;
    Ok(session)
}

fn a_group_admits_the_caller_for_as_long_as_the_tunnel_lasts(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let cluster = lab.cluster()?;
    fs_err::write(site.folder.join("kubeconfig"), cluster.kubeconfig(&json!({ "token": cluster.admin_token })))?;
    site.apply(GROUP, "from: [{ cidr: 7.7.7.7 }]", 0)?;
    let marks = site.marks();
    write_entry(&site, json!({ "allowlist": "edge.yaml" }))?;

    let mut first = start_session(&site)?;
    kreach(&site, "run prod --")?.args(lab.tools().program("kubectl")).args(["get", "namespaces"]).ok()?;
    same(site.admitted(), &[ELSEWHERE, &format!("{CALLER}/32")])?;
    first.signal(Signal::SIGTERM)?;
    first.wait()?;
    same(site.admitted(), &[ELSEWHERE])?;
    ensure!(site.marks() == marks);

    site.outscale.resources().admit("sg-1", 6443, OFFICE);
    let writes = site.outscale.tripwire().writes();
    kreach(&site, "check")?.ok()?;
    write_entry(&site, json!({ "allowlist": "edge.yaml", "server": "https://namesake.invalid" }))?;
    kreach(&site, "check --via lease://9.9.9.9 prod")?.run()?.exited(2)?;
    ensure!(
        site.outscale.tripwire().writes() == writes,
        "nothing is written for a caller who is in, or for a namesake"
    );
    Ok(())
}

fn an_eks_cluster_needs_no_allowlist(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let cluster = lab.cluster()?;
    site.eks.add_cluster("prod", &cluster);
    site.eks.accept_tokens(&site.aws, "prod", &cluster, everyone_is_admin);
    write_entry(&site, json!({ "eks": { "name": "prod" } }))?;
    kreach(&site, "check")?.run()?.exited(1)?.says("the public endpoint of prod is off")?;

    let config =
        json!({ "endpointPublicAccess": true, "endpointPrivateAccess": true, "publicAccessCidrs": [ELSEWHERE] });
    lock(&site.eks.clusters).entry("prod".to_owned()).or_default()["resourcesVpcConfig"] = config;
    let described = || lock(&site.eks.clusters)["prod"].clone();
    let listed = || serde_json::from_value(described()["resourcesVpcConfig"]["publicAccessCidrs"].take());
    let mut session = start_session(&site)?;
    same(listed()?, &[ELSEWHERE, &format!("{CALLER}/32")])?;
    site.apply("eks: { name: prod }", "from: [{ cidr: 7.7.7.7 }], exclusive: true", 0)?;
    site.run("lease --list", 0)?.says(CALLER)?.says("user/admin")?;

    // The command's exit does not wait for an update that takes minutes.
    lock(&site.eks.updates).stalled = true;
    session.signal(Signal::SIGTERM)?;
    session.wait()?.says("not waiting for the cloud")?;
    lock(&site.eks.updates).stalled = false;
    site.run("lease --yes 9.9.9.9", 0)?;
    site.run("lease --yes --end 9.9.9.9", 0)?;
    same(listed()?, &[ELSEWHERE])?;
    ensure!(!described()["tags"].to_string().contains("lease"), "{}", described());
    Ok(())
}
