//! `cargo lab`: the commands that set up a fresh machine and then do one job.

mod bench;
mod build;
mod checks;
mod demo;
mod dist;
mod fuzz;
mod platforms;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use build::Variant;
use clap::Parser;
use kreach_lab::{Tools, Toolset, generated};

/// Tests and demonstrates kreach against real servers. Installs what it needs first, without root.
#[derive(Parser)]
#[command(name = "cargo lab")]
enum Cli {
    /// Show kubectl, helm and Terraform reaching a private cluster, and offer a shell there.
    Demo(demo::Args),
    /// Run all tests.
    Test {
        /// Run only the tests whose names contain this.
        filter: Option<String>,
    },
    /// Run the formatters, linters and type checker.
    Lint,
    /// Rewrite the files that are made from the code: the references, the schema and the operator's manifests.
    Generate,
    /// Measure speed and memory against their targets.
    Bench(bench::Args),
    /// Feed mutated input to the parsers. Needs a C++ compiler.
    Fuzz(fuzz::Args),
    /// Build every release file, for every system, into target/dist.
    Dist(dist::Args),
    /// Build the release files, and try each as far as this machine can.
    Platforms(platforms::Args),
}

fn main() -> Result<ExitCode> {
    match Cli::parse() {
        Cli::Test { filter } => {
            install_during(Toolset::All, || run(&mut cargo("test --workspace --locked --no-run")))?;
            run(cargo("test --workspace --locked").args(filter))?;
        }
        Cli::Demo(args) => args.run()?,
        Cli::Bench(args) => args.run()?,
        Cli::Fuzz(args) => args.run()?,
        Cli::Dist(args) => drop(args.run()?),
        Cli::Platforms(args) => args.run()?,
        Cli::Lint => checks::lint()?,
        Cli::Generate => generated::update(&Variant::Debug.build()?, workspace())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The lab starts this program again where there is no network, so build first and name the result.
fn again_with_built_binary(variant: Variant, toolset: Toolset) -> Result<()> {
    let (_, binary) = install_during(toolset, || variant.build())?;
    run(Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).arg("--binary").arg(binary))
}

/// Installs the tools while `work` runs, so that the downloads overlap with a build.
fn install_during<T>(toolset: Toolset, work: impl FnOnce() -> Result<T>) -> Result<(Tools, T)> {
    std::thread::scope(|scope| {
        let installer = scope.spawn(|| Tools::install(toolset));
        let outcome = work()?;
        let tools = installer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((tools, outcome))
    })
}

fn target_folder() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn workspace() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).unwrap_or(manifest)
}

fn cargo(arguments: &str) -> Command {
    cargo_through(Path::new(env!("CARGO")), arguments)
}

/// `program` is cargo, or a wrapper that takes the same arguments.
fn cargo_through(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    // `cargo run` describes this package in variables that build scripts watch; leaving them set would rebuild those.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    command.current_dir(workspace()).env("AWS_EC2_METADATA_DISABLED", "true").env("CHECKPOINT_DISABLE", "1");
    let name = command.get_program().to_owned();
    let status = command.status().with_context(|| format!("cannot start {name:?}"))?;
    ensure!(status.success(), "{name:?} failed: {status}");
    Ok(())
}

/// What a program prints.
fn read(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().to_owned();
    let output = command.current_dir(workspace()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {name:?}"))?;
    ensure!(output.status.success(), "{name:?} failed: {}", output.status);
    Ok(output.stdout)
}
