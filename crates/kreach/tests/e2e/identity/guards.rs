//! The mistakes of a hurried administrator at the command line, and the ways through for one who means it.

use anyhow::{Result, ensure};
use kreach_lab::aws::ACCOUNT;
use kreach_lab::harness::Test;
use kreach_lab::operator::{list, role_arn, role_mapping};
use kreach_lab::{Lab, Terminal, tests};
use serde_json::{Value, json};

use super::fixture::{Desk, NODE_GROUPS, NODE_USER, NODES, Prod, digest_after, in_wrong_account};
use super::operator::with_spec;

pub(super) fn tests() -> Vec<Test> {
    tests![
        slips_are_refused_and_each_override_covers_its_own_change,
        a_replaced_or_deleted_aws_auth_is_reported_and_its_history_names_authors,
    ]
}

fn slips_are_refused_and_each_override_covers_its_own_change(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let apply = |options: &str, mappings: &[&Value]| {
        desk.kreach(&format!("apply --yes -f - {options}")).input(list(mappings.iter().copied().cloned())).run()
    };
    prod.entries.add_principal(&role_arn("ops"));
    prod.cluster.kubectl("create clusterrolebinding ops --clusterrole cluster-admin --group ops").ok()?;
    let ops = role_mapping("ops", "ops", &["ops"]);
    let nodes = role_mapping("nodes", NODE_USER, &NODE_GROUPS);
    desk.laptop.write("base/kustomization.yaml", "resources: [ops.yaml]\n")?;
    desk.laptop.write("base/ops.yaml", list([ops.clone(), nodes.clone()]))?;
    desk.kreach("apply --yes -f base")
        .run()?
        .exited(0)?
        .says("a ClusterRoleBinding makes this login an administrator")?;
    let whole = prod.roles()?;

    let session = format!("arn:aws:sts::{ACCOUNT}:assumed-role/AWSReservedSSO_Dev_0123/ana@example.com");
    for (slip, message) in [
        (with_spec("ana", json!({ "arn": session, "groups": ["system:masters"] })), "everyone who can assume the role"),
        (role_mapping("a", "system:node:{{EC2PrivateDNSname}}", &NODE_GROUPS), "write {{EC2PrivateDNSName}}"),
        (role_mapping("a", NODE_USER, &["system:node"]), "write system:nodes"),
    ] {
        apply("--force", &[&ops, &nodes, &slip])?.exited(2)?.says(message)?;
    }
    apply("", &[&in_wrong_account(ops.clone()), &nodes])?.exited(1)?.says("no administrator that is known to work")?;
    desk.log_in_as(&prod, "ops")?;
    let as_node = role_mapping("ops", NODE_USER, &["ops", "system:nodes"]);
    apply("", &[&as_node, &nodes])?.exited(1)?.says("your own access")?;
    prod.cloud.log_in(&desk.laptop, &prod.cloud.admin);
    ensure!(prod.roles()? == whole);

    let spaced = role_mapping("nodes", "system:node:{{SessionName}}", &NODE_GROUPS);
    apply("", &[&ops, &spaced])?
        .exited(1)?
        .says("refused update")?
        .says("after  user \"system:node:{{SessionName}}")?;
    apply("", &[&ops])?.exited(1)?.says("refused remove")?.says("`--owner eks --take-over OWNER`")?;
    apply("--owner eks --take-over cli", &[&nodes])?.exited(0)?;
    apply("", &[&ops])?.exited(0)?;
    apply("--take-over eks", &[&ops, &nodes])?.exited(0)?;
    ensure!(prod.roles()? == whole);

    let confirm = format!("--confirm {}", digest_after("--confirm ", &apply("", &[&ops])?.exited(1)?.stderr)?);
    apply(&confirm, &[])?.exited(1)?.says("leaves no administrator")?;
    apply(&confirm, &[&ops])?.exited(0)?.says("overridden")?;
    apply("", &[&ops, &nodes])?.exited(0)?;
    apply(&confirm, &[&ops])?.exited(1)?.says("cuts off the nodes")?;

    apply("--owner other", &[&ops])?.exited(1)?.says("--take-over cli")?.never_says("--force")?;
    apply("--owner other --take-over cli", &[&role_mapping("ops", "ops", &[])])?.exited(1)?.says("no administrator")?;
    apply("--owner other --take-over cli", &[&ops])?.exited(0)?;

    // `--force` was given for a plan that cut off no nodes. Then someone makes the role one for nodes.
    apply("", &[&nodes, &role_mapping("dev", "dev", &[])])?.exited(0)?;
    desk.laptop.write("nodes.json", nodes.to_string())?;
    let mut forced = Terminal::start(desk.kreach("apply --force -f nodes.json"))?;
    forced.expect("[y/N]")?;
    prod.set_roles(&prod.roles()?.replace("username: dev\n", "username: dev\n  groups: [system:nodes]\n"))?;
    forced.send("y\n")?.expect("cuts off the nodes")?.exits(1).map(drop)
}

fn a_replaced_or_deleted_aws_auth_is_reported_and_its_history_names_authors(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    desk.kreach("lint").run()?.exited(0)?.says("does not exist")?.never_says("no faults")?;
    prod.set_roles(NODES)?;
    let admin = |name| role_mapping(name, name, &["system:masters"]);
    desk.kreach("apply --yes -f -").input(list([admin("boss"), admin("leaver")])).ok()?;

    prod.replace_aws_auth()?;
    desk.log_in_as(&prod, "boss")?;
    desk.laptop.write("boss.json", admin("boss").to_string())?;
    let leaver = format!("{} with user \"leaver\", groups [\"system:masters\"], an administrator", role_arn("leaver"));
    desk.kreach("apply --yes -f boss.json").run()?.exited(0)?.says("lost its record of owners")?.says(&leaver)?;
    desk.kreach("plan -f boss.json").run()?.exited(0)?.says("nothing to change")?.says(&leaver)?;
    let refused = list([admin("boss"), role_mapping("a", "<a>", &[])]);
    desk.kreach("plan -f -").input(refused).run()?.exited(2)?.says(&leaver)?;

    let listed = desk.kreach("rollback --list").ok()?;
    let by_boss = format!("by arn:aws:sts::{ACCOUNT}:assumed-role/boss/mira: no change");
    let by_creator = format!("by {}: add role/boss, add role/leaver", prod.cloud.admin.arn);
    let expected = [&*by_boss, "by an unknown author", &by_creator, "by someone using kubectl: the oldest"];
    ensure!(
        listed.lines().count() == 4 && listed.lines().zip(expected).all(|(line, it)| line.contains(it)),
        "{listed}"
    );

    prod.delete_aws_auth()?;
    prod.cloud.log_in(&desk.laptop, &prod.cloud.admin);
    desk.kreach("lint").run()?.exited(3)?.says("was deleted")?.says("rollback --to")?;
    desk.kreach("apply --yes -f boss.json").run()?.exited(0)?.says(&format!("else it had: {}", role_arn("leaver")))?;
    let roles = prod.roles()?;
    ensure!(roles.contains("ROLE/nodes") && !roles.contains("leaver"), "{roles}");
    let listed = desk.kreach("rollback --list").ok()?;
    let repair = "after someone had deleted aws-auth, add role/boss, add role/nodes";
    ensure!(listed.lines().next().is_some_and(|newest| newest.ends_with(repair)), "{listed}");
    desk.kreach("plan -f boss.json --check").run()?.exited(0).map(drop)
}
