//! The reader against what aws-iam-authenticator's own functions gave for the same text.

use std::path::Path;

use kreach_input::Text;
use serde_json::{Value, json};

use super::*;

fn case(name: &str) -> Text {
    Text::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name)).unwrap()
}

fn roles(text: &str) -> AwsAuth {
    AwsAuth::read([(ROLES.to_owned(), text.replace("ARN/", "arn:aws:iam::111122223333:role/"))].into())
}

#[test]
fn every_recorded_case_parses_as_in_the_authenticator() {
    let expected: BTreeMap<String, Value> = serde_json::from_str(case("expected.json").as_str()).unwrap();
    assert_eq!(expected.len(), 19);
    for (name, expected) in expected {
        let read = AwsAuth::from_manifest(&case(&name));
        assert_eq!(read.is_err(), expected["manifestError"].is_string(), "{name}");
        let Ok(aws_auth) = read else { continue };

        for (key, entries) in [(ROLES, &aws_auth.roles), (USERS, &aws_auth.users)] {
            let found = entries.iter().map(|Entry { arn, access, .. }| {
                json!({ read::arn_field(key): arn, "username": access.username, "groups": Some(&access.groups).filter(|groups| !groups.is_empty()) })
            });
            assert_eq!(found.collect::<Value>(), expected[key], "{name}");
        }
        assert_eq!(
            aws_auth.accounts.iter().map(|(id, _)| id.as_str()).collect::<Value>(),
            expected[ACCOUNTS],
            "{name}"
        );
        let logs_error = aws_auth.findings.iter().any(|finding| finding.severity == Severity::Error);
        assert_eq!(logs_error, expected["parseError"].is_string(), "{name}");
    }
}

#[test]
fn lint_finds_each_recorded_fault_at_its_line_in_the_file_and_nothing_else() {
    for (name, expected) in [
        ("accounts-as-maps", "14 dropped"),
        ("accounts-flow-list", ""),
        ("angle-brackets", "8 brackets, 8 brackets, 8 brackets"),
        ("camel-case-keys", "13 field-case, 18 field-case"),
        ("crlf-comments", ""),
        ("duplicate-arn", "8 shadowed, 17 no-username"),
        ("flow-style", "10 unreadable"),
        ("groups-as-string", "10 wrong-type"),
        ("json-one-line", ""),
        ("leading-template", "14 unreadable"),
        ("lower-case-data-key", "13 ignored-key"),
        ("mixed-styles-blank-lines", ""),
        ("null-groups", ""),
        ("role-path", "13 never-matches"),
        ("session-arn", "13 never-matches"),
        ("shared-username", ""),
        ("users-bad-indent", "15 unreadable"),
        ("wrong-key-names", "13 unknown-field, 13 dropped, 15 unknown-field"),
    ] {
        let findings = AwsAuth::from_manifest(&case(&format!("{name}.yaml"))).unwrap().lint();
        let brief = |finding: &Finding| {
            format!("{} {}", finding.place.file.as_ref().unwrap().rsplit(':').next().unwrap(), finding.code)
        };
        assert_eq!(findings.iter().map(brief).collect::<Vec<_>>().join(", "), expected, "{name}");
    }
}

#[test]
fn one_slip_empties_the_whole_key() {
    for slip in [
        "  username: {{SessionName}}",
        "\tusername: a",
        "  username: a:",
        "  username: \"a\\/b\"",
        "  username: .inf",
        "  groups: [a?]",
        "  groups: [a:{{X}}]",
        "  username: *nowhere",
        "  username: \u{7}",
        "rolearn: b",
    ] {
        let aws_auth = roles(&format!("- rolearn: ARN/a\n- rolearn: ARN/b\n{slip}\n"));
        assert!(aws_auth.roles.is_empty() && aws_auth.unreadable().is_some(), "{slip}");
    }
    assert!(roles("{}").unreadable().is_some());
    for empty in ["", " \n", "null", "~", "[]", "# none", "\"\"", "''", "``", "---\n"] {
        assert!(roles(empty).lint().is_empty(), "{empty}");
    }
}

