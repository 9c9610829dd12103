//! The usual linter for every language in the repository.

use std::process::Command;

use anyhow::{Context, Result};
use kreach_lab::Tools;

use crate::{cargo, run};

pub(crate) fn lint(tools: &Tools) -> Result<()> {
    let tool = |name: &str| tools.program(name).map(Command::new).with_context(|| format!("the lab has no {name}"));
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets --locked -- --deny warnings"))?;
    run(tool("ruff")?.args(["check", "--no-cache"]))?;
    run(tool("ruff")?.args(["format", "--no-cache", "--check"]))?;
    run(tool("mypy")?.args(["--strict", "--ignore-missing-imports", "--cache-dir=target/mypy", "crates/lab", ".ci"]))?;
    run(tool("shellcheck")?.arg(".ci/run"))?;
    run(tool("terraform")?.args(["fmt", "-check", "-diff", "-recursive"]))
}
