//! Benchmarks, one module each. They print what they measured beside its goal, and fail only if they cannot run or,
//! with `--check`, if they miss one that is a must.

mod allowlist;
mod audit;
mod commands;
mod connections;
mod iap;
mod identity;
mod lambda;
mod local;
mod measure;
mod peers;
mod recovery;
mod report;
mod ssh;
mod ssm;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kreach_lab::{Lab, Toolset};
use report::Report;

use crate::build::Variant;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Without any, all of them.
    benchmarks: Vec<Benchmark>,
    /// Only check that they still run: a debug build, one round and small sizes. The figures mean nothing.
    #[arg(long)]
    quick: bool,
    /// Fail if a goal that is a must is missed.
    #[arg(long, conflicts_with = "quick")]
    check: bool,
    /// Measure this kreach, in place of a fresh build.
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The `ssh` hop, beside `ssh -D` and no tunnel.
    Ssh,
    /// `tls: local`, beside a public endpoint and `ssh -D`.
    Local,
    /// Memory and CPU with up to 10,000 connections, and with a stalled one.
    Connections,
    /// The `ssm` hop and the EKS token, beside the AWS CLI and its plugin.
    Ssm,
    /// The `iap` hop and then `ssh`, beside gcloud's tunnel and `ssh -D`.
    Iap,
    /// What the Lambda route adds to a request, and the invocations that it costs.
    Lambda,
    /// `helm install` and a 50-resource `terraform apply` on each route, beside no tunnel.
    Commands,
    /// The delay after a dropped flow, on each route.
    Recovery,
    /// The operator and `identity apply`, with 200 and 2,000 mappings.
    Identity,
    /// How soon the operator follows a replaced NAT address.
    Allowlist,
    /// `kreach audit` of 50 accounts with 17 regions each.
    Audit,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let Some(binary) = self.binary else {
            return crate::again_with_built_binary(
                if self.quick { Variant::Debug } else { Variant::Release },
                Toolset::All,
            );
        };
        let lab = Lab::start(&fs_err::canonicalize(binary)?, Toolset::All)?;
        let bench = Bench { lab: &lab, report: Report::new(!self.quick), quick: self.quick };
        let chosen = if self.benchmarks.is_empty() { Benchmark::value_variants() } else { &self.benchmarks };
        for benchmark in chosen {
            println!("\n{benchmark:?}");
            let run = match benchmark {
                Benchmark::Ssh => ssh::run,
                Benchmark::Local => local::run,
                Benchmark::Connections => connections::run,
                Benchmark::Ssm => ssm::run,
                Benchmark::Iap => iap::run,
                Benchmark::Audit => audit::run,
                Benchmark::Lambda => lambda::run,
                Benchmark::Commands => commands::run,
                Benchmark::Recovery => recovery::run,
                Benchmark::Identity => identity::run,
                Benchmark::Allowlist => allowlist::run,
            };
            run(&bench).with_context(|| format!("the benchmark {benchmark:?} could not run"))?;
        }
        if !self.quick {
            bench.report.sum_up();
        }
        ensure!(!self.check || bench.report.has_met_every_must(), "a goal that is a must was missed");
        Ok(())
    }
}

struct Bench<'a> {
    lab: &'a Lab,
    report: Report,
    quick: bool,
}

impl Bench<'_> {
    fn size(&self, full: usize) -> usize {
        if self.quick { full.div_ceil(20) } else { full }
    }

    /// Runs each in turn, round after round, so that a busy moment hits all alike. Returns each one's median.
    fn interleave(&self, rounds: usize, runs: &[&dyn Fn() -> Result<f64>]) -> Result<Vec<f64>> {
        let mut samples = vec![Vec::new(); runs.len()];
        for _ in 0..self.size(rounds) {
            for (run, samples) in runs.iter().zip(&mut samples) {
                samples.push(run()?);
            }
        }
        Ok(samples.into_iter().map(median).collect())
    }

    /// The same, for one kind of work done in several ways.
    fn compare<W>(&self, rounds: usize, ways: &[W], work: impl Fn(&W) -> Result<f64>) -> Result<Vec<f64>> {
        let runs: Vec<_> = ways.iter().map(|way| || work(way)).collect();
        self.interleave(rounds, &runs.iter().map(|run| run as _).collect::<Vec<_>>())
    }

    fn median(&self, rounds: usize, run: impl Fn() -> Result<f64>) -> Result<f64> {
        Ok(self.interleave(rounds, &[&run])?[0])
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
