//! Access entries: the stand-in under the AWS CLI, and then kreach against the stand-in.

use anyhow::{Result, ensure};
use kreach_lab::aws::eks::{AccessEntries, Eks};
use kreach_lab::aws::{ACCOUNT, Cloud};
use kreach_lab::harness::Test;
use kreach_lab::operator::{Operator, Replica, list, role_arn, role_mapping};
use kreach_lab::{Lab, Laptop, lock, tests, wait_for};
use serde_json::{Value, json};

use super::fixture::{Desk, NODES, Prod, digest_after};

const VIEW: &str = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSViewPolicy";

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_aws_cli_works_against_access_entries,
        the_same_mappings_drive_access_entries_from_the_command_line_and_the_operator,
        migration_keeps_everyones_access_across_an_interruption,
        the_mixed_mode_neither_loses_an_administrator_nor_hides_an_override,
        an_accounts_root_gets_an_entry,
        a_dead_entry_is_named_and_replaced_before_aws_auth_ends,
        what_eks_would_refuse_is_refused_first_and_a_new_role_is_waited_for,
    ]
}

fn the_aws_cli_works_against_access_entries(lab: &Lab) -> Result<()> {
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let eks = Eks::start(&cloud);
    eks.add_cluster("prod", &*lab.cluster()?);
    lock(&eks.clusters).entry("prod".into()).or_default()["accessConfig"]["authenticationMode"] = "API".into();
    let entries = AccessEntries::start(&cloud, &eks, "prod");
    let dev = role_arn("team/dev");
    entries.add_principal(&dev);
    cloud.log_in(&laptop, &cloud.admin);
    let aws = |call: &str| laptop.program(&format!("aws eks {call} --cluster-name prod --principal-arn {dev}")).run();

    // With an endpoint of its own, the CLI does not choose IAM's region by itself.
    laptop.program("aws iam get-role --role-name dev --region us-east-1").run()?.says(&dev)?.says("CreateDate")?;
    laptop.program("aws eks list-access-policies").run()?.exited(0)?.says(VIEW)?;
    aws("create-access-entry --kubernetes-groups eks:a")?.failed()?.says("InvalidParameterException")?;
    aws("create-access-entry --kubernetes-groups a --tags k=v")?.exited(0)?.says("assumed-role/dev/{{SessionName}}")?;
    aws("create-access-entry")?.failed()?.says("ResourceInUseException")?;
    aws("update-access-entry --username dev --kubernetes-groups b")?.exited(0)?;
    let associate =
        format!("associate-access-policy --policy-arn {VIEW} --access-scope type=namespace,namespaces=dev-*");
    aws(&associate)?.failed()?.says("ResourceNotFoundException")?;
    aws(&associate)?.exited(0)?;
    aws(&associate.replace("View", "Nothing"))?.failed()?.says("ResourceNotFoundException")?;
    aws("list-associated-access-policies")?.exited(0)?.says("dev-*")?;
    aws(&format!("disassociate-access-policy --policy-arn {VIEW}"))?.exited(0)?;
    aws("describe-access-entry")?.exited(0)?.says("createdAt")?.says("\"b\"")?.says("\"k\": \"v\"")?;
    laptop.program("aws eks list-access-entries --cluster-name prod").run()?.says(&dev)?.says(&cloud.admin.arn)?;
    aws("delete-access-entry")?.exited(0).map(drop)
}

