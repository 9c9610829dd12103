//! The binaries for Linux, which can be run here, and those for macOS, which can only be read.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kreach_lab::Tools;
use object::macho::{self, MachHeader64};
use object::read::macho::MachHeader;
use object::{Architecture, LittleEndian, Object};

use super::files::Files;
use crate::dist::platform::{LINUX, MACOS, MACOS_VERSION};
use crate::{cargo, run, workspace};

pub(super) fn musl_runs_the_demo(files: &Files, _: &Tools) -> Result<()> {
    ["ssh", "ssm"].into_iter().try_for_each(|route| demo(&files.kreach(LINUX[0]), route))
}

pub(super) fn wheel_runs_the_demo(files: &Files, tools: &Tools) -> Result<()> {
    let outside = tempfile::tempdir()?;
    run(Command::new(tools.prefix().join("bin/python")).args(["-m", "venv"]).arg(outside.path()))?;
    let pip = |arguments: &[&str]| {
        let mut pip = Command::new(outside.path().join("bin/pip"));
        pip.args(arguments).args(["--quiet", "--disable-pip-version-check", "--no-index", "--find-links"]);
        run(pip.arg(&files.folder).arg("kreach"))
    };
    let downloads = format!("--dest={}", outside.path().display());
    for tag in files.platforms().iter().flat_map(|platform| platform.wheel_tag.split('.')) {
        pip(&["download", "--only-binary=:all:", "--platform", tag, &downloads])?;
    }
    pip(&["install"])?;
    // No relay lies beside it, so this route works only with the one that it carries.
    demo(&outside.path().join("bin/kreach"), if files.are_quick { "ssh" } else { "lambda" })
}

pub(super) fn arm64_passes_the_client_suite(files: &Files, _: &Tools) -> Result<()> {
    let mut test = cargo("test --workspace --locked --test e2e clients::");
    test.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", workspace().join("crates/lab/tools/with-qemu"));
    run(test.env("KREACH_LAB_BINARY", files.kreach(LINUX[1])))
}

pub(super) fn macos_is_linked_to_the_system(files: &Files, _: &Tools) -> Result<()> {
    for (platform, architecture) in MACOS.into_iter().zip([Architecture::X86_64, Architecture::Aarch64]) {
        let binary = fs_err::read(files.kreach(platform))?;
        let file = object::File::parse(&*binary)?;
        ensure!(file.architecture() == architecture);
        let mut libraries: Vec<_> =
            file.imports()?.iter().map(|import| import.library().escape_ascii().to_string()).collect();
        libraries.sort();
        libraries.dedup();
        println!("{} uses {}", platform.target, libraries.join(", "));
        let is_the_systems = |path: &String| path.starts_with("/usr/lib/") || path.starts_with("/System/Library/");
        ensure!(!libraries.is_empty() && libraries.iter().all(is_the_systems));

        let mut commands =
            MachHeader64::<LittleEndian>::parse(&*binary, 0)?.load_commands(LittleEndian, &*binary, 0)?;
        let mut oldest = None;
        let mut is_signed = false;
        while let Some(command) = commands.next()? {
            is_signed |= command.cmd() == macho::LC_CODE_SIGNATURE;
            oldest = oldest.or(command.build_version()?.map(|version| version.minos.get(LittleEndian) >> 16));
        }
        let oldest = oldest.context("it names no version of macOS")?;
        ensure!(oldest <= MACOS_VERSION, "it needs macOS {oldest}");
        ensure!(is_signed || architecture == Architecture::X86_64, "Apple silicon runs only signed programs");
    }
    Ok(())
}

fn demo(kreach: &Path, route: &str) -> Result<()> {
    run(Command::new(std::env::current_exe()?).args(["demo", route, "--binary"]).arg(kreach).stdin(Stdio::null()))
}
