//! README.md and docs/: every example goes through the program that it is written for, and every name is real.
//! Command lines go through the parser in src/manual_tests.rs.

mod examples;
mod guides;
mod links;
mod names;
mod pipelines;
mod terraform;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    [examples::tests(), guides::tests(), links::tests(), names::tests(), pipelines::tests(), terraform::tests()]
        .into_iter()
        .flatten()
        .collect()
}