fn the_same_mappings_drive_access_entries_from_the_command_line_and_the_operator(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    for role in ["team/dev", "boss", "ci"] {
        prod.entries.add_principal(&role_arn(role));
    }
    let who = |role| desk.who(&role_arn(role));
    let mut dev = role_mapping("dev", "dev", &["readers"]);
    let boss = role_mapping("boss", "boss", &["system:masters"]);
    dev["spec"]["accessPolicies"] = json!([{ "policy": VIEW, "namespaces": ["dev-*"] }]);
    let apply = |options: &str, mappings: &[&Value]| {
        desk.kreach(&format!("apply --yes -f - {options}")).input(list(mappings.iter().copied().cloned())).run()
    };
    apply("", &[&dev])?.exited(2)?.says("aws-auth cannot hold access policies")?;
    apply("--backend access-entries", &[&dev])?.exited(2)?.says("mode is CONFIG_MAP")?;
    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").ok()?;
    apply("--backend access-entries", &[&dev, &role_mapping("nobody", "x", &[])])?
        .exited(2)?
        .says("IAM has no such")?;
    apply("--backend access-entries", &[&dev, &boss])?.exited(0)?.says(&role_arn("team/dev"))?;
    prod.kubectl_as("boss", "get secrets")?.exited(0)?;
    who("dev")?.exited(0)?.says("dev-*")?;
    desk.kreach("plan -f -").input(boss.to_string()).run()?.exited(0)?.says("an access entry overrides aws-auth")?;

    desk.kreach("migrate --yes --mode API").ok()?;
    apply("", &[&dev, &boss])?.exited(0)?.says("nothing to change in access entries")?;
    desk.kreach("plan -f -")
        .input(desk.kreach("import").ok()?)
        .run()?
        .exited(0)?
        .says("adopt")?
        .never_says("update")?;
    prod.cloud.account.lose_replies("eks:DisassociateAccessPolicy", 1);
    apply("", &[&role_mapping("dev", "renamed", &[])])?.exited(0)?;
    who("dev")?.says("renamed")?.never_says("readers")?.never_says("dev-*")?;
    prod.kubectl_as("boss", "get secrets")?.failed()?.says("Unauthorized")?;

    let _replica = prod.operator_with_eks()?;
    let mut unknown_policy = boss;
    unknown_policy["spec"]["accessPolicies"] = json!([{ "policy": "NoSuchPolicy" }]);
    prod.apply(list([role_mapping("ci", "ci", &[]), unknown_policy, dev]))?;
    for (mapping, reason) in [("ci", "Synced"), ("boss", "Invalid"), ("dev", "OwnedByOther")] {
        prod.wait_for_reason(mapping, reason)?;
    }
    prod.cloud.account.deny("eks:AssociateAccessPolicy");
    prod.apply(role_mapping("boss", "boss", &["system:masters"]))?;
    prod.wait_for_reason("boss", "Failed")?;
    who("ci")?.exited(0)?;
    prod.delete("ci")?;
    wait_for("the entry is deleted", || Ok(who("ci")?.exited(3).ok())).map(drop)
}

fn migration_keeps_everyones_access_across_an_interruption(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let partner = "arn:aws:iam::999988887777:role/partner";
    let partner_in_full = "arn:aws:iam::999988887777:role/ext/partner";
    let mira = format!("arn:aws:iam::{ACCOUNT}:user/staff/mira");
    for arn in ["sso/boss", "nodes", "fargate", "partner", "ci/builder", "bare"]
        .map(role_arn)
        .iter()
        .chain([&mira, &partner_in_full.into()])
    {
        prod.entries.add_principal(arn);
    }
    let movable = format!(
        "{NODES}- {{rolearn: ROLE/boss, username: shadowed}}
- {{rolearn: ROLE/boss, username: boss, groups: [system:masters, ops]}}
- {{rolearn: ROLE/fargate, username: 'system:node:{{{{SessionName}}}}', groups: [system:bootstrappers, system:nodes, system:node-proxier]}}
- {{rolearn: '{partner}', username: partner, groups: [guests]}}
- {{rolearn: '{mira}', username: mira}}
- {{rolearn: ROLE/ci/builder, username: never-matched}}
- {{rolearn: ROLE/deleted, username: deleted}}
"
    );
    prod.set_roles(&format!("{movable}- {{rolearn: ROLE/bare, username: '{{{{SessionName}}}}'}}\n"))?;
    desk.log_in_as(&prod, "boss")?;

    desk.kreach("migrate --dry-run")
        .run()?
        .exited(0)?
        .says("before user \"boss\"")?
        .says("AmazonEKSClusterAdminPolicy")?;
    desk.kreach("migrate --yes").run()?.exited(2)?.says("--mode API_AND_CONFIG_MAP")?;
    desk.kreach("migrate --yes --mode API").run()?.exited(1)?.says("would lose their access")?;
    ensure!(prod.entries.mode() == "CONFIG_MAP");

    // It is killed at the worst moment: the caller's own entry exists, and its policy does not.
    prod.cloud.account.throttle("eks:AssociateAccessPolicy", u32::MAX);
    let mut doomed = desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").start()?;
    doomed.wait_until("it asks for the policy", |_| {
        (prod.cloud.account.count("eks:AssociateAccessPolicy") > 0).then_some(())
    })?;
    drop(doomed);
    prod.cloud.account.throttle("eks:AssociateAccessPolicy", 0);
    desk.log_in_as(&prod, "boss")?;
    desk.kreach("lint").run()?.exited(1)?.says("`kreach identity migrate` attaches it")?;

    desk.log_in_as(&prod, "boss")?;
    desk.kreach("migrate --yes")
        .run()?
        .exited(1)?
        .says("interrupted run")?
        .says(&format!("these did not move:\n  {partner}"))?;
    prod.set_roles(&movable)?;
    desk.kreach("migrate --yes --mode API --principal").arg(partner_in_full).ok()?;
    ensure!(prod.entries.mode() == "API" && prod.roles()? == movable);
    desk.kreach("migrate --yes --mode API").run()?.exited(0)?.says("nothing to move")?;

    prod.kubectl_as("boss", "auth whoami")?.exited(0)?.says("[ops system:masters")?;
    for (arn, access) in [
        (&*role_arn("nodes"), "system:nodes"),
        (&role_arn("fargate"), "system:node-proxier"),
        (partner, "guests"),
        (&mira, "\"mira\""),
    ] {
        desk.who(arn)?.exited(0)?.says(access)?;
    }
    // Neither the local namesake of another account's role, nor a role whose entry never matched, gained access.
    ["partner", "builder"].iter().try_for_each(|role| desk.who(&role_arn(role))?.exited(3).map(drop))
}

