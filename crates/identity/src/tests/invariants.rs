//! The invariants, on the result of applies, rollbacks and migrations.

use super::*;
use crate::bindings::Bindings;
use crate::entries::Lookup;
use crate::overrides::Overrides;
use crate::planner::Unattended;

const MASTERS: &[&str] = &["system:masters"];

fn mapping_of(arn: &str, username: &str, groups: &[&str]) -> Mapping {
    Mapping { spec: MappingSpec::granting(arn, &access(username, groups)), ..Mapping::default() }
}

fn owning(mappings: &[Mapping]) -> Observed {
    applied(&cluster(""), &request(mappings))
}

fn bound(users: &[&str], groups: &[&str]) -> Evidence {
    let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    Evidence { bindings: Some(Bindings { users: names(users), groups: names(groups) }), ..Evidence::default() }
}

fn with_accounts(mut cluster: Observed) -> Observed {
    cluster.config_map.data.get_or_insert_default().insert("mapAccounts".into(), format!("- '{ACCOUNT}'"));
    observed(cluster.config_map)
}

fn digests(plan: &Plan) -> Vec<String> {
    plan.refusals.iter().filter_map(|refusal| refusal.digest.clone()).collect()
}

#[test]
fn a_slip_in_the_only_administrators_arn_never_costs_the_working_entry() {
    for slip in [role("admin").replace("3333", "3334"), role("admni")] {
        let wanted = request(&[mapping_of(&slip, "admin", MASTERS)]);
        let mut now = owning(&[mapping("admin", "admin", MASTERS)]);
        // The operator writes what is not refused, and plans again.
        for _ in 0..3 {
            now = applied(&now, &wanted);
        }
        assert_eq!(outline(&planned(&now, &wanted)), "Guarded", "{slip}");
        assert!(roles_text(&now).contains("ROLE/admin\n"));
        assert!(planned(&now, &request(&[mapping("admin", "admin", MASTERS)])).refusals.is_empty());

        let key = principal::Key::of(&slip);
        let in_iam = Evidence { lookups: [(key, Lookup::Found(slip.clone()))].into(), ..Evidence::default() };
        assert_eq!(outline(&planner::plan(&now, &wanted, &in_iam).unwrap()), "remove admin");
        assert_eq!(outline(&planned(&now, &Request { caller: slip.parse().ok(), ..wanted })), "remove admin");
    }
}

#[test]
fn a_handover_in_two_steps_is_free_unless_the_successor_is_in_a_new_account() {
    for (successor, expected) in [(role("next"), "remove admin"), (role("next").replace("3333", "3334"), "Guarded")] {
        let admin = mapping("admin", "admin", MASTERS);
        let next = mapping_of(&successor, "next", MASTERS);
        let both = applied(&owning(std::slice::from_ref(&admin)), &request(&[admin, next.clone()]));
        assert_eq!(outline(&planned(&both, &request(&[next]))), expected);
    }
}

#[test]
fn administrators_through_rbac_are_guarded_and_stand_in() {
    let admin = mapping("admin", "admin", MASTERS);
    let ops = mapping("ops", "ops:{{AccountID}}", &["ops"]);
    for evidence in [bound(&[], &["ops"]), bound(&[&format!("ops:{ACCOUNT}")], &[])] {
        let both = owning(&[admin.clone(), ops.clone()]);
        let plan = planner::plan(&both, &request(std::slice::from_ref(&ops)), &evidence).unwrap();
        assert_eq!(outline(&plan), "remove admin");
        let demotion = request(&[mapping("ops", "other", &[])]);
        assert_eq!(outline(&planner::plan(&written(&both, plan), &demotion, &evidence).unwrap()), "Guarded");
    }
}

#[test]
fn administrators_through_map_accounts_are_guarded_and_none_is_made_by_a_removal() {
    let evidence = bound(&[&role("boss")], &[]);
    let lesser = request(&[mapping("boss", "boss", &[])]);
    assert_eq!(outline(&planner::plan(&with_accounts(cluster("")), &lesser, &evidence).unwrap()), "Guarded");

    let plan = planner::plan(&with_accounts(owning(&lesser.mappings)), &request(&[]), &evidence).unwrap();
    assert!(plan.refusals[0].message.contains("mapAccounts makes it an administrator"), "{plan:?}");
}

#[test]
fn removing_an_access_entry_does_not_bring_back_an_administrator() {
    let before = with_entries(cluster(ADMIN_AND_NODE), &[("admin", access("admin", &["readers"]))]);
    let plan = planned(&before, &Request { backend: Some(Backend::AccessEntries), ..request(&[]) });
    assert!(plan.refusals[0].message.contains("gets more from aws-auth"), "{plan:?}");
}

