//! What the operator holds back, and what lets it go on.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica, list, role_mapping};
use kreach_lab::{Lab, tests, wait_for};
use serde_json::Value;

use super::fixture::{Desk, NODE_GROUPS, NODE_USER, NODES, Prod, digest_after, in_wrong_account};

const CONFIRM: &str = "kreach.dev/confirm=";

pub(super) fn tests() -> Vec<Test> {
    tests![
        an_annotation_that_stays_disarms_nothing_and_a_mass_removal_waits,
        a_slip_in_the_only_administrator_keeps_the_working_entry,
        a_dry_run_and_a_pause_write_nothing,
    ]
}

impl Prod<'_> {
    pub(super) fn annotate_aws_auth(&self, annotation: &str) -> Result<()> {
        self.cluster.kubectl("annotate --overwrite -n kube-system configmap aws-auth").arg(annotation).ok().map(drop)
    }

    pub(super) fn annotate(&self, mappings_and_annotation: &str) -> Result<()> {
        self.cluster
            .kubectl(&format!("annotate --overwrite iamidentitymapping {mappings_and_annotation}"))
            .ok()
            .map(drop)
    }

    pub(super) fn conditions(&self, mapping: &str) -> Result<String> {
        self.cluster.kubectl("get iamidentitymapping -o jsonpath={.status.conditions}").arg(mapping).ok()
    }

    /// The digest in the event that holds `text`.
    fn digest_of(&self, text: &str) -> Result<String> {
        let events = self.wait_for_event(text)?;
        digest_after(CONFIRM, events.lines().rfind(|event| event.contains(text)).unwrap_or_default())
    }
}

fn wait_for_metric(replica: &Replica, series: &str, value: f64) -> Result<()> {
    wait_for(series, || Ok((replica.metric(series)? == Some(value)).then_some(())))
}

fn an_annotation_that_stays_disarms_nothing_and_a_mass_removal_waits(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let mut mappings: Vec<Value> = (0..4).map(|n| role_mapping(&format!("dev{n}"), "dev", &[])).collect();
    mappings
        .extend([role_mapping("boss", "boss", &["system:masters"]), role_mapping("nodes", NODE_USER, &NODE_GROUPS)]);
    desk.kreach("apply --yes -f -").input(list(mappings.clone())).ok()?;
    let whole = prod.roles()?;
    let operator = Operator::install(lab, &prod.cluster, &[])?;
    let start = || Replica::start(operator.program(lab)?.arg("--standalone"));
    let replica = start()?;
    prod.apply(list(mappings))?;
    prod.wait_for_reason("dev0", "OwnedByOther")?;
    ensure!(prod.conditions("dev0")?.contains("kreach.dev/take-over=true"));

    prod.annotate("dev0 kreach.dev/take-over=true")?;
    prod.wait_for_reason("dev0", "Synced")?;
    prod.annotate("--all kreach.dev/force=true")?;
    wait_for_metric(&replica, "kreach_identity_mappings{reason=\"Synced\"}", 6.0)?;
    prod.wait_for_reason("boss", "Synced")?;
    ensure!(prod.conditions("boss")?.contains("ForceSpent") && prod.conditions("dev0")?.contains("TakeOverSpent"));

    prod.apply(role_mapping("boss", "boss", &[]))?;
    prod.wait_for_reason("boss", "Guarded")?;
    drop(replica);
    let replica = start()?;
    prod.delete("--all")?;
    wait_for_metric(&replica, "kreach_identity_held_removals", 6.0)?;
    ensure!(prod.roles()? == whole);

    prod.annotate_aws_auth(&format!("{CONFIRM}{}", prod.digest_of("a mass removal is held: 4 entries")?))?;
    let left = prod.wait_for_roles("the users are removed", |roles| !roles.contains("dev"))?;
    ensure!(left.contains("ROLE/boss") && left.contains("ROLE/nodes"), "{left}");
    prod.annotate_aws_auth(&format!("{CONFIRM}{}", prod.digest_of("cuts off the nodes")?))?;
    let left = prod.wait_for_roles("the nodes are removed", |roles| !roles.contains("ROLE/nodes"))?;
    ensure!(left.contains("ROLE/boss"), "{left}");
    Ok(())
}

