//! The operator, under the RBAC of its own manifests.

use std::path::Path;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica, list, role_arn, role_mapping};
use kreach_lab::{Lab, free_port, tests, wait_for};
use serde_json::{Value, json};

use super::fixture::{NODE_GROUPS, NODE_USER, NODES, Prod};

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_login_follows_its_mapping_through_drift_bad_neighbours_and_broken_text,
        killing_the_leader_loses_nothing,
        a_coveo_installation_is_taken_over_with_no_change_of_access,
        the_kustomize_base_is_valid_and_restricted,
    ]
}

impl Prod<'_> {
    pub(super) fn wait_for_reason(&self, mapping: &str, reason: &str) -> Result<()> {
        let condition = format!("--for=jsonpath={{.status.conditions[0].reason}}={reason}");
        self.cluster.kubectl("wait --timeout 200s iamidentitymapping").args([mapping, &condition]).ok().map(drop)
    }

    pub(super) fn wait_for_event(&self, text: &str) -> Result<String> {
        let events = || self.cluster.kubectl("get events --all-namespaces").ok();
        wait_for(text, || Ok(Some(events()?).filter(|events| events.contains(text))))
    }

    pub(super) fn delete(&self, mappings: &str) -> Result<()> {
        self.cluster.kubectl(&format!("delete --timeout 200s iamidentitymapping {mappings}")).ok().map(drop)
    }
}

pub(super) fn with_spec(name: &str, spec: Value) -> Value {
    let mut mapping = role_mapping(name, "", &[]);
    mapping["spec"] = spec;
    mapping
}

fn a_login_follows_its_mapping_through_drift_bad_neighbours_and_broken_text(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let replica = Replica::start(Operator::install(lab, &prod.cluster, &[])?.program(lab)?)?;
    prod.cluster.kubectl("create clusterrole readers --verb list --resource namespaces").ok()?;
    prod.cluster.kubectl("create clusterrolebinding readers --clusterrole readers --group readers").ok()?;
    let can_read = || prod.kubectl_as("dev", "get namespaces");
    can_read()?.failed()?.says("Unauthorized")?;

    let dev =
        |arn: &str| with_spec("dev", json!({ "arn": arn, "username": "dev:{{SessionName}}", "groups": ["readers"] }));
    prod.apply(list([
        dev(&role_arn("team/dev")),
        role_mapping("boss", "boss", &["system:masters"]),
        with_spec("bad", json!({ "rolearn": "arn:aws-moon:iam::123456789012:role/ops" })),
        role_mapping("twin", "one", &[]),
        with_spec("other-twin", json!({ "arn": role_arn("TWIN"), "username": "two" })),
    ]))?;
    for (mapping, reason) in [("dev", "Synced"), ("bad", "Invalid"), ("twin", "Conflict"), ("other-twin", "Conflict")] {
        prod.wait_for_reason(mapping, reason)?;
    }
    can_read()?.exited(0)?;
    prod.wait_for_event("it is mapped by other-twin and twin")?;
    ensure!(!prod.roles()?.to_lowercase().contains("twin"));
    ensure!(replica.metric("kreach_identity_mappings{reason=\"Conflict\"}")? == Some(2.0));
    replica.get("/healthz")?;

    // Drift: the whole key replaced, as Terraform does, and then the ConfigMap deleted.
    prod.cluster.kubectl("delete configmap aws-auth --namespace kube-system").ok()?;
    prod.wait_for_roles("aws-auth is made again", |roles| roles.contains("ROLE/dev"))?;
    prod.set_roles(NODES)?;
    let repaired = prod.wait_for_roles("the drift is repaired", |roles| roles.contains("ROLE/dev"))?;
    ensure!(repaired.starts_with(NODES), "{repaired}");

    let broken = format!("{NODES}- username: {{{{SessionName}}}}\n");
    prod.set_roles(&broken)?;
    prod.wait_for_reason("dev", "Blocked")?;
    ensure!(prod.roles()? == broken);
    prod.set_roles(&repaired)?;
    prod.wait_for_reason("dev", "Synced")?;

    prod.apply(dev("arn:aws-moon:iam::123456789012:role/dev"))?;
    prod.wait_for_reason("dev", "Invalid")?;
    ensure!(prod.roles()? == repaired, "a slip in an ARN took the old entry away");

    prod.delete("dev boss")?;
    prod.wait_for_event("this leaves no administrator")?;
    let left = prod.wait_for_roles("dev is removed", |roles| !roles.contains("ROLE/dev"))?;
    ensure!(left.contains("ROLE/boss"), "{left}");
    can_read()?.failed()?.says("Unauthorized")?;

    prod.apply(role_mapping("boss", "boss", &["system:masters"]))?;
    prod.cluster.kubectl("annotate iamidentitymapping boss kreach.dev/force=true").ok()?;
    prod.delete("boss")?;
    prod.wait_for_roles("only the nodes are left", |roles| roles == NODES).map(drop)
}

