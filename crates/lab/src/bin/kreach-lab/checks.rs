//! The usual linter for every language in the repository.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use kreach_lab::Toolset;

use crate::{cargo, install_during, run, workspace};

pub(crate) fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    let clippy = || {
        run(&mut cargo("clippy --workspace --all-targets --locked -- --deny warnings"))?;
        run(&mut cargo("clippy --bin kreach --no-default-features --locked -- --deny warnings"))
    };
    let (tools, ()) = install_during(Toolset::All, clippy)?;
    let path = |name: &str| tools.program(name).with_context(|| format!("the lab has no {name}"));
    let tool = |name: &str| path(name).map(Command::new);
    run(tool("ruff")?.args(["check", "--no-cache"]))?;
    run(tool("ruff")?.args(["format", "--no-cache", "--check"]))?;
    run(tool("mypy")?.args(["--strict", "--ignore-missing-imports", "--cache-dir=target/mypy", "crates/lab"]))?;
    run(tool("shellcheck")?.args([".ci/run", "crates/fuzz/instrument", "crates/lab/tools/with-qemu"]))?;
    run(tool("shellcheck")?
        .args(["crates/kreach/src/commands/provider/launcher.sh", "crates/provision/src/plan/stop-when-idle.sh"]))?;
    run(tool("shellcheck")?
        .args(["start.bash", "start.sh"].map(|file| format!("crates/kreach/src/session/shell/{file}"))))?;
    run(tool("actionlint")?.arg("-shellcheck").arg(path("shellcheck")?).args(workflows()?))?;
    run(tool("mdbook")?.arg("build"))?;
    // Not advisories: those need a database from the internet, and change while the code does not.
    run(tool("cargo-deny")?.args(["--locked", "check", "bans", "licenses", "sources"]))?;
    run(tool("terraform")?.args(["fmt", "-check", "-diff", "-recursive"]))
}

/// actionlint finds them by itself only in a git checkout.
fn workflows() -> Result<Vec<PathBuf>> {
    fs_err::read_dir(workspace().join(".github/workflows"))?.map(|file| Ok(file?.path())).collect()
}
