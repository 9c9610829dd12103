use super::*;

#[test]
fn roles_that_share_a_username_keep_their_own_entries() {
    let second = mapping("node2", NODE, &["system:bootstrappers", "system:nodes"]);
    let after = applied(&cluster(ADMIN_AND_NODE), &request(&[second]));
    let added = "- rolearn: ROLE/node2\n  username: \"system:node:{{EC2PrivateDNSName}}\"\n  groups:\n  - system:bootstrappers\n  - system:nodes\n";
    assert_eq!(roles_text(&after), format!("{ADMIN_AND_NODE}{added}"));
}

#[test]
fn a_rename_and_then_a_removal_leave_no_grant_behind() {
    let mut now =
        cluster(&format!("- {{rolearn: ROLE/OPS, username: older, groups: [system:masters]}}\n{ADMIN_AND_NODE}"));
    for mappings in [&[mapping("ops", "old", &["system:masters"])][..], &[mapping("ci/ops", "new", &[])], &[]] {
        now = applied(&now, &request(mappings));
    }
    assert_eq!(roles_text(&now), ADMIN_AND_NODE);
    assert!(now.config_map.metadata.annotations.unwrap().is_empty());
}

#[test]
fn every_kind_of_empty_value_becomes_a_list_and_keeps_its_comments() {
    for (before, after) in [
        ("", ""),
        ("[]\n", ""),
        ("null", ""),
        ("``", ""),
        ("# none", "# none\n"),
        ("---\n", "---\n"),
        ("# none\n[]\n", "# none\n"),
    ] {
        let added = applied(&cluster(before), &request(&[mapping("a", "no", &[])]));
        assert_eq!(roles_text(&added), format!("{after}- rolearn: ROLE/a\n  username: \"no\"\n"), "{before:?}");
        assert_eq!(roles_text(&applied(&added, &request(&[]))), format!("{after}[]\n"));
    }
}

#[test]
fn text_that_does_not_parse_is_never_planned_over() {
    let forced = Request { force: true, ..request(&[mapping("a", "a", &[])]) };
    let failure = planner::plan(&cluster("- username: {{SessionName}}"), &forced, &Evidence::default()).unwrap_err();
    assert!(failure.message.contains("mapRoles line 1"), "{failure}");
}

#[test]
fn two_mappings_for_one_arn_conflict_and_hold_up_no_other() {
    let before = applied(&cluster(""), &request(&[mapping("a", "a", &[])]));
    let plan =
        planned(&before, &request(&[mapping("a", "a", &[]), mapping("path/A", "b", &[]), mapping("c", "c", &[])]));
    assert_eq!(outline(&plan), "add c, Conflict");
}

#[test]
fn an_owner_neither_prunes_nor_takes_the_entries_of_another() {
    let before = applied(&cluster(""), &Request::new("other", vec![mapping("a", "a", &[]), mapping("b", "b", &[])]));
    let wants_a = request(&[mapping("a", "a", &[])]);
    assert_eq!(outline(&planned(&before, &wants_a)), "OwnedByOther");
    assert_eq!(outline(&planned(&before, &Request { force: true, ..wants_a })), "adopt a");
}

