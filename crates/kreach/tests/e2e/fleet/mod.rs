//! A team's daily use: many clusters in one file, and the things beside them.

mod background;
mod contexts;
mod drafts;
mod file;
mod leftovers;
mod ssh_host;
mod thorough;

use kreach_lab::harness::Test;

pub(crate) fn tests() -> Vec<Test> {
    let suites = [
        background::tests,
        contexts::tests,
        drafts::tests,
        file::tests,
        leftovers::tests,
        ssh_host::tests,
        thorough::tests,
    ];
    suites.into_iter().flat_map(|suite| suite()).collect()
}
