//! `cargo lab fuzz`: builds the fuzz executable with coverage counters, and gives each target a turn.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::{cargo, run, workspace};

/// Mutation works best on small inputs. What only a large one can show is tested beside each parser.
const MAX_INPUT_BYTES: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Folders of crates/fuzz/corpus. Without any: all of them.
    targets: Vec<String>,
    /// How long each target runs.
    #[arg(long, default_value = "30")]
    seconds: NonZero<u32>,
}

impl Args {
    pub(crate) fn run(&self) -> Result<()> {
        let home = workspace().join("crates/fuzz");
        let mut known = Vec::new();
        for entry in fs_err::read_dir(home.join("corpus"))? {
            let entry = entry?;
            known.extend(entry.path().is_dir().then(|| entry.file_name().to_string_lossy().into_owned()));
        }
        known.sort();
        ensure!(self.targets.iter().all(|name| known.contains(name)), "the targets are: {}", known.join(", "));
        let names = if self.targets.is_empty() { &known } else { &self.targets };

        let mut build = cargo("build --workspace --locked --bin kreach-fuzz --features kreach-fuzz/libfuzzer");
        run(build.env("RUSTC_WORKSPACE_WRAPPER", home.join("instrument")))?;

        let (outcomes, finished) = mpsc::channel();
        let cores = thread::available_parallelism()?.get();
        let failures = thread::scope(|scope| {
            for share in names.chunks(names.len().div_ceil(cores)) {
                let outcomes = outcomes.clone();
                let home = &home;
                scope.spawn(move || share.iter().try_for_each(|name| outcomes.send((name, self.fuzz(home, name)))));
            }
            drop(outcomes);
            let shown = finished.iter().inspect(|(name, outcome)| match outcome {
                Ok(executions) => println!("{name:20}{executions:>10} executions"),
                Err(error) => println!("{name:20}{error:#}"),
            });
            shown.filter(|(_, outcome)| outcome.is_err()).count()
        });
        ensure!(failures == 0, "{failures} of {} targets failed", names.len());
        Ok(())
    }

    /// Inputs that reach new code are kept beside the log, so that the next run goes on from them.
    fn fuzz(&self, home: &Path, name: &str) -> Result<u64> {
        let folder = build_folder().join("fuzz").join(name);
        fs_err::create_dir_all(folder.join("corpus"))?;
        let log = folder.join("log");
        let status = Command::new(build_folder().join("debug/kreach-fuzz"))
            .env("KREACH_FUZZ_TARGET", name)
            .current_dir(&folder)
            .arg("corpus")
            .arg(home.join("corpus").join(name))
            .arg(format!("-dict={}", home.join("dictionary").display()))
            .args([format!("-max_total_time={}", self.seconds), format!("-max_len={MAX_INPUT_BYTES}")])
            .args(["-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1"])
            .stderr(fs_err::File::create(&log)?.into_file())
            .status()?;
        ensure!(status.success(), "failed; the cause is in {}, and the input beside it", log.display());
        let printed = String::from_utf8_lossy(&fs_err::read(&log)?).into_owned();
        let executions = printed.lines().find_map(|line| line.strip_prefix("stat::number_of_executed_units:"));
        Ok(executions.with_context(|| format!("{} has no statistics", log.display()))?.trim().parse()?)
    }
}

fn build_folder() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}
