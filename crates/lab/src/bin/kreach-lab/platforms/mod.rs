//! `cargo lab platforms`: tries each release file as its user would, as far as a Linux machine can.

mod binaries;
mod files;
mod operator;
mod powershell;
mod registry;
mod wine;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use files::Files;
use kreach_lab::{Lab, Tools, Toolset};

use crate::dist::cross::Cross;
use crate::dist::platform::{LINUX, MACOS, WINDOWS};
use crate::{dist, run};

struct Check {
    name: &'static str,
    /// It needs no release build, and nothing that the lab cannot install.
    is_quick: bool,
    body: Body,
}

enum Body {
    Here(fn(&Files, &Tools) -> Result<()>),
    InLab(fn(&Files, &Lab) -> Result<()>),
}

const CHECKS: [Check; 11] = [
    Check {
        name: "lint",
        is_quick: true,
        body: Body::Here(|_, tools| Cross::new(tools)?.lint_os_crate(&[MACOS[1], WINDOWS])),
    },
    Check { name: "checksums", is_quick: true, body: Body::Here(|files, _| files.verify()) },
    Check { name: "wheel", is_quick: true, body: Body::Here(binaries::wheel_runs_the_demo) },
    Check { name: "chart", is_quick: true, body: Body::InLab(operator::helm_installs_the_chart) },
    Check { name: "provider", is_quick: true, body: Body::InLab(registry::terraform_installs_the_provider) },
    Check { name: "powershell", is_quick: true, body: Body::InLab(powershell::profile_cannot_change_the_cluster) },
    Check { name: "musl", is_quick: false, body: Body::Here(binaries::musl_runs_the_demo) },
    Check { name: "macos", is_quick: false, body: Body::Here(binaries::macos_is_linked_to_the_system) },
    Check { name: "image", is_quick: false, body: Body::InLab(operator::image_runs_the_operator) },
    Check { name: "windows", is_quick: false, body: Body::InLab(wine::windows_build_works) },
    Check { name: "arm64", is_quick: false, body: Body::Here(binaries::arm64_passes_the_client_suite) },
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these.
    #[arg(value_parser = PossibleValuesParser::new(CHECKS.map(|check| check.name)))]
    checks: Vec<String>,
    /// Pack a debug build for this machine alone, and run only the checks that it is enough for.
    #[arg(long)]
    quick: bool,
    /// Try the files in this folder, in place of a fresh build.
    #[arg(long, value_name = "DIR")]
    dist: Option<PathBuf>,
    /// This process is for one check. A lab takes over the process that starts it.
    #[arg(long, hide = true, requires = "dist")]
    only: Option<String>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let folder = match self.dist {
            Some(folder) => fs_err::canonicalize(folder)?,
            None if self.quick => dist::Args::default().run_with_debug_build()?,
            None => dist::Args::default().run()?,
        };
        let files = Files::at(folder, self.quick);
        if let Some(name) = self.only {
            return match CHECKS.into_iter().find(|check| check.name == name).context("no such check")?.body {
                Body::Here(body) => body(&files, &Tools::install(Toolset::Cross)?),
                Body::InLab(body) => body(&files, &Lab::start(&files.kreach(LINUX[0]), Toolset::Cross)?),
            };
        }
        files.unpack()?;
        let is_named = |check: &Check| self.checks.is_empty() || self.checks.iter().any(|name| name == check.name);
        let mut failed = Vec::new();
        for check in CHECKS.into_iter().filter(|check| is_named(check) && (check.is_quick || !self.quick)) {
            let mut again = Command::new(std::env::current_exe()?);
            again.args(["platforms", "--only", check.name, "--dist"]).arg(&files.folder);
            let has_passed = run(again.args(self.quick.then_some("--quick"))).is_ok();
            println!("platforms: {} {}", check.name, if has_passed { "passed" } else { "FAILED" });
            failed.extend((!has_passed).then_some(check.name));
        }
        ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
        Ok(())
    }
}