#[test]
fn a_full_config_map_of_blank_lines_with_tabs_is_read() {
    let roles = format!("- rolearn: a\n{}", "   \t\n".repeat(200_000));
    assert_eq!(AwsAuth::read([("mapRoles".to_owned(), roles)].into()).entries().count(), 1);
}

#[test]
fn json_may_be_indented_with_tabs() {
    assert_eq!(
        roles("[\n\t{\n\t\t\"rolearn\": \"ARN/a\",\n\t\t\"groups\": [\n\t\t\t\"b\"\n\t\t]\n\t}\n]\n").roles.len(),
        1
    );
}

#[test]
fn scalars_are_those_of_yaml_1_1() {
    let aws_auth = roles(
        "- rolearn: ARN/a\n  username: 12\n  groups: [no, on, y, 1e3, 0x1f, 1_000, ~, 2024-01-02, 12:30, 'no', !!str 1]",
    );
    assert_eq!(aws_auth.roles[0].access.username, "");
    assert_eq!(aws_auth.roles[0].access.groups, ["", "", "", "", "", "", "", "2024-01-02", "12:30", "no", "1"]);
}

#[test]
fn repeats_merges_and_later_documents_resolve_as_in_go() {
    for (text, usernames) in [
        ("- {rolearn: ARN/a, username: low, userName: up}", "low"),
        ("- {userName: up, username: low, rolearn: ARN/a}", "low"),
        ("- rolearn: ARN/a\n  username: a\n  rolearn: ARN/b\n  username: b", "b"),
        ("\u{feff}- &a {rolearn: ARN/a, username: a}\n- {<<: *a, username: b}\n- {username: c, <<: *a}", "a b a"),
        ("- {rolearn: ARN/a, username: a}\n---\n- [broken", "a"),
        ("- [a]\n- null\n- {username: x}\n- {rolearn: ARN/a, sso: {}}\n- {rolearn: ARN/a, username: a}", "a"),
    ] {
        let found: Vec<_> = roles(text).roles.into_iter().map(|entry| entry.access.username).collect();
        assert_eq!(found.join(" "), usernames, "{text}");
    }
}

#[test]
fn an_alias_bomb_is_refused_unexpanded() {
    let levels = (1..30).map(|level| format!("- &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert!(roles(&format!("- &a0 [x]\n{}", levels.collect::<String>())).unreadable().is_some());
}

#[test]
fn aliases_count_for_the_text_and_the_depth_that_they_repeat() {
    let long = format!("- rolearn: ARN/a\n  groups: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(200));
    let deep: String = (1..100).map(|level| format!("- &a{level} [*a{}]\n", level - 1)).collect();
    for text in [long, format!("- &a0 x\n{deep}")] {
        assert!(roles(&text).unreadable().unwrap().message.ends_with("once aliases are expanded"));
    }
    // Each merge flattens the one before it, so a long chain of them is not deep.
    let merges: String = (1..100).map(|level| format!("- &a{level} {{<<: *a{}}}\n", level - 1)).collect();
    assert_eq!(roles(&format!("- &a0 {{rolearn: ARN/a}}\n{merges}")).roles.len(), 100);
}

#[test]
fn a_ledger_cannot_repeat_a_long_text_for_each_of_its_names() {
    let long = "x".repeat(2000);
    for owners in [json!({ &long: { "": ["a"] } }), json!({ "cli": { &long: ["a"] } })] {
        let annotations = json!({ ledger::ANNOTATION: json!({ "version": 1, "owners": owners }).to_string() });
        let config_map = serde_json::from_value(json!({ "metadata": { "annotations": annotations } })).unwrap();
        assert!(Ledger::read(&config_map).unwrap_err().message.contains("damaged"));
    }
}

#[test]
fn the_fix_for_another_arn_field_names_the_right_one() {
    for (field, fix) in [("userarn", "move the entry to mapUsers, or write `rolearn`"), ("arn", "write `rolearn`")] {
        let findings = roles(&format!("- {field}: ARN/a\n  username: a")).lint();
        assert_eq!(findings.iter().find(|finding| finding.code == "unknown-field").unwrap().fix, fix);
    }
}
