//! Overrides that outlive their change: in a file, in a manifest, or in a copy of aws-auth.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica, list, role_arn, role_mapping};
use kreach_lab::{Lab, tests, wait_for};
use serde_json::{Value, json};

use super::fixture::{Desk, NODE_GROUPS, NODE_USER, NODES, Prod, digest_after, in_wrong_account};

pub(super) fn tests() -> Vec<Test> {
    tests![
        an_annotation_in_a_file_and_a_digest_in_a_pipeline_do_not_come_back_to_life,
        an_annotation_in_a_manifest_passes_no_guard_and_a_mapping_names_what_it_left,
    ]
}

fn with_force(mut mapping: Value) -> Value {
    mapping["metadata"]["annotations"] = json!({ "kreach.dev/force": "true" });
    mapping
}

fn an_annotation_in_a_file_and_a_digest_in_a_pipeline_do_not_come_back_to_life(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let apply = |options: &str, mappings: &[&Value]| {
        desk.kreach(&format!("apply --yes -f - {options}")).input(list(mappings.iter().copied().cloned())).run()
    };
    prod.set_roles(NODES)?;
    let ours = with_force(role_mapping("dev", "dev", &[]));
    let theirs = role_mapping("dev", "theirs", &[]);
    apply("--owner q", &[&theirs])?.exited(0)?;
    apply("--owner z", &[&ours])?.exited(0)?.says("overridden")?;
    let mut edited = ours.clone();
    edited["spec"]["rolearn"] = role_arn("nodes").into();
    apply("--owner z", &[&edited])?.exited(1)?.says("cuts off the nodes")?;
    apply("--owner q --take-over z", &[&theirs])?.exited(0)?;
    apply("--owner z", &[&ours])?.exited(1)?.says("--take-over q")?;

    apply("", &[&role_mapping("nodes", NODE_USER, &NODE_GROUPS)])?.exited(0)?;
    let mut backup = prod.aws_auth()?;
    backup["metadata"] =
        json!({ "name": "aws-auth", "namespace": "kube-system", "annotations": backup["metadata"]["annotations"] });
    let confirm = format!("--confirm {}", digest_after("--confirm ", &apply("", &[])?.exited(1)?.stderr)?);
    apply(&confirm, &[])?.exited(0)?;
    prod.cluster.kubectl("replace --filename -").input(backup.to_string()).ok()?;
    apply(&confirm, &[])?.exited(1)?.says("cuts off the nodes")?;
    apply("--owner q", &[])?.exited(0)?;
    apply(&confirm, &[])?.exited(1)?.says("cuts off the nodes")?;
    desk.kreach("rollback --list").run()?.says("by someone using kubectl-replace: add role/nodes").map(drop)
}

fn an_annotation_in_a_manifest_passes_no_guard_and_a_mapping_names_what_it_left(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let operator = Operator::install(lab, &prod.cluster, &[])?;
    let start = || Replica::start(operator.program(lab)?.arg("--standalone"));
    let replica = start()?;
    prod.apply(with_force(role_mapping("nodes", NODE_USER, &NODE_GROUPS)))?;
    prod.wait_for_reason("nodes", "Synced")?;
    let whole = prod.roles()?;
    prod.delete("nodes")?;
    prod.wait_for_event("cuts off the nodes")?;
    prod.apply(with_force(role_mapping("nodes", "dev", &["dev"])))?;
    let judged = wait_for("a verdict", || Ok(Some(prod.conditions("nodes")?).filter(|it| it.contains("Ready"))))?;
    ensure!(judged.contains("Guarded") && judged.contains("ForceSpent"), "{judged}");
    drop(replica);
    let replica = start()?;
    wait_for("a pass", || replica.metric("kreach_identity_passes_total{result=\"done\"}"))?;
    ensure!(prod.roles()? == whole);

    // Put on in answer to the hold it counts, even if no operator sees that happen.
    prod.annotate("nodes kreach.dev/force-")?;
    wait_for("the status", || Ok((!prod.conditions("nodes")?.contains("ForceSpent")).then_some(())))?;
    drop(replica);
    prod.annotate("nodes kreach.dev/force=true")?;
    let _replica = start()?;
    prod.wait_for_reason("nodes", "Synced")?;

    let team = || (0..7).map(|n| role_mapping(&format!("r{n}"), "user", &[]));
    let are_all = |text: &str| {
        let messages = "get iamidentitymappings -o jsonpath={..message}";
        wait_for(text, || Ok((prod.cluster.kubectl(messages).ok()?.matches(text).count() >= 7).then_some(())))
    };
    prod.apply(list(team()))?;
    prod.wait_for_roles("the team is added", |roles| roles.matches("ROLE/r").count() == 7)?;
    prod.wait_for_reason("r6", "Synced")?;
    prod.annotate_aws_auth("kreach.dev/paused=true")?;
    prod.apply(list(team().map(in_wrong_account)))?;
    prod.wait_for_reason("r6", "Paused")?;
    prod.annotate_aws_auth("kreach.dev/paused-")?;
    are_all(&format!("old ARN keeps its entry: {}", role_arn("r")))?;
    prod.apply(list(team()))?;
    are_all("old ARN keeps its entry: arn:aws:iam::123456789013:role/r")
}
