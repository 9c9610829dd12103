//! References, read by the real binary from every kind of source.

mod helpers;
mod keys;
mod pulumi;
mod pulumi_logins;
mod stores;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Laptop, Program};
use serde_json::{Map, Value, json};

use crate::azure::configure;

pub(crate) fn tests() -> Vec<Test> {
    [helpers::tests(), keys::tests(), pulumi::tests(), pulumi_logins::tests(), stores::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// A run that prints the value of each reference on a line. Its cluster is never needed.
fn printing(laptop: &Laptop, references: &[Value]) -> Result<Program> {
    let env: Map<_, _> =
        references.iter().enumerate().map(|(at, value)| (format!("VALUE{at}"), value.clone())).collect();
    configure(laptop, &json!({ "lazy": true, "env": env }))?;
    Ok(laptop.program("kreach run -- printenv").args(env.keys()))
}

fn gives(laptop: &Laptop, references: &[Value], expected: &[&str]) -> Result<()> {
    let printed = printing(laptop, references)?.ok()?;
    ensure!(printed.lines().eq(expected.iter().copied()), "{references:?} gave {printed:?}");
    Ok(())
}

fn fails(laptop: &Laptop, reference: Value, messages: &[&str]) -> Result<()> {
    let outcome = printing(laptop, &[reference])?.run()?.exited(125)?;
    messages.iter().try_fold(outcome, |outcome, message| outcome.says(message)).map(drop)
}
