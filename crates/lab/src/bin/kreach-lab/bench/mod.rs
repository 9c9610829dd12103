//! Benchmarks, one module each. A benchmark prints what it measured, and fails if that misses a target.

mod allowlist;
mod identity;
mod lambda;
mod recovery;
mod routes;
mod ssh;
mod ssm;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kreach_lab::Lab;

#[derive(clap::Args)]
pub(crate) struct Args {
    benchmark: Benchmark,
    /// Measure this kreach, in place of a fresh release build.
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    /// How soon the operator follows a replaced NAT address.
    Allowlist,
    /// The operator and `identity apply`, with 200 and 2,000 mappings.
    Identity,
    /// Delay after a dropped flow on each route, and memory with many and stalled clients.
    Recovery,
    /// The `ssh` hop, beside `ssh -D` and no tunnel.
    Ssh,
    /// The `ssm` hop and the EKS token, beside the AWS CLI and its plugin.
    Ssm,
    /// What everyday commands and an abandoned watch cost over the Lambda route.
    Lambda,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let Some(binary) = self.binary else { return crate::again_with_built_binary("release") };
        let lab = Lab::start(&fs_err::canonicalize(binary)?)?;
        let mut report = Report::default();
        match self.benchmark {
            Benchmark::Allowlist => allowlist::run(&lab, &mut report)?,
            Benchmark::Identity => identity::run(&lab, &mut report)?,
            Benchmark::Recovery => recovery::run(&lab, &mut report)?,
            Benchmark::Ssh => ssh::run(&lab, &mut report)?,
            Benchmark::Ssm => ssm::run(&lab, &mut report)?,
            Benchmark::Lambda => lambda::run(&lab, &mut report)?,
        }
        ensure!(report.missed.is_empty(), "missed: {}", report.missed.join("; "));
        Ok(())
    }
}

#[derive(Default)]
struct Report {
    missed: Vec<String>,
}

impl Report {
    fn beside(&self, name: &str, peer: &str, [ours, theirs]: [f64; 2]) {
        println!("{name:<56} {ours:>9.2}   {peer}: {theirs:.2}, ratio {:.3}", ours / theirs);
    }

    fn figure(&mut self, name: &str, value: f64, at_most: Option<f64>) {
        println!("{name:<56} {value:>9.2}{}", at_most.map(|limit| format!("   at most {limit}")).unwrap_or_default());
        self.missed.extend(at_most.filter(|limit| value > *limit).map(|_| name.to_owned()));
    }
}

/// The CPU-seconds that a running process has used, and its peak memory in MiB.
fn usage(process: &kreach_lab::Process) -> Result<(f64, f64)> {
    /// The unit of times in /proc, on every architecture.
    const TICKS_PER_SECOND: f64 = 100.0;
    let read = |file| fs_err::read_to_string(format!("/proc/{}/{file}", process.pid()));
    let (stat, status) = (read("stat")?, read("status")?);
    let after_name = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: f64 = after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok((ticks / TICKS_PER_SECOND, peak.context("no VmHWM in /proc")? / 1024.0))
}
