//! Any series of applies, over aws-auth in any style.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The text of someone else's list, as the pieces that must survive, in order.
fn foreign_text() -> impl Strategy<Value = Vec<String>> {
    let block_item = prop::sample::select(vec![
        "- rolearn: ROLE/fN\n  username: system:node:{{EC2PrivateDNSName}}\n  groups:\n  - system:nodes\n",
        "# about fN, é\n- roleARN: \"ROLE/fN\"   # why\n  groups:\n    - no\n\n",
        "-\n  {rolearn: ROLE/fN, username: 'it''s', other: [1, 2]}\n",
        "- rolearn: ROLE/path/fN\n  username: >-\n    folded\n    - text\n# after\n",
        "- username: dropped\n",
    ]);
    let block = (prop::collection::vec(block_item, 0..5), prop::sample::select(vec!["", "  "]), any::<[bool; 3]>())
        .prop_map(|(items, indent, [crlf, header, footer])| {
            let indented = |item: &&str| item.lines().map(|line| format!("{indent}{line}\n")).collect::<String>();
            let footer = (footer && !items.is_empty()).then(|| "---\n- ignored\n".to_owned());
            let pieces = header.then(|| "---\n".to_owned()).into_iter().chain(items.iter().map(indented)).chain(footer);
            pieces.map(|piece| if crlf { piece.replace('\n', "\r\n") } else { piece }).collect::<Vec<_>>()
        });
    let flow =
        (1..4usize, prop::sample::select(vec![",", " , # a, b\n  "]), prop::sample::select(vec!["]", ",\n] # end\n"]))
            .prop_map(|(count, comma, end)| {
                let items = vec![r#"{"rolearn":"ROLE/fN","groups":["é"]}"#; count].join(comma);
                vec![format!("[{items}"), end.to_owned()]
            });
    prop_oneof![3 => block, 1 => flow].prop_map(|pieces| {
        pieces.iter().enumerate().map(|(index, piece)| piece.replace("fN", &format!("f{index}"))).collect()
    })
}

fn mappings() -> impl Strategy<Value = Vec<Mapping>> {
    let name = || {
        prop_oneof![
            r"\PC{1,12}",
            r"[-a-c:#{}\[\],&*!|>'%@`?/\\ \u{2028}]{1,5}",
            "(no|y|1e3|~|null|0x1f|\\{\\{SessionName\\}\\})"
        ]
        .prop_filter("a plan refuses what lint does", |name| flaws::odd_name(name).is_none())
    };
    prop::collection::btree_map("m[0-4]", (name(), prop::collection::vec(name(), 0..3)), 0..5).prop_map(|wanted| {
        let mapping = |(role, (username, groups)): (&String, &(String, Vec<String>))| {
            mapping(role, username, &groups.iter().map(String::as_str).collect::<Vec<_>>())
        };
        wanted.iter().map(mapping).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_apply_gives_what_was_asked_keeps_all_else_and_is_not_repeated(pieces in foreign_text(), rounds in prop::collection::vec(mappings(), 1..4)) {
        let mut now = cluster(&pieces.concat());
        let others = now.aws_auth.logins();
        for mappings in rounds.iter().chain([&Vec::new()]) {
            let request = request(mappings);
            prop_assert!(planned(&now, &request).refusals.is_empty(), "{:?}", planned(&now, &request).refusals);
            now = applied(&now, &request);

            let mut expected = others.clone();
            expected.extend(mappings.iter().map(|mapping| (mapping.spec.principal().unwrap().key(), mapping.spec.access().unwrap())));
            let found = now.aws_auth.logins();
            prop_assert!(found.keys().eq(expected.keys()) && found.values().zip(expected.values()).all(|(a, b)| a.is_same(b)));
            prop_assert!(planned(&now, &request).writes_nothing());

            let text = roles_text(&now);
            let rest = pieces.iter().try_fold(text.as_str(), |rest, piece| Some(rest.split_once(piece.as_str())?.1));
            prop_assert!(rest.is_some(), "{text}");
        }
        if !others.is_empty() {
            prop_assert_eq!(roles_text(&now), pieces.concat());
        }
    }
}