fn the_mixed_mode_neither_loses_an_administrator_nor_hides_an_override(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    for role in ["boss", "successor", "dev"] {
        prod.entries.add_principal(&role_arn(role));
    }
    prod.set_roles("- {rolearn: ROLE/dev, username: dev}\n")?;
    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").ok()?;

    // A lesser entry would override the administrator in aws-auth, and EKS refuses the one who was to follow.
    prod.set_roles("- {rolearn: ROLE/boss, username: boss, groups: [system:masters]}\n")?;
    let successor = role_mapping("successor", "successor", &["system:masters"]);
    prod.cloud.account.deny("eks:AssociateAccessPolicy");
    let handover = list([role_mapping("boss", "boss", &[]), successor]);
    desk.kreach("apply --yes --backend access-entries -f -").input(handover).run()?.exited(1)?.says("left as it is")?;
    prod.kubectl_as("boss", "get secrets")?.exited(0)?;

    let _replica = prod.operator_with_eks()?;
    prod.apply(role_mapping("dev", "dev", &["readers"]))?;
    prod.wait_for_reason("dev", "Overridden")?;
    prod.delete("dev")?;
    prod.wait_for_event("its access entry stays, so it keeps its access").map(drop)
}

fn an_accounts_root_gets_an_entry(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let root = format!("arn:aws:iam::{ACCOUNT}:root");
    prod.entries.add_principal(&root);
    prod.set_roles(&format!("- {{rolearn: '{root}', groups: [owners]}}\n"))?;
    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").run()?.exited(0)?.never_says("blocked")?;
    let aws = |call: &str| desk.laptop.program(&format!("aws eks {call} --cluster-name prod --principal-arn {root}"));
    aws("describe-access-entry").run()?.exited(0)?.says("owners")?;

    // The AWS CLI makes one as well, and kreach finds nothing wrong with it.
    aws("delete-access-entry").ok()?;
    aws("create-access-entry --kubernetes-groups owners").ok()?;
    desk.who(&root)?.exited(0)?.says("owners")?.never_says("dead").map(drop)
}

