//! The operator's reconciler, under the rights that its manifests give.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica};
use kreach_lab::{Lab, tests, wait_for};
use serde_json::json;

use super::cluster_api::Infrastructure;
use super::site::{EVERYONE, GROUP, NAT, OFFICE, Site, USUAL, manifest, same};

pub(super) fn tests() -> Vec<Test> {
    tests![the_operator_follows_a_new_nat_address_and_a_deleted_object_leaves_its_rules]
}

fn the_operator_follows_a_new_nat_address_and_a_deleted_object_leaves_its_rules(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let managed = Site::new(lab)?;
    let cluster = lab.cluster()?;
    let put = |name, target: &str, rest: &str| cluster.kubectl("apply -f -").input(manifest(name, target, rest)).ok();
    let reaches = |name: &str, reason: &str| {
        let condition = format!("--for=jsonpath={{.status.conditions[0].reason}}={reason}");
        let waited = cluster.kubectl("wait --timeout 200s apiallowlist").args([name, &condition]).ok();
        let object = cluster.kubectl("get -o yaml apiallowlist").arg(name).ok()?;
        waited.map_err(|error| error.context(object.clone())).map(|_| object)
    };
    let admits = |expected: &[&str]| wait_for("the group to follow", || Ok(same(site.admitted(), expected).ok()));
    let operator = Operator::install(lab, &cluster, &["--cluster-api"])?;
    let hub = json!({ "access_key": "stale", "secret_key": "stale", "endpoints": { "api": site.outscale.endpoint() } });
    let own = json!({ "access_key": site.outscale.keys.id, "secret_key": site.outscale.keys.secret, "endpoints": hub["endpoints"] });
    fs_err::write(site.folder.join("osc.json"), json!({ "hub": hub, "own": own }).to_string())?;
    let start = || {
        Replica::start(
            operator
                .program(lab)?
                .args(["--standalone", "--address-service", &site.address_service()])
                .env("OSC_CONFIG_FILE", site.folder.join("osc.json"))
                .env("OSC_ENDPOINT_API", managed.outscale.endpoint())
                .env("SSL_CERT_FILE", lab.authority_file()),
        )
    };
    let replica = start()?;
    let group = GROUP.replace("{ ", "{ profile: own, ");

    // Bad neighbours hold nothing up.
    put("typo", &group, "from: [{ cidr: '2001::db8::1' }]")?;
    put("locked", "outscale: { profile: hub, securityGroup: sg-1 }", USUAL)?;
    ensure!(reaches("typo", "Invalid")?.contains("is not an address"));
    reaches("locked", "Failed")?;

    // Leases end even while a gateway holds everything else up.
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.outscale.resources().put_nat("nat-0", "vpc-1", "pending", &[]);
    site.write(GROUP, USUAL)?;
    site.run("lease 8.8.4.4 --for 1s --yes", 0)?;
    same(site.admitted(), &[EVERYONE, "8.8.4.4/32"])?;
    put("edge", &group, "from: [{ ownNAT: {} }], exclusive: true")?;
    reaches("edge", "Waiting")?;
    admits(&[EVERYONE])?;

    // With nobody to ask, a plan that cuts off the caller gets its additions only.
    site.outscale.resources().put_nat("nat-0", "vpc-1", "deleted", &[]);
    ensure!(reaches("edge", "RemovalsHeld")?.contains("kreach.dev/force-generation=1"));
    same(site.admitted(), &[EVERYONE, NAT])?;
    ensure!(replica.metric(r#"kreach_allowlist_admits_everyone{name="edge"}"#)? == Some(1.0));
    cluster.kubectl("annotate apiallowlist edge kreach.dev/force-generation=1").ok()?;
    ensure!(reaches("edge", "Applied")?.contains("own NAT gateway nat-1"));
    same(site.admitted(), &[NAT])?;

    put("team", &group, "from: [{ cidr: 9.9.9.9 }]")?;
    reaches("team", "Applied")?;
    site.run("lease 8.8.8.8 --for 1s --yes", 0)?;
    site.outscale.resources().put_nat("nat-2", "vpc-1", "available", &["52.0.0.20"]);
    site.outscale.resources().put_nat("nat-1", "vpc-1", "deleted", &[]);
    admits(&["52.0.0.20/32", "9.9.9.9/32"])?;
    let events = || cluster.kubectl("get events --field-selector involvedObject.name=edge").ok();
    wait_for("an event", || Ok(events()?.contains("52.0.0.10/32: no longer wanted").then_some(())))?;
    ensure!(replica.metric(r#"kreach_allowlist_changes_total{name="edge",change="added"}"#)? == Some(2.0));

    // Someone admits the caller by hand, which the spent annotation is no reason to undo.
    site.outscale.resources().admit("sg-1", 6443, OFFICE);

    let object = Infrastructure::osc(&managed, &json!({}))?;
    object.follow_on_outscale(&managed)?;
    managed.outscale.resources().delete_load_balancer("edge-k8s");
    put("managed", &object.target(), USUAL)?;
    ensure!(reaches("managed", "Waiting")?.contains("the provider to make the load balancer"));
    managed.outscale.resources().put_load_balancer("edge-k8s", "internet-facing", "vpc-1", &["sg-1"]);
    wait_for("the provider's group to close", || {
        object.follow_on_outscale(&managed)?;
        Ok(same(managed.admitted(), &[NAT, OFFICE]).ok())
    })?;
    reaches("managed", "Applied")?;

    let failures = || replica.metric(r#"kreach_allowlist_failures_total{name="locked"}"#);
    wait_for("a second pass with the refused keys", || Ok(failures()?.filter(|count| *count >= 2.0)))?;
    ensure!(site.outscale.refused_logins() == 1, "the operator tried refused keys again");

    ensure!(reaches("edge", "RemovalsHeld")?.contains("remove the spent annotation"));
    drop(replica);
    let replica = start()?;
    wait_for("a pass after the restart", || replica.metric(r#"kreach_allowlist_admits_everyone{name="edge"}"#))?;
    cluster.kubectl("delete apiallowlist --all").ok()?;
    wait_for("the loops to end", || Ok((!replica.get("/metrics")?.contains("kreach_allowlist_ready")).then_some(())))?;
    same(object.allowed_ranges()?, &[NAT, OFFICE])?;
    same(site.admitted(), &["52.0.0.20/32", "9.9.9.9/32", OFFICE])
}
