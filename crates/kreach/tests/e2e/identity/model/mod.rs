//! The invariants, over a seeded random sequence of edits, slips, deletions, other writers and kills.
//!
//! Set `KREACH_LAB_SEED` for another sequence, and `KREACH_LAB_STEPS` for a longer one.

mod command_line;
mod judge;
mod operator;
mod steps;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use judge::{Judge, Logins, NODE_ROLES};
use kreach_lab::aws::ACCOUNT;
use kreach_lab::harness::Test;
use kreach_lab::operator::role_arn;
use kreach_lab::{Lab, tests};
use serde_json::{Value, json};
use steps::{Mappings, OtherWriter, Step};

use super::fixture::{NODES, Prod};

const SEED: u64 = 15;
const STRANGER: &str = "- {rolearn: ROLE/stranger, username: stranger, groups: [system:masters]}\n";

pub(super) fn tests() -> Vec<Test> {
    tests![the_invariants_hold_at_the_command_line, the_invariants_hold_under_the_operator]
}

fn the_invariants_hold_at_the_command_line(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    run(&prod, command_line::CommandLine::new(&prod)?, 60)
}

fn the_invariants_hold_under_the_operator(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    run(&prod, operator::InCluster::new(&prod)?, 45)
}

/// Whatever turns mappings into aws-auth.
trait Driver {
    /// Has kreach act on `mappings`. It may put them back as they were, if they are refused.
    fn apply(&mut self, mappings: &mut Mappings, rng: &mut Rng) -> Result<Report>;

    fn roll_back(&mut self) -> Result<()>;

    /// Whether aws-auth stays as another writer left it until [`Driver::apply`] is called.
    fn waits_to_be_asked(&self) -> bool;
}

/// What kreach said of one step.
#[derive(Debug, Default)]
struct Report {
    /// The mappings that it called in effect.
    in_effect: Vec<&'static str>,
    /// The messages of the refusals that were confirmed.
    confirmed: Vec<String>,
    unowned_admins: Option<usize>,
    refused: bool,
}

fn run(prod: &Prod, mut driver: impl Driver, steps: u64) -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |value| value.parse());
    let seed = setting("KREACH_LAB_SEED", SEED)?;
    let mut rng = Rng::with_seed(seed);
    prod.cluster
        .kubectl("create clusterrolebinding ops --clusterrole cluster-admin --group ops --user")
        .arg(role_arn("partner"))
        .ok()?;
    prod.set_roles(&NODES.replace("ROLE/nodes", "ROLE/unowned-nodes"))?;
    let judge = Judge::new(&prod.cluster, steps::mapped_roles().chain([NODE_ROLES[1], "stranger"]).collect());

    let mut mappings = steps::first_mappings();
    for mapping in mappings.values_mut() {
        mapping["metadata"]["annotations"] = json!({ "kreach.dev/force": "true" });
    }
    ensure!(driver.apply(&mut mappings, &mut rng)?.in_effect.len() == mappings.len());
    let mut now = judge.logins()?;
    ensure!(now.admins().len() == 2 && now.nodes().len() == 2, "{now:?}");

    let mut story = Vec::new();
    let mut outcomes = BTreeSet::new();
    for _ in 0..setting("KREACH_LAB_STEPS", steps)? {
        let step = Step::random(&mut rng, &mappings, &now);
        story.push(step);
        let taken = take(prod, &mut driver, &judge, step, &mut mappings, &mut rng, &mut now);
        outcomes
            .insert(taken.with_context(|| format!("with seed {seed}, after {story:?}\n{:?}", prod.roles()))?.refused);
    }
    ensure!(outcomes.len() == 2, "every step went the same way, so the sequence proves little");
    Ok(())
}