#[test]
fn an_error_of_lint_is_never_added_but_holds_up_no_adoption_and_no_repair() {
    let misspelt = "system:node:{{EC2PrivateDNSname}}";
    for flawed in [mapping("a", misspelt, &["system:nodes"]), mapping("a", NODE, &["system:node"])] {
        let forced = Request { force: true, ..request(&[flawed]) };
        assert_eq!(outline(&planned(&cluster(""), &forced)), "Invalid");
    }
    let standing = cluster(&format!("- {{rolearn: ROLE/a, username: '{misspelt}', groups: [system:nodes]}}"));
    assert_eq!(outline(&planned(&standing, &request(&[mapping("a", misspelt, &["system:nodes"])]))), "adopt a");
    assert_eq!(outline(&planned(&standing, &request(&[mapping("a", NODE, &["system:nodes"])]))), "update a");
}

#[test]
fn a_nodes_login_is_no_way_in_for_the_caller() {
    let before = owning(&[mapping("me", "me", MASTERS), mapping("other", "other", MASTERS)]);
    let wanted = [mapping("me", NODE, &["system:masters", "system:nodes"]), mapping("other", "other", MASTERS)];
    let caller = format!("arn:aws:sts::{ACCOUNT}:assumed-role/me/ana").parse().ok();
    let plan = planned(&before, &Request { caller, ..request(&wanted) });
    assert!(plan.refusals[0].message.contains("your own access"), "{plan:?}");
}