#[test]
fn guards_keep_the_caller_the_last_admin_and_nodes_unless_forced() {
    let admin = mapping("admin", "admin", &["system:masters"]);
    let dev = mapping("dev", "dev", &["a", "b"]);
    let node = mapping("node", NODE, &["system:bootstrappers", "system:nodes"]);
    let before = applied(&cluster(ADMIN_AND_NODE), &request(&[admin.clone(), node.clone(), dev.clone()]));
    for (caller, mappings, refusal) in [
        ("x", vec![&node, &dev], Some("no administrator")),
        ("x", vec![&node, &dev, &mapping("next", "next", &["system:masters"])], Some("known to work")),
        ("x", vec![&admin, &node, &dev, &mapping("next", "next", &["system:masters"])], None),
        ("x", vec![&admin, &dev], Some("nodes")),
        (
            "x",
            vec![&admin, &dev, &mapping("node", "renamed", &["system:bootstrappers", "system:nodes"])],
            Some("nodes"),
        ),
        ("dev", vec![&admin, &node], Some("your own access")),
        ("dev", vec![&admin, &node, &mapping("dev", "dev", &["a"])], Some("your own access")),
        ("dev", vec![&admin, &node, &mapping("dev", "boss", &["system:masters"])], None),
        ("creator", vec![&admin, &node, &dev, &mapping("creator", "creator", &["a"])], Some("unlisted access")),
    ] {
        let caller = format!("arn:aws:sts::{ACCOUNT}:assumed-role/{caller}/session").parse().ok();
        let request = Request { caller, ..Request::new("cli", mappings.into_iter().cloned().collect()) };
        let refusals = planned(&before, &request).refusals;
        assert_eq!(refusals.len(), usize::from(refusal.is_some()), "{refusals:?}");
        assert!(refusals.iter().zip(refusal).all(|(found, expected)| found.message.contains(expected)), "{refusals:?}");
        assert!(planned(&before, &Request { force: true, ..request }).refusals.is_empty());
    }
}

#[test]
fn guards_and_warnings_know_that_an_access_entry_overrides_aws_auth() {
    let before = with_entries(cluster(ADMIN_AND_NODE), &[("dev", access("dev", &["a"]))]);
    let plan = planned(&before, &request(&[mapping("dev", "dev", &["b"])]));
    assert!(plan.warnings[0].contains("an access entry overrides aws-auth"), "{plan:?}");

    let demotion = Request { backend: Some(Backend::AccessEntries), ..request(&[mapping("admin", "admin", &["a"])]) };
    assert_eq!(outline(&planned(&before, &demotion)), "remove dev, Guarded");
}

#[test]
fn an_inherited_mapping_is_adopted_but_changes_no_access() {
    let inherited = |name, groups| Mapping { inherited: true, ..mapping(name, name, groups) };
    let mappings = [inherited("admin", &["system:masters"]), inherited("evicted", &[])];
    assert_eq!(outline(&planned(&cluster(ADMIN_AND_NODE), &request(&mappings))), "adopt admin, TakeoverHeld");
}

#[test]
fn an_entry_that_others_alias_is_refused_alone() {
    let before =
        cluster("- {rolearn: ROLE/a, username: a, groups: &shared [x]}\n- {rolearn: ROLE/b, groups: *shared}\n");
    assert_eq!(
        outline(&planned(&before, &request(&[mapping("a", "a", &[]), mapping("c", "c", &[])]))),
        "add c, Unwritable"
    );
}

#[test]
fn nothing_is_added_near_the_size_limit_but_removals_go_on() {
    let before = applied(&cluster(&format!("# {}\n", "x".repeat(991 << 10))), &request(&[mapping("a", "a", &[])]));
    let plan = planned(&before, &request(&[mapping("b", &"b".repeat(1024), &[])]));
    assert_eq!(outline(&plan), "remove a, Unwritable");
    assert!(plan.refusals[0].message.contains("1 MiB"), "{plan:?}");

    let before = applied(&before, &request(&[mapping("a", "a", &[]), mapping("b", "b", &[])]));
    let plan = planned(&before, &request(&[mapping("b", &"b".repeat(1024), &[])]));
    assert_eq!(outline(&plan), "remove a, Unwritable");
}

#[test]
fn drift_in_a_node_role_is_undone_unless_nodes_depend_on_it() {
    let wanted = request(&[Mapping { was_applied: true, ..mapping("node", NODE, &["system:nodes"]) }]);
    for (username, groups, expected) in [
        (NODE, "system:nodes, system:masters", "update node"),
        ("system:node:{{EC2PrivateDnsName}}", "system:nodes", "update node"),
        (NODE, "system:nodes, eks:kube-proxy-windows", "Guarded"),
        ("system:node:{{SessionName}}", "system:nodes", "Guarded"),
    ] {
        let drifted = cluster(&format!("- {{rolearn: ROLE/node, username: '{username}', groups: [{groups}]}}"));
        assert_eq!(outline(&planned(&drifted, &wanted)), expected, "{username} {groups}");
    }
}
