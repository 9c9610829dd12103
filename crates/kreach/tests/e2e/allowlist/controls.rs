//! How people steer the operator, and what its CRD refuses.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::Replica;
use kreach_lab::{Lab, tests, wait_for};
use serde_json::json;

use super::operated::{Operated, group_of};
use super::site::{EVERYONE, GROUP, NAT, OFFICE, Site, USUAL, digest_in, manifest, same};

const CONFIRM: &str = "kreach.dev/confirm=";
const NODES_ONLY: &str = "from: [{ ownNAT: {} }], exclusive: true";

pub(super) fn tests() -> Vec<Test> {
    tests![the_operator_is_steered_and_uninstalled, the_definition_refuses_slips_and_keeps_what_was_stored]
}

/// One test, because a cluster is slow to start.
fn the_operator_is_steered_and_uninstalled(lab: &Lab) -> Result<()> {
    let sites = (0..6).map(|_| Site::new(lab)).collect::<Result<Vec<_>>>()?;
    let operated = Operated::new(lab, &sites)?;
    a_dry_run_reports_and_writes_nothing(&operated, &sites[0], &group_of(0))?;
    let replica = operated.start(&[])?;
    operated.reaches("dry", "Applied")?;
    same(sites[0].admitted(), &[NAT, OFFICE])?;

    a_paused_object_is_watched_but_not_written(&operated, &replica, &sites[1], &group_of(1))?;
    a_mass_removal_is_held_and_its_confirmation_counts_once(&operated, &sites[2], &group_of(2))?;
    an_annotation_left_in_a_manifest_overrides_nothing(&operated, &sites[3], &group_of(3))?;
    an_open_port_shows_while_the_rest_fails_or_waits(&operated, &replica, &sites[4], &group_of(4))?;
    uninstalling_leaves_every_rule(&operated, &replica, &sites[5], &group_of(5))
}

/// Starts a pass at once, and waits for its end.
fn pass_again(operated: &Operated, name: &str, reason: &str) -> Result<String> {
    operated.annotate(name, "kreach.dev/paused=true")?;
    operated.reaches(name, "Paused")?;
    operated.annotate(name, "kreach.dev/paused-")?;
    operated.reaches(name, reason)
}

fn is_open(replica: &Replica, name: &str) -> Result<Option<f64>> {
    replica.metric(&format!("kreach_allowlist_admits_everyone{{name=\"{name}\"}}"))
}

fn a_dry_run_reports_and_writes_nothing(operated: &Operated, site: &Site, group: &str) -> Result<()> {
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    site.outscale.resources().admit("sg-1", 6443, "8.8.8.8/32");
    site.outscale.resources().tag("sg-1", "kreach.dev/v1/6443/8.8.8.8/32/lease/ab", "2020-01-01T00:00:00Z");
    let replica = operated.start(&["--dry-run"])?;
    operated.put(manifest("dry", group, &format!("{USUAL}, exclusive: true")))?;
    let message = operated.reaches("dry", "DryRun")?;
    ensure!(message.contains("would remove 0.0.0.0/0, remove 8.8.8.8/32, add 52.0.0.10/32"), "{message}");
    ensure!(is_open(&replica, "dry")? == Some(1.0) && site.outscale.tripwire().writes() == 0);
    Ok(())
}

fn a_paused_object_is_watched_but_not_written(
    operated: &Operated,
    replica: &Replica,
    site: &Site,
    group: &str,
) -> Result<()> {
    operated.put(manifest("paused", group, USUAL))?;
    operated.reaches("paused", "Applied")?;
    operated.annotate("paused", "kreach.dev/paused=true")?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    operated.put(manifest("paused", group, &format!("{USUAL}, exclusive: true")))?;
    ensure!(operated.reaches("paused", "Paused")?.contains("The port admits everyone"));
    ensure!(is_open(replica, "paused")? == Some(1.0));
    same(site.admitted(), &[EVERYONE, NAT, OFFICE])?;
    operated.annotate("paused", "kreach.dev/paused-")?;
    operated.reaches("paused", "Applied")?;
    same(site.admitted(), &[NAT, OFFICE])
}

