//! Each test names a way in which a migration can change someone's rights.

use super::*;
use crate::entries::Lookup;

fn steps(roles: &str, entries: &[(&str, Access)], lookups: &[(&str, Option<&str>)]) -> Vec<Step> {
    let lookup = |(name, path): &(&str, Option<&str>)| {
        (
            principal::Key::of(&role(name)),
            path.map_or(Lookup::Missing, |path| Lookup::Found(role(&format!("{path}{name}")))),
        )
    };
    migrate::plan(&with_entries(cluster(roles), entries), &lookups.iter().map(lookup).collect()).unwrap().steps
}

#[test]
fn the_last_duplicate_moves_under_its_real_path_and_an_admin_keeps_its_other_groups() {
    let roles =
        "- {rolearn: ROLE/a, username: first}\n- {rolearn: ROLE/a, username: last, groups: [system:masters, ops]}";
    let [moved, shadowed] = &steps(roles, &[], &[("a", Some("team/"))])[..] else { panic!() };
    assert_eq!(
        (moved.fate, &moved.subject, shadowed.fate),
        (MigrationAction::Move, &role("team/a"), MigrationAction::Void)
    );
    assert_eq!(
        moved.after.as_ref().unwrap().to_string(),
        r#"user "last", groups ["ops"], AmazonEKSClusterAdminPolicy on the cluster"#
    );
}

#[test]
fn entries_that_give_nothing_today_do_not_come_alive_or_stop_the_rest() {
    let roles = "- {rolearn: ROLE/ci/a}\n- {rolearn: 'arn:aws:sts::111122223333:assumed-role/b/s'}\n- {username: c}\n- {rolearn: ROLE/deleted}\n- {rolearn: ROLE/ok}";
    let fates: Vec<_> =
        steps(roles, &[], &[("deleted", None), ("ok", Some(""))]).iter().map(|step| step.fate).collect();
    assert_eq!(
        fates,
        [
            MigrationAction::Void,
            MigrationAction::Move,
            MigrationAction::Void,
            MigrationAction::Void,
            MigrationAction::Void
        ]
    );
}

#[test]
fn each_kind_of_node_gets_its_type() {
    for (username, extra, kind) in [
        (NODE, "", "EC2_LINUX"),
        (NODE, "eks:kube-proxy-windows", "EC2_WINDOWS"),
        ("system:node:{{SessionName}}", "system:node-proxier", "FARGATE_LINUX"),
        ("system:node:{{SessionName}}", "", "HYBRID_LINUX"),
    ] {
        let roles = format!(
            "- {{rolearn: ROLE/n, username: '{username}', groups: [system:nodes, system:bootstrappers, {extra}]}}"
        );
        assert_eq!(kind_of(steps(&roles, &[], &[("n", Some(""))])[0].after.as_ref().unwrap()), kind);
    }
}

#[test]
fn what_eks_would_refuse_or_lose_is_blocked_beforehand() {
    for (entry, why) in [
        ("rolearn: ROLE/a, username: '{{SessionName}}'", "colon"),
        ("rolearn: ROLE/a, username: 'eks:a'", "cannot start"),
        ("rolearn: ROLE/a, groups: [system:monitoring]", "system:monitoring"),
        (
            "rolearn: ROLE/a, username: 'system:node:{{EC2PrivateDNSName}}', groups: [system:nodes, extra]",
            "no node type",
        ),
        ("rolearn: ROLE/a, groups: ['eks:a']", "group eks:a"),
        ("rolearn: ROLE/a, groups: ['aws:a']", "group aws:a"),
        ("rolearn: ROLE/a, groups: ['amazon:a']", "group amazon:a"),
        ("rolearn: ROLE/a, groups: ['iam:a']", "group iam:a"),
        ("rolearn: ROLE/a, username: 'a:{{Session}}'", "never filled in"),
        ("rolearn: ROLE/linked", "service-linked"),
        ("rolearn: 'arn:aws:sts::111122223333:federated-user/a'", "a federated user"),
        ("rolearn: 'arn:aws:iam::999988887777:role/AWSReservedSSO_Admin_01'", "--principal"),
    ] {
        let step = steps(&format!("- {{{entry}}}"), &[], &[("a", Some("")), ("linked", Some("aws-service-role/x/"))])
            .remove(0);
        assert!(step.fate == MigrationAction::Blocked && step.note.as_ref().unwrap().contains(why), "{step:?}");
    }
}

#[test]
fn an_entry_that_exists_is_compared_and_kept() {
    let step = steps("- {rolearn: ROLE/a, username: a, groups: [x]}", &[("a", access("a", &["y"]))], &[]).remove(0);
    assert!(step.fate == MigrationAction::Present && step.note.unwrap().contains("differs"));
}