fn a_dead_entry_is_named_and_replaced_before_aws_auth_ends(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let roles = ["again", "moved"];
    let make_again = |old_path: &str, new_path: &str| {
        prod.entries.add_principal(&role_arn("again"));
        prod.entries.delete_principal(&role_arn(&format!("{old_path}moved")));
        prod.entries.add_principal(&role_arn(&format!("{new_path}moved")));
    };
    let all_log_in = || roles.iter().try_for_each(|role| prod.kubectl_as(role, "auth whoami")?.exited(0).map(drop));
    make_again("", "");
    prod.set_roles("- {rolearn: ROLE/again, username: again}\n- {rolearn: ROLE/moved, username: moved}\n")?;
    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").ok()?;

    make_again("", "team/");
    desk.who(&role_arn("again"))?.exited(0)?.says("is dead: the principal was deleted")?.says("mapRoles")?;
    desk.kreach("lint").run()?.exited(3)?.says(&format!("IAM now has {}", role_arn("team/moved")))?;
    prod.cloud.account.deny("iam:GetRole");
    desk.kreach("migrate --yes --mode API").run()?.exited(1)?.says("iam:GetRole")?.says("--confirm")?;
    prod.cloud.account.allow("iam:GetRole");
    desk.kreach("migrate --yes --mode API").run()?.exited(0)?.says("replaces a dead access entry")?;
    all_log_in()?;

    let mappings = list(roles.map(|role| role_mapping(role, role, &[])));
    desk.kreach("apply --yes -f -").input(&*mappings).ok()?;
    make_again("team/", "other/");
    prod.kubectl_as("again", "auth whoami")?.failed()?;
    desk.who(&role_arn("moved"))?.exited(3)?.says("is dead")?;
    desk.kreach("plan --check -f -").input(&*mappings).run()?.exited(3)?.says("is dead")?;
    desk.kreach("apply --yes -f -").input(&*mappings).ok()?;
    all_log_in()?;

    // The entry of a role that is gone for good holds up nothing, and goes with its mapping.
    prod.entries.delete_principal(&role_arn("again"));
    desk.kreach("apply --yes -f -").input(mappings).run()?.exited(0)?.says("is dead: IAM has no such")?;
    desk.kreach("apply --yes -f -").input(list([])).ok()?;
    desk.kreach("lint").run()?.exited(0).map(drop)
}

fn what_eks_would_refuse_is_refused_first_and_a_new_role_is_waited_for(lab: &Lab) -> Result<()> {
    let prod = Prod::start(lab)?;
    let desk = Desk::new(&prod)?;
    let calls = |action: &str| prod.cloud.account.count(action);
    prod.entries.add_principal(&role_arn("dev"));
    prod.set_roles("- {rolearn: ROLE/dev, username: dev, groups: ['eks:readers']}\n")?;
    let refused =
        desk.kreach("migrate --yes --mode API").run()?.exited(1)?.says("cannot have the group eks:readers")?;
    ensure!(prod.entries.mode() == "CONFIG_MAP");
    desk.kreach("migrate --yes --mode API_AND_CONFIG_MAP").run()?.exited(0)?.says("blocked")?;

    let apply =
        |mapping: &Value| desk.kreach("apply --yes --backend access-entries -f -").input(mapping.to_string()).run();
    let mut dev = role_mapping("dev", "dev", &[]);
    dev["spec"]["accessPolicies"] = json!([{ "policy": "AmazonEKSReadOnlyPolicy" }]);
    apply(&dev)?.exited(2)?.says("EKS has no access policy AmazonEKSReadOnlyPolicy")?;
    ensure!(calls("eks:CreateAccessEntry") == 0);
    // Without the right to list policies, the half-made entry is at least taken back at once.
    prod.cloud.account.deny("eks:ListAccessPolicies");
    apply(&dev)?.exited(1)?.says("were not checked")?;
    ensure!(calls("eks:AssociateAccessPolicy") == 2);
    prod.kubectl_as("dev", "auth whoami")?.says("eks:readers")?;

    prod.entries.add_new_principal(&role_arn("new"), 2);
    apply(&role_mapping("new", "new", &[]))?.exited(0)?;
    prod.kubectl_as("new", "auth whoami")?.exited(0)?;

    // Giving up one principal gives up no other.
    let confirmed = format!("migrate --yes --mode API --confirm {}", digest_after("--confirm ", &refused.stderr)?);
    let blocked = prod.roles()?;
    prod.entries.add_principal(&role_arn("ops"));
    prod.set_roles(&format!("{blocked}- {{rolearn: ROLE/ops, username: ops, groups: ['eks:writers']}}\n"))?;
    desk.kreach(&confirmed).run()?.exited(1)?.says("cannot have the group eks:writers")?;
    ensure!(prod.entries.mode() == "API_AND_CONFIG_MAP");
    prod.set_roles(&blocked)?;
    desk.kreach(&confirmed).run()?.exited(0)?.says("overridden").map(drop)
}

impl Prod<'_> {
    fn operator_with_eks(&self) -> Result<Replica> {
        let program = Operator::install(self.lab, &self.cluster, &["--eks", "prod"])?.program(self.lab)?;
        Replica::start(
            program.args(["--eks", "prod"]).with(|operator| operator.envs(self.cloud.env(&self.cloud.admin))),
        )
    }
}
