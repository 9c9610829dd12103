//! End-to-end tests: the real binary and real clients, in the lab. They share one executable, and so one cluster.

mod azure;
mod clients;
mod identity;
mod stand_ins;

use std::path::Path;
use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let suites = [azure::tests(), clients::tests(), identity::tests(), stand_ins::tests()];
    kreach_lab::harness::run(Path::new(env!("CARGO_BIN_EXE_kreach")), suites.into_iter().flatten().collect())
}