#[test]
fn a_session_gains_nothing_for_its_whole_role() {
    let session = |groups| request(&[mapping_of(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/dev/ana"), "a", groups)]);
    let before = owning(&[mapping("dev", "a", &["x"])]);
    assert!(planned(&before, &session(MASTERS)).refusals[0].message.contains("everyone who can assume"));
    let unchanged = planned(&before, &session(&["x"]));
    assert!(unchanged.refusals.is_empty() && unchanged.warnings[0].contains("everyone who can assume"));
}

#[test]
fn a_digest_lets_its_own_change_through_once() {
    let both = request(&[mapping("admin", "admin", MASTERS), mapping("node", NODE, &["system:nodes"])]);
    let before = owning(&both.mappings);
    let held = planned(&before, &request(&[]));
    let confirmed = Request { confirmed: digests(&held)[..1].to_vec(), ..request(&[]) };
    assert_eq!(outline(&planned(&before, &confirmed)), "remove node, Guarded");

    let again = applied(&applied(&before, &confirmed), &both);
    assert_eq!(outline(&planned(&again, &confirmed)), "Guarded, Guarded");
}

#[test]
fn a_takeover_passes_no_guard() {
    let before = applied(&cluster(""), &Request::new("other", vec![mapping("admin", "admin", MASTERS)]));
    let taking =
        |groups| Request { take_over_from: vec!["other".into()], ..request(&[mapping("admin", "admin", groups)]) };
    assert_eq!(outline(&planned(&before, &taking(MASTERS))), "adopt admin");
    assert_eq!(outline(&planned(&before, &taking(&[]))), "Guarded");
}

fn annotated(mapping: Mapping) -> Request {
    request(&[Mapping { standing_annotation: Some("same-name".into()), ..mapping }])
}

#[test]
fn a_standing_annotation_passes_no_guard() {
    assert_eq!(outline(&planned(&cluster(ADMIN_AND_NODE), &annotated(mapping("node", "dev", &[])))), "Guarded");
    assert_eq!(outline(&planned(&cluster(ADMIN_AND_NODE), &annotated(mapping("admin", "dev", &[])))), "Guarded");
}

#[test]
fn a_standing_annotation_takes_over_only_until_its_mapping_has_been_in_effect() {
    let theirs = Request {
        take_over_from: vec!["cli".into()],
        ..Request::new("other", vec![mapping("a", "theirs", &[]), mapping("b", "theirs", &[])])
    };
    let first = applied(&cluster(""), &theirs);
    let ours = annotated(mapping("a", "ours", &[]));
    assert_eq!(outline(&planned(&first, &ours)), "update a");
    let taken_back = applied(&applied(&first, &ours), &theirs);
    assert_eq!(outline(&planned(&taken_back, &ours)), "OwnedByOther");
    assert_eq!(outline(&planned(&taken_back, &annotated(mapping("b", "ours", &[])))), "OwnedByOther");

    let overrides = Overrides { force: false, confirmed: &[], spent: &[] };
    let used = applied(&first, &ours);
    let back = rollback::plan(&used, &Evidence::default(), &first.config_map, None, &overrides).unwrap();
    assert_eq!(outline(&planned(&written(&used, back), &ours)), "OwnedByOther");
}

#[test]
fn a_standing_annotation_takes_an_access_entry_only_as_it_is() {
    let before = with_entries(cluster(""), &[("a", access("a", &["x"]))]);
    let taking = |groups| Request {
        owner: "other".into(),
        backend: Some(Backend::AccessEntries),
        ..annotated(mapping("a", "a", groups))
    };
    assert_eq!(outline(&planned(&before, &taking(&["x"]))), "adopt a");
    assert_eq!(outline(&planned(&before, &taking(&["y"]))), "OwnedByOther");
}

#[test]
fn an_administrator_in_another_partition_never_carries_on() {
    let abroad = mapping_of(&role("admin").replace(":aws:", ":aws-cn:"), "admin", MASTERS);
    let admin = mapping("admin", "admin", MASTERS);
    let both = applied(&owning(std::slice::from_ref(&admin)), &request(&[admin.clone(), abroad.clone()]));
    assert_eq!(outline(&planned(&both, &request(std::slice::from_ref(&abroad)))), "Guarded");
    assert!(both.lint().iter().any(|finding| finding.code == "other-partition"));

    let caller = role("pipeline").parse().ok();
    let plan = planned(&owning(&[admin, abroad.clone()]), &Request { caller, ..request(&[abroad]) });
    assert!(plan.refusals[0].message.contains("in another partition") && plan.warnings[0].contains("cannot log in"));
}

#[test]
fn an_administrator_by_session_name_alone_is_told_to_keep_a_group() {
    let before = owning(&[mapping("ops", "ops", MASTERS)]);
    let wanted = request(&[mapping("ops", "{{SessionName}}", &["dev"])]);
    let plan = planner::plan(&before, &wanted, &bound(&["ana"], &[])).unwrap();
    assert!(plan.refusals[0].message.contains("only under the right session name"), "{plan:?}");
}

#[test]
fn a_mass_removal_is_held_only_when_nobody_reads_the_plan() {
    let mappings: Vec<_> = (0..20).map(|n| mapping(&format!("r{n}"), "user", &[])).collect();
    let before = owning(&mappings);
    let without = |count: usize, recent_removals| Request {
        unattended: Some(Unattended { recent_removals, distrusts_absence: false }),
        ..request(&mappings[count..])
    };
    for (count, recent, removed) in [(5, 0, 5), (6, 0, 0), (1, 4, 1), (1, 5, 0), (20, 0, 0)] {
        assert_eq!(planned(&before, &without(count, recent)).changes.len(), removed, "{count} after {recent}");
    }
    assert_eq!(planned(&before, &request(&[])).changes.len(), 20);

    let confirmed = digests(&planned(&before, &without(6, 0)));
    assert_eq!(planned(&before, &Request { confirmed: confirmed.clone(), ..without(6, 0) }).changes.len(), 6);
    assert!(planned(&before, &Request { confirmed, ..without(7, 0) }).changes.is_empty());
}

#[test]
fn an_edit_that_is_refused_or_paused_keeps_the_entry_of_the_old_arn() {
    let before = owning(&[mapping("old", "a", &[])]);
    let previous = Some(principal::Key::of(&role("old")));
    let flawed = Mapping { previous: previous.clone(), ..mapping("new", "{{Nope}}", &[]) };
    assert_eq!(outline(&planned(&before, &request(&[flawed]))), "Invalid");
    let paused = Mapping { previous, paused: true, ..mapping("new", "a", &[]) };
    assert_eq!(outline(&planned(&before, &request(&[paused]))), "");
}

#[test]
fn a_rollback_keeps_the_administrator_of_map_accounts_and_adds_no_error() {
    let roll_back = |from: &Observed, to: &Observed| {
        let overrides = Overrides { force: false, confirmed: &[], spent: &[] };
        let plan = rollback::plan(from, &bound(&[&role("boss")], &[]), &to.config_map, None, &overrides).unwrap();
        assert!(plan.writes_nothing());
        plan.refusals[0].message.clone()
    };
    assert!(roll_back(&with_accounts(cluster("")), &cluster("")).contains("no administrator"));
    let flawed = cluster(&format!("{ADMIN_AND_NODE}- {{rolearn: ROLE/path/a, username: a}}"));
    assert!(roll_back(&cluster(ADMIN_AND_NODE), &flawed).contains("never matches"));
}

#[test]
fn ending_aws_auth_names_the_nodes_that_it_would_cut_off() {
    let before = with_entries(cluster(&ADMIN_AND_NODE.replace("system:nodes]", "system:nodes, extra]")), &[]);
    let migration = migrate::plan(&before, &Default::default()).unwrap();
    let refusals = |mode| migrate::refusals(&before, &Evidence::default(), None, &migration, mode);
    assert!(refusals(Mode::ApiAndConfigMap).is_empty());
    assert!(refusals(Mode::Api)[0].message.contains("cuts off the nodes"));
}