fn killing_the_leader_loses_nothing(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    prod.set_roles(NODES)?;
    let operator = Operator::install(lab, &prod.cluster, &[])?;
    let start = || Replica::start(operator.program(lab)?.arg("--lease-duration=12"));
    let leader = start()?;
    let mut standby = start()?;
    let mappings = |names: std::ops::Range<u32>| list(names.map(|n| role_mapping(&format!("r{n}"), "user", &[])));
    prod.apply(mappings(0..10))?;
    prod.wait_for_reason("r9", "Synced")?;
    ensure!(leader.metric("kreach_operator_leader")? == Some(1.0));
    ensure!(
        standby.metric("kreach_operator_leader")? == Some(0.0)
            && standby.metric("kreach_identity_writes_total")?.is_none()
    );

    // It dies with changes in flight, and more come while nobody leads.
    prod.apply(mappings(10..20))?;
    drop(leader);
    prod.delete("r0 r1")?;
    prod.apply(mappings(20..30))?;
    let is_complete =
        |roles: &str| (0..30).all(|n| roles.matches(&format!("ROLE/r{n}\n")).count() == usize::from(n > 1));
    ensure!(prod.wait_for_roles("the standby has caught up", is_complete)?.starts_with(NODES));

    // A hand-made administrator is drift, even though it is the only one.
    let whole = prod.roles()?;
    prod.set_roles(&whole.replace("ROLE/r5\n", "ROLE/r5\n  groups: [system:masters]\n"))?;
    prod.wait_for_roles("the grant is taken back", |roles| roles == whole)?;

    lab.program("/bin/sh")?.args(["-c", &format!("kill -TERM {}", standby.process.pid())]).ok()?;
    standby.process.wait()?.exited(0)?.never_says("forbidden")?;
    let holder =
        prod.cluster.kubectl("get lease kreach-operator -n kube-system -o jsonpath={.spec.holderIdentity}").ok()?;
    ensure!(holder.is_empty(), "the Lease is still held by {holder}");
    Ok(())
}

/// A mapping as coveo's operator leaves it.
fn handled_by_kopf(mut mapping: Value) -> Value {
    let handled = format!("{}\n", json!({ "spec": mapping["spec"] }));
    mapping["metadata"]["finalizers"] = json!(["kopf.zalando.org/KopfFinalizerMarker"]);
    mapping["metadata"]["annotations"] = json!({ "kopf.zalando.org/last-handled-configuration": handled });
    mapping
}

fn a_coveo_installation_is_taken_over_with_no_change_of_access(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    prod.apply(include_str!("coveo.yaml"))?;
    prod.cluster.kubectl("wait --for condition=Established --timeout 120s crd --all").ok()?;
    let mappings = [
        role_mapping("renamed", "new", &["readers"]),
        role_mapping("nodes", NODE_USER, &NODE_GROUPS),
        role_mapping("leaving", "leaving", &[]),
        role_mapping("evicted", "new", &["system:masters"]),
        with_spec("no-spec", Value::Null),
    ];
    prod.apply(list(mappings.map(handled_by_kopf)))?;
    prod.cluster.kubectl("delete iamidentitymapping leaving --wait=false").ok()?;
    let stays = format!(
        "{NODES}- {{rolearn: ROLE/renamed, username: old, groups: [system:masters]}}\n\
         - {{rolearn: ROLE/renamed, username: new, groups: [readers]}}\n\
         - {{roleARN: ROLE/forgotten, username: forgotten}}\n- {{rolearn: ROLE/ci, username: ci}}\n"
    );
    prod.set_roles(&format!("{stays}- {{rolearn: ROLE/leaving, username: leaving}}\n"))?;

    let operator = Operator::install(lab, &prod.cluster, &["--replace-coveo"])?;
    let port = free_port();
    let arguments = ["--verbose", &format!("--liveness=http://127.0.0.1:{port}/healthz"), "--standalone"];
    let replica =
        Replica::listening_on(port, operator.program(lab)?.args(arguments).env("IGNORED_CM_IDENTITIES", "x, ci"))?;
    for (mapping, reason) in
        [("renamed", "Synced"), ("nodes", "Synced"), ("evicted", "TakeoverHeld"), ("no-spec", "Invalid")]
    {
        prod.wait_for_reason(mapping, reason)?;
    }
    ensure!(prod.roles()? == stays, "{}", prod.roles()?);
    prod.cluster.kubectl("wait --for delete --timeout 200s iamidentitymapping leaving").ok()?;
    prod.wait_for_event("role/forgotten")?;
    prod.wait_for_event("role/renamed with user \"old\"")?;
    ensure!(replica.metric("kreach_identity_orphans")? == Some(2.0));
    let can_i = "auth can-i update configmaps -n default --as system:serviceaccount:kube-system:auth-operator";
    prod.cluster.kubectl(can_i).run()?.exited(1)?;
    prod.cluster.kubectl("get deployment auth-operator -n kube-system -o jsonpath={..image}").run()?.says("kreach:")?;

    // Deletions no longer hang, and the grant from before the rename does not come back.
    prod.delete("renamed evicted no-spec")?;
    prod.wait_for_roles("both entries of the role are gone", |roles| !roles.contains("renamed")).map(drop)
}

fn the_kustomize_base_is_valid_and_restricted(lab: &Lab) -> Result<()> {
    let base = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/operator");
    let cluster = lab.cluster()?;
    let namespace = cluster.new_namespace(lab)?;
    cluster.kubectl("label namespace").args([&namespace, "pod-security.kubernetes.io/warn=restricted"]).ok()?;
    let built = cluster.kubectl("kustomize").arg(base).ok()?.replace("kube-system", &namespace);
    cluster
        .kubectl("apply --dry-run=server --warnings-as-errors --filename -")
        .input(built)
        .run()?
        .exited(0)?
        .says("deployment")?;
    Ok(())
}