fn take(
    prod: &Prod,
    driver: &mut impl Driver,
    judge: &Judge,
    step: Step,
    mappings: &mut Mappings,
    rng: &mut Rng,
    now: &mut Logins,
) -> Result<Report> {
    let mut before = now.clone();
    let nodes: BTreeSet<_> = now.nodes();
    step.edit(mappings);
    let mut is_comparable = true;
    match step {
        Step::Other(writer) => {
            write_as(prod, writer)?;
            // What another writer takes away is not kreach's doing, though the nodes must come back.
            is_comparable = driver.waits_to_be_asked() || writer == OtherWriter::Replace;
            if driver.waits_to_be_asked() {
                before = judge.logins()?;
            }
        }
        Step::Rollback => {
            driver.roll_back()?;
            let after = judge.logins()?;
            nobody_is_locked_out(&before, &after, &[])?;
            before = after;
        }
        _ => {}
    }
    let wanted = mappings.clone();
    let mut report = driver.apply(mappings, rng)?;
    if prod.aws_auth()?.is_null() {
        steps::first_mappings().clone_into(mappings);
        report = driver.apply(mappings, rng)?;
    }
    let after = judge.logins()?;
    if is_comparable {
        nobody_is_locked_out(&before, &after, &report.confirmed)?;
    }
    if matches!(step, Step::Other(_)) && report.confirmed.is_empty() {
        ensure!(after.nodes().is_superset(&nodes), "nodes did not come back: {after:?}");
    }
    nobody_gains_unasked(&before, &after, &[&wanted, mappings])?;
    the_report_is_true(&report, mappings, &after)?;
    *now = after;
    Ok(report)
}

fn write_as(prod: &Prod, writer: OtherWriter) -> Result<()> {
    let patch = |data: Value| {
        let patch = json!({ "data": data }).to_string();
        prod.cluster.kubectl("patch configmap aws-auth -n kube-system --patch").arg(patch).ok().map(drop)
    };
    let has = |key: &str| anyhow::Ok(prod.aws_auth()?["data"][key].is_string());
    match writer {
        OtherWriter::Stranger => {
            let stranger = STRANGER.replace("rolearn: ROLE/", &format!("userarn: {}", role_arn("")));
            patch(json!({ "mapUsers": (!has("mapUsers")?).then_some(stranger) }))
        }
        OtherWriter::Accounts => {
            patch(json!({ "mapAccounts": (!has("mapAccounts")?).then(|| format!("- '{ACCOUNT}'")) }))
        }
        OtherWriter::Replace => prod.replace_aws_auth(),
        OtherWriter::Delete => prod.delete_aws_auth(),
    }
}

/// A confirmation excuses the loss of the nodes that it names, and nothing else.
fn nobody_is_locked_out(before: &Logins, after: &Logins, confirmed: &[String]) -> Result<()> {
    let admins = before.admins();
    ensure!(admins.is_empty() || !admins.is_disjoint(&after.admins()), "none of {admins:?} is left in {after:?}");
    for role in before.nodes().difference(&after.nodes()) {
        let is_excused = confirmed.iter().any(|message| message.contains(&format!("role/{role}: this cuts off")));
        ensure!(is_excused, "{role} were cut off");
    }
    Ok(())
}

/// A new group is one that a mapping for the whole role asks for, and no login has what lint calls an error.
fn nobody_gains_unasked(before: &Logins, after: &Logins, versions: &[&Mappings]) -> Result<()> {
    for (role, login) in after.0.iter().filter(|(role, _)| !["stranger", "nodes", NODE_ROLES[1]].contains(&&***role)) {
        let specs = versions.iter().filter_map(|mappings| mappings.get(&**role)).map(|mapping| &mapping["spec"]);
        let asked = specs.filter(|spec| spec["rolearn"] == role_arn(role)).filter_map(|spec| spec["groups"].as_array());
        let asked: Vec<_> = asked.flatten().collect();
        let had = |group| before.0.get(role).is_some_and(|login| login.groups.contains(group));
        ensure!(
            login.groups.iter().all(|group| had(group) || asked.contains(&&json!(group))),
            "{role} gained: {login:?}"
        );
    }
    let is_flawed = |login: &&judge::Login| login.username.contains("{{") || login.groups.contains("System:Masters");
    ensure!(!after.0.values().any(|login| is_flawed(&login)), "an error was written: {after:?}");
    Ok(())
}

fn the_report_is_true(report: &Report, mappings: &Mappings, now: &Logins) -> Result<()> {
    for role in &report.in_effect {
        let spec = &mappings[role]["spec"];
        // A role that does not exist cannot be asked, and a person cannot use a node's login.
        if spec["rolearn"] == role_arn(role) && (spec["username"] == *role || *role == "nodes") {
            let groups: BTreeSet<String> = serde_json::from_value(spec["groups"].clone())?;
            ensure!(now.0.get(*role).is_some_and(|login| login.groups == groups), "{role} is not as reported: {now:?}");
        }
    }
    ensure!(report.unowned_admins != Some(0) || !now.admins().contains("stranger"), "the stranger was not reported");
    Ok(())
}