fn a_mass_removal_is_held_and_its_confirmation_counts_once(
    operated: &Operated,
    site: &Site,
    group: &str,
) -> Result<()> {
    let with_teams = |teams: u8| {
        let teams: String = (0..teams).map(|n| format!("{{ cidr: 9.9.9.{n} }}, ")).collect();
        manifest("mass", group, &format!("from: [{teams}{{ cidr: {OFFICE} }}, {{ ownNAT: {{}} }}], exclusive: true"))
    };
    for teams in [4, 3] {
        operated.put(with_teams(teams))?;
        operated.reaches("mass", "Applied")?;
    }
    operated.put(with_teams(0))?;
    let held = operated.reaches("mass", "RemovalsHeld")?;
    ensure!(held.contains("removes 3 ranges at once") && site.admitted().len() == 5, "{held}");
    operated.annotate("mass", &format!("{CONFIRM}c00000000000"))?;
    ensure!(pass_again(operated, "mass", "RemovalsHeld")? == held);
    operated.annotate("mass", &format!("{CONFIRM}{}", digest_in(&held, CONFIRM)?))?;
    operated.reaches("mass", "Applied")?;
    same(site.admitted(), &[NAT, OFFICE])?;

    // The very same change, in the same generation, with the annotation still there.
    (0..3).for_each(|n| site.outscale.resources().admit("sg-1", 6443, &format!("9.9.9.{n}/32")));
    let again = pass_again(operated, "mass", "RemovalsHeld")?;
    ensure!(digest_in(&again, CONFIRM)? != digest_in(&held, CONFIRM)? && site.admitted().len() == 5);
    Ok(())
}

fn an_annotation_left_in_a_manifest_overrides_nothing(operated: &Operated, site: &Site, group: &str) -> Result<()> {
    let annotated = |generation: u8, spec: &str| {
        let annotations = format!("{{ kreach.dev/force: 'true', kreach.dev/force-generation: '{generation}' }}");
        manifest(&format!("left, annotations: {annotations}"), group, spec)
    };
    site.outscale.resources().admit("sg-1", 6443, OFFICE);
    operated.put(annotated(1, NODES_ONLY))?;
    operated.reaches("left", "RemovalsHeld")?;

    // Made again from a manifest, an object comes to that generation by another edit.
    operated.cluster.kubectl("delete apiallowlist left").ok()?;
    operated.put(annotated(2, USUAL))?;
    operated.reaches("left", "Applied")?;
    operated.put(annotated(2, NODES_ONLY))?;
    operated.reaches("left", "RemovalsHeld")?;
    same(site.admitted(), &[NAT, OFFICE])?;

    // Given with its edit, it does what it always did.
    operated.put(annotated(3, &format!("{NODES_ONLY}, port: 6443")))?;
    operated.reaches("left", "Applied")?;
    same(site.admitted(), &[NAT])
}

fn an_open_port_shows_while_the_rest_fails_or_waits(
    operated: &Operated,
    replica: &Replica,
    site: &Site,
    group: &str,
) -> Result<()> {
    operated.put(manifest("broken", group, USUAL))?;
    operated.reaches("broken", "Applied")?;
    site.outscale.account().deny("ReadSecurityGroups");
    pass_again(operated, "broken", "Failed")?;
    ensure!(is_open(replica, "broken")?.is_none(), "a port that cannot be read was reported as closed");
    site.outscale.account().allow("ReadSecurityGroups");

    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    for (state, spec, reason) in [
        ("deleted", "from: [{ ownNAT: {} }]", "Failed"),
        ("pending", USUAL, "Waiting"),
        ("available", "from: [{ cidr: '1::2::3' }]", "Invalid"),
    ] {
        site.outscale.resources().put_nat("nat-1", "vpc-1", state, &["52.0.0.10"]);
        operated.put(manifest("broken", group, spec))?;
        let says_so = || Ok(operated.reaches("broken", reason)?.contains("The port admits everyone").then_some(()));
        wait_for("the open port to show", says_so)?;
        ensure!(is_open(replica, "broken")? == Some(1.0));
        ensure!(operated.get("broken")?["status"]["admitted"][0]["source"] == EVERYONE);
    }
    Ok(())
}

