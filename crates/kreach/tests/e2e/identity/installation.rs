//! Upgrading, moving and removing the operator and its CRD.

use std::path::Path;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica, list, role_arn, role_mapping};
use kreach_lab::{Lab, tests, wait_for};
use serde_json::{Value, json};

use super::fixture::{Desk, NODES, Prod};
use super::operator::with_spec;

const CRD: &str = "crd/iamidentitymappings.iamauthenticator.k8s.aws";

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_crd_refuses_slips_and_keeps_what_the_released_one_stored,
        removing_the_crd_or_the_operator_leaves_access_as_it_is,
        an_overlay_can_move_the_operator_to_another_namespace,
    ]
}

/// Specs that can never work, each with a part of the API server's message.
fn slips() -> Vec<(Value, &'static str)> {
    let arn = role_arn("a");
    vec![
        (json!({ "rolearn": "ops" }), "write the ARN of a role or user"),
        (json!({ "arn": "arn:aws:iam::12345678901:role/a" }), "12-digit"),
        (json!({ "userarn": "arn:aws:iam::123456789012:user/*" }), "write the ARN"),
        (json!({ "arn": "arn:aws:sts::123456789012:assumed-role/sso/ana@example.com" }), "single out a session"),
        (json!({ "username": "a" }), "exactly one"),
        (json!({ "arn": arn, "rolearn": arn }), "exactly one"),
        (json!({ "arn": arn, "username": "a:{{Sessionname}}" }), "the placeholders are"),
        (json!({ "arn": arn, "groups": ["{{Account}}"] }), "the placeholders are"),
        (json!({ "arn": arn, "groups": ["system:master"] }), "each with an s"),
        (json!({ "arn": arn, "username": "system:node:{{EC2PrivateDNSName}}" }), "needs the group system:nodes"),
        (json!({ "arn": arn, "username": "a\nb" }), "should match"),
        (json!({ "arn": arn, "accessPolicies": [{ "policy": "A", "namespaces": [] }] }), "at least 1"),
    ]
}

fn the_crd_refuses_slips_and_keeps_what_the_released_one_stored(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    prod.apply(include_str!("../released/samples/mapping-crd.yaml"))?;
    prod.cluster.kubectl("wait --for condition=Established --timeout 120s").arg(CRD).ok()?;
    let stored = slips().into_iter().enumerate().map(|(n, (spec, _))| with_spec(&format!("old{n}"), spec));
    prod.apply(list(stored.chain([role_mapping("dev", "dev", &[])])))?;

    let replica = Replica::start(Operator::install(lab, &prod.cluster, &[])?.program(lab)?)?;
    let try_to_create = |spec: &Value| {
        prod.cluster.kubectl("create --dry-run=server -f -").input(with_spec("new", spec.clone()).to_string()).run()
    };
    wait_for("the new rules", || Ok(try_to_create(&Value::Null)?.failed().ok()))?;
    for (spec, message) in slips() {
        try_to_create(&spec)?.exited(1)?.says(message)?;
    }
    for spec in [
        json!({ "arn": "ARN:aws-cn:iam::123456789012:role/a/b/c", "username": "a:{{SessionNameRaw}}", "groups": ["{a}"] }),
        json!({ "userarn": "arn:aws:iam::123456789012:root", "rolearn": "", "groups": null }),
        json!({ "arn": role_arn("a"), "accessPolicies": [{ "policy": "arn:aws:eks::aws:cluster-access-policy/A" }] }),
    ] {
        try_to_create(&spec)?.exited(0)?;
    }

    prod.cluster
        .kubectl("wait --for jsonpath={.status.conditions[0].reason} --timeout 200s iamidentitymappings --all")
        .ok()?;
    prod.cluster.kubectl("label iamidentitymappings --all team=a").ok()?;
    replica.get("/readyz")?;
    prod.cluster.kubectl("create namespace scratch").ok()?;
    prod.cluster.kubectl("delete all --all --namespace scratch --cache-dir").arg(lab.new_folder("cache")?).ok()?;
    prod.wait_for_reason("dev", "Synced")?;
    prod.delete("--all")
}

fn removing_the_crd_or_the_operator_leaves_access_as_it_is(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    prod.set_roles(NODES)?;
    let operator = Operator::install(lab, &prod.cluster, &[])?;
    let replica = Replica::start(operator.program(lab)?.arg("--standalone"))?;
    // Too few for a mass removal.
    let dev = |username| role_mapping("dev", username, &[]);
    prod.apply(dev("first"))?;
    let first = prod.wait_for_roles("dev is added", |roles| roles.contains("first"))?;
    prod.apply(dev("second"))?;
    let second = prod.wait_for_roles("dev is renamed", |roles| roles.contains("second"))?;
    let wait_until_unready = |why: &str| {
        wait_for(why, || Ok(replica.get("/readyz").err().filter(|answer| answer.to_string().contains(why)))).map(drop)
    };

    // A finalizer keeps the CRD half deleted, as a large one is for a while.
    let mut slow = with_spec("slow", json!({ "arn": "arn:aws-moon:iam::123456789012:role/slow" }));
    slow["metadata"]["finalizers"] = json!(["example.com/slow"]);
    prod.apply(slow)?;
    prod.cluster.kubectl("delete --wait=false").arg(CRD).ok()?;
    wait_until_unready("is being deleted")?;
    prod.cluster
        .kubectl("patch iamidentitymapping slow --type merge --patch")
        .arg(r#"{"metadata":{"finalizers":[]}}"#)
        .ok()?;
    wait_until_unready("cannot watch IAMIdentityMappings")?;
    ensure!(prod.roles()? == second);
    desk.kreach("rollback --yes").ok()?;

    // Installed again, it has no mappings, and does not take that for a wish.
    Operator::install(lab, &prod.cluster, &[])?;
    prod.wait_for_event("every mapping vanished")?;
    wait_for("readiness", || Ok(replica.get("/readyz").ok()))?;
    ensure!(prod.roles()? == first);
    prod.apply(dev("first"))?;
    prod.wait_for_reason("dev", "Synced")?;

    let manifests = lab.program(lab.kreach())?.args(["operator", "manifests"]).ok()?;
    prod.cluster.kubectl("delete --filename -").input(manifests).ok()?;
    wait_until_unready("cannot watch IAMIdentityMappings")?;
    ensure!(prod.roles()? == first);
    Ok(())
}

fn an_overlay_can_move_the_operator_to_another_namespace(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let overlay = lab.new_folder("overlay")?;
    let base = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/operator");
    fs_err::create_dir(overlay.join("base"))?;
    for file in ["kustomization.yaml", "operator.yaml"] {
        fs_err::copy(base.join(file), overlay.join("base").join(file))?;
    }
    fs_err::write(overlay.join("kustomization.yaml"), "namespace: platform\nresources: [base]\n")?;
    prod.cluster.kubectl("create namespace platform").ok()?;
    let built = prod.cluster.kubectl("kustomize").arg(overlay).ok()?;

    let replica = Replica::start(Operator::install_from(lab, &prod.cluster, &built, "platform")?.program(lab)?)?;
    prod.apply(role_mapping("dev", "dev", &[]))?;
    prod.wait_for_reason("dev", "Synced")?;
    prod.kubectl_as("dev", "auth whoami")?.exited(0)?;
    replica.get("/readyz").map(drop)
}
