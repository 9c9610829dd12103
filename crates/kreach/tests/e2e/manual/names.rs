//! What the manual names must exist: kreach's messages and IAM actions.

use std::path::Path;

use anyhow::{Context, Result};
use kreach_lab::harness::Test;
use kreach_lab::manual::{Page, check_all, pages, repository};
use kreach_lab::{Lab, tests};
use serde_json::Value;

pub(super) fn tests() -> Vec<Test> {
    tests![every_message_in_troubleshooting_is_one_of_kreachs, every_iam_action_is_one_of_aws]
}

/// A message is code in a table's first column, with `…` for each part that varies.
fn every_message_in_troubleshooting_is_one_of_kreachs(_: &Lab) -> Result<()> {
    let mut lines = Vec::new();
    for entry in fs_err::read_dir(repository().join("crates"))? {
        let path = entry?.path();
        if !["lab", "fuzz"].iter().any(|unshipped| path.ends_with(unshipped)) {
            add_lines_with_text(&path.join("src"), &mut lines)?;
        }
    }
    let page = Page::read(&repository().join("docs/reference/troubleshooting.md"))?;
    check_all(page.row_labels.iter().map(|message| {
        let holds_it =
            |line: &str| message.text.split('…').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some();
        let found = lines.iter().find(|line| holds_it(line));
        (&message.place, found.map(drop).with_context(|| format!("kreach never says {:?}", message.text)))
    }))
}

/// Leaves out tests and comments, which can quote a message that has gone.
fn add_lines_with_text(path: &Path, lines: &mut Vec<String>) -> Result<()> {
    if path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with("tests")) {
        return Ok(());
    } else if path.is_dir() {
        return fs_err::read_dir(path)?.try_for_each(|entry| add_lines_with_text(&entry?.path(), lines));
    } else if path.extension().is_some_and(|ending| ending == "rs") {
        let source = fs_err::read_to_string(path)?;
        let shipped = source.split("\nmod tests {").next().unwrap_or_default();
        let joined: String = shipped.split("\\\n").map(str::trim_start).collect();
        let code = joined.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(code.filter_map(|line| Some(line.split_once('"')?.1.to_owned())));
    }
    Ok(())
}

fn every_iam_action_is_one_of_aws(lab: &Lab) -> Result<()> {
    let pages = pages()?;
    let mut actions = Vec::new();
    for page in &pages {
        actions.extend(page.spans.iter().filter(|span| is_action(&span.text)).map(|it| (&it.place, it.text.clone())));
        for example in page.examples.iter().filter(|example| example.language == "json") {
            let policy: Value = serde_json::from_str(&example.text)?;
            for action in policy["Statement"].as_array().into_iter().flatten().map(|statement| &statement["Action"]) {
                let listed = action.as_array().map_or(std::slice::from_ref(action), Vec::as_slice);
                actions.extend(listed.iter().map(|it| (&example.place, it.as_str().unwrap_or_default().to_owned())));
            }
        }
    }
    let python = lab.program("python")?.args(["-c", include_str!("known_actions.py")]);
    let known = python.args(actions.iter().map(|(_, action)| action)).ok()?;
    check_all(actions.iter().map(|(place, action)| {
        (*place, known.lines().find(|line| line == action).map(drop).with_context(|| format!("AWS has no {action}")))
    }))
}

/// As `eks:DescribeCluster`, and unlike `system:masters` or `kreach:CLUSTER`.
fn is_action(code: &str) -> bool {
    code.split_once(':').is_some_and(|(service, action)| {
        format!("{service}{action}").chars().all(|c| c.is_ascii_alphanumeric())
            && service.starts_with(char::is_lowercase)
            && action.starts_with(char::is_uppercase)
            && action.contains(char::is_lowercase)
    })
}