fn uninstalling_leaves_every_rule(operated: &Operated, replica: &Replica, site: &Site, group: &str) -> Result<()> {
    let kubectl = |line: &str| operated.cluster.kubectl(line).ok();
    operated.put(manifest("team", group, "from: [{ cidr: 9.9.9.9 }]"))?;
    operated.reaches("team", "Applied")?;
    operated.put(manifest("main, finalizers: [example.com/slow]", group, &format!("{USUAL}, exclusive: true")))?;
    operated.reaches("main", "Applied")?;
    ensure!(!kubectl("api-resources --categories all -o name")?.contains("apiallowlists"));

    // The exclusive object outlives the other. It leaves that one's entry, and still removes a stranger's.
    kubectl("delete apiallowlist team")?;
    site.outscale.resources().admit("sg-1", 6443, EVERYONE);
    ensure!(pass_again(operated, "main", "RemovalsHeld")?.contains("the allowlist `team`, which has no object here"));
    same(site.admitted(), &["9.9.9.9/32", NAT, OFFICE])?;

    let writes = site.outscale.tripwire().writes();
    kubectl("delete crd apiallowlists.kreach.dev --wait=false")?;
    wait_for("the loops to end", || Ok((!replica.get("/metrics")?.contains("kreach_allowlist_ready")).then_some(())))?;
    kubectl(r#"patch apiallowlist main --type merge -p {"metadata":{"finalizers":null}}"#)?;
    let is_unready = || replica.get("/readyz").is_err_and(|error| error.to_string().contains("APIAllowlist"));
    wait_for("/readyz to fail", || Ok(is_unready().then_some(())))?;
    ensure!(site.outscale.tripwire().writes() == writes);
    same(site.admitted(), &["9.9.9.9/32", NAT, OFFICE])
}

fn the_definition_refuses_slips_and_keeps_what_was_stored(lab: &Lab) -> Result<()> {
    let site = Site::new(lab)?;
    let operated = Operated::new(lab, [&site])?;
    let create = |object: String| operated.cluster.kubectl("create --dry-run=server -f -").input(object).run();
    let validate = |object: String| site.program(lab.kreach())?.args(["validate", "-"]).input(object).run();
    let range = |text: &str| manifest("edge", GROUP, &format!("from: [{{ cidr: '{text}' }}]"));
    let sound =
        ["9.9.9.9", " 81.2.69.1/24", "0.0.0.0/0", "10.0.0.1/8", "44.0.0.0/8", "::/0", "2600::/12", "2001:DB8::7"];
    for text in sound {
        create(range(text))?.exited(0)?;
    }
    let source = |source: &str| manifest("edge", GROUP, &format!("from: [{source}]"));
    let target = |target: &str| manifest("edge", target, USUAL);
    for (object, expected) in [
        (range("300.1.1.1"), "must be an address or a CIDR"),
        (range("9.9.9.9/33"), "must be an address or a CIDR"),
        (range("192.0.2.7/3"), "the prefix is far shorter"),
        (range("81.2.69.0/2"), "the prefix is far shorter"),
        (range("2001:db8::7/12"), "the prefix is far shorter"),
        (source(""), "at least 1 items"),
        (source("{ ownNAT: null }"), "give exactly one of cidr"),
        (source("{ cidr: 9.9.9.9, ownNAT: {} }"), "give exactly one of cidr"),
        (source("{ nat: {} }"), "exactly one of aws and outscale"),
        (source("{ nat: { aws: { vpcTags: {} } } }"), "give vpc, vpcTags"),
        (target(""), "give exactly one of aws"),
        (target("aws: { region: eu-west-1 }"), "give securityGroup"),
        (target("eks: { name: '' }"), "at least 1 chars"),
        (target("outscale: { securityGroup: sg-1, roleARN: a }"), "Outscale has no roleARN"),
        (target("clusterAPI: { kind: Cluster, namespace: a, name: b }"), "Unsupported value"),
        (manifest("edge", GROUP, &format!("{USUAL}, port: 0")), "greater than or equal to 1"),
        (manifest(&"n".repeat(64), GROUP, USUAL), "63"),
    ] {
        create(object.clone())?.exited(1)?.says(expected)?;
        validate(object)?.exited(3)?;
    }

    // The first release's schema had none of these rules.
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let loosen = json!([{ "op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": schema }]);
    operated.cluster.kubectl("patch crd apiallowlists.kreach.dev --type json -p").arg(loosen.to_string()).ok()?;
    let long_name = "n".repeat(70);
    let stored = [
        ("wide", manifest("wide", &group_of(0), "from: [{ cidr: 192.0.2.7/3 }]")),
        ("empty", manifest("empty", "", "from: [], port: 0")),
        (&long_name, manifest(&long_name, &group_of(0), USUAL)),
    ];
    for (_, object) in &stored {
        wait_for("the looser schema", || Ok(operated.put(object.clone()).ok()))?;
    }
    operated.put(lab.program(lab.kreach())?.args(["operator", "manifests"]).ok()?)?;
    wait_for("the rules to be back", || Ok(create(range("300.1.1.1"))?.exited(1).ok()))?;
    let _replica = operated.start(&[])?;
    for (name, _) in &stored {
        operated.reaches(name, "Invalid")?;
        operated.annotate(name, "kreach.dev/paused=true")?;
        operated.cluster.kubectl("delete apiallowlist").arg(name).ok()?;
    }
    same(site.admitted(), &[])
}