fn a_slip_in_the_only_administrator_keeps_the_working_entry(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    prod.set_roles(NODES)?;
    let operator = Operator::install(lab, &prod.cluster, &[])?;
    let start = || Replica::start(operator.program(lab)?.arg("--standalone"));
    let replica = start()?;
    let boss = role_mapping("boss", "boss", &["system:masters"]);
    prod.apply(&boss)?;
    prod.wait_for_reason("boss", "Synced")?;
    let whole = prod.roles()?;

    prod.apply(in_wrong_account(boss.clone()))?;
    prod.wait_for_reason("boss", "RemovalHeld")?;
    drop(replica);
    let replica = start()?;
    wait_for_metric(&replica, "kreach_identity_mappings{reason=\"RemovalHeld\"}", 1.0)?;
    prod.kubectl_as("boss", "get secrets")?.exited(0)?;
    prod.apply(&boss)?;
    prod.wait_for_roles("the slip is taken back", |roles| roles == whole)?;

    let mut renamed = role_mapping("chief", "chief", &["system:masters"]);
    renamed["metadata"]["name"] = "boss".into();
    prod.apply(renamed)?;
    let conditions =
        wait_for("the hold", || Ok(Some(prod.conditions("boss")?).filter(|it| it.contains("role/chief"))))?;
    prod.annotate(&format!("boss {CONFIRM}{}", digest_after(CONFIRM, &conditions)?))?;
    prod.wait_for_reason("boss", "Synced")?;
    prod.kubectl_as("boss", "get secrets")?.failed()?;

    prod.delete_aws_auth()?;
    prod.wait_for_roles("aws-auth is made again", |roles| {
        roles.contains("ROLE/chief") && roles.contains("ROLE/nodes")
    })?;

    // An administrator that nobody owns shows while nothing can be planned.
    let stranger = "- {userarn: 'arn:aws:iam::123456789012:user/stranger', username: s, groups: [system:masters]}";
    let patch = serde_json::json!({ "data": { "mapRoles": "- {{", "mapUsers": stranger } }).to_string();
    prod.cluster.kubectl("patch configmap aws-auth -n kube-system --patch").arg(patch).ok()?;
    prod.wait_for_reason("boss", "Blocked")?;
    wait_for_metric(&replica, "kreach_identity_orphan_administrators", 1.0)
}

fn a_dry_run_and_a_pause_write_nothing(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    prod.set_roles(NODES)?;
    let operator = Operator::install(lab, &prod.cluster, &["--dry-run"])?;
    prod.cluster.kubectl("get deployment -n kube-system -o jsonpath={..args}").run()?.says("--dry-run")?;
    let replica = Replica::start(operator.program(lab)?.args(["run", "--dry-run", "--standalone"]))?;
    let untouched = prod.aws_auth()?;
    prod.apply(list([role_mapping("dev", "dev", &[]), role_mapping("ci", "ci", &[])]))?;
    prod.wait_for_reason("dev", "DryRun")?;
    prod.wait_for_event("this is a dry run; it would add")?;
    ensure!(
        prod.aws_auth()? == untouched && prod.cluster.kubectl("get controllerrevisions -A -o name").ok()?.is_empty()
    );
    drop(replica);

    let _replica = Replica::start(operator.program(lab)?.arg("--standalone"))?;
    prod.wait_for_reason("dev", "Synced")?;
    prod.annotate("dev kreach.dev/paused=true")?;
    prod.wait_for_reason("dev", "Paused")?;
    prod.set_roles(&prod.roles()?.replace("username: dev", "username: by-hand"))?;
    prod.apply(list([in_wrong_account(role_mapping("dev", "dev", &[])), role_mapping("ci", "edited", &[])]))?;
    let paused = prod.wait_for_roles("the other mapping is applied", |roles| roles.contains("edited"))?;
    ensure!(paused.contains("by-hand") && !paused.contains("123456789013"), "{paused}");

    prod.annotate_aws_auth("kreach.dev/paused=true")?;
    prod.annotate("dev kreach.dev/paused-")?;
    prod.wait_for_event("aws-auth is paused; it would remove")?;
    ensure!(prod.roles()? == paused);
    let rollback = Desk::new(&prod)?.kreach("rollback").run()?;
    rollback.says("when the pause ends")?.never_says("annotate aws-auth")?;
    prod.annotate_aws_auth("kreach.dev/paused-")?;
    prod.wait_for_roles("the edit is applied", |roles| roles.contains("123456789013") && !roles.contains("by-hand"))
        .map(drop)
}
