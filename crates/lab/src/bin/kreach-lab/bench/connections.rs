//! What idle, many and stalled connections cost over the `ssh` hop.

use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::Result;
use kreach_lab::routes::token_source;
use kreach_lab::through::{RunningProxy, established};
use kreach_lab::{Laptop, Sshd, configure};
use nix::sys::resource::{Resource, getrlimit};
use serde_json::json;

use super::Bench;
use super::measure::{ROUND_TRIP, SOURCE_HOST, ask, cpu_seconds, fetch, finish, milliseconds, peak_mebibytes, receive};
use super::peers::SshProxy;
use super::report::Bound::AtMost;
use super::report::Goal::{Aim, Must};

/// Opened at once. More would overflow the queue of ssh's listening port.
const BATCH: usize = 100;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let lab = bench.lab;
    let report = &bench.report;
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    let (_server, port) = source_with_its_own_files(bench)?;
    let target = format!("{SOURCE_HOST}:{port}");
    token_source(&laptop, &cluster)?;
    configure(&laptop, json!({ "via": [sshd.hop()] }), &json!({ "destinations": [target] }))?;
    laptop.wire()?.set_round_trip(ROUND_TRIP);

    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let ssh = SshProxy::start(&laptop, &sshd, "")?;
    let weigh = |name: &str, limit| {
        let ours = peak_mebibytes(&proxy.process)?;
        let theirs = peak_mebibytes(&ssh.0.process)?;
        report.figure(name, ours, &[Must(AtMost(limit))]);
        report.peers(name, &[ours, theirs], &[("ssh -D", &[Aim(AtMost(1.0))])]);
        anyhow::Ok(())
    };
    weigh("memory when idle, MiB", 20.0)?;
    let idle_memory = peak_mebibytes(&proxy.process)?;
    let idle_cpu = cpu_seconds(&proxy.process)?;
    let cost = || anyhow::Ok([peak_mebibytes(&proxy.process)? - idle_memory, cpu_seconds(&proxy.process)? - idle_cpu]);
    let thousand = bench.size(1000);
    let mut open = hold(thousand, || proxy.ask(&target), established)?;
    let small = cost()?;
    drop(hold(thousand, || ssh.ask(port), SshProxy::established)?);
    weigh("memory with 1,000 connections, MiB", 64.0)?;

    open.extend(hold(9 * thousand, || proxy.ask(&target), established)?);
    let large = cost()?;
    for (index, name) in ["MiB added", "CPU-seconds"].into_iter().enumerate() {
        let peer = ("by 1,000", &[Must(AtMost(10.0))][..]);
        report.beside(&format!("{name} by 10,000 connections"), &[large[index], small[index]], &[peer]);
    }
    drop((open, proxy));

    laptop.wire()?.set_round_trip(Duration::ZERO);
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let stalled = proxy.connect(&target)?;
    let other = proxy.connect(&target)?;
    ask(&stalled, bench.size(500_000_000))?;
    std::thread::sleep(Duration::from_secs(bench.size(8) as u64));
    report.figure("request beside a stalled 500 MB download, ms", milliseconds(|| fetch(&other, 100))?, &[]);
    report.figure("peak memory by then, MiB", peak_mebibytes(&proxy.process)?, &[Must(AtMost(64.0))]);
    drop((stalled, other, proxy));

    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let idle = slowest_kubectl(bench, &proxy)?;
    let stalled = proxy.connect(&target)?;
    ask(&stalled, usize::MAX)?;
    let times = [slowest_kubectl(bench, &proxy)?, idle];
    report.beside(
        "slowest kubectl get ns beside a stalled endless download, ms",
        &times,
        &[("idle", &[Must(AtMost(2.0))])],
    );
    Ok(())
}

fn slowest_kubectl(bench: &Bench<'_>, proxy: &RunningProxy<'_>) -> Result<f64> {
    finish(proxy.kubectl("get ns"))?;
    (0..bench.size(40)).try_fold(0.0, |slowest, _| Ok(milliseconds(|| finish(proxy.kubectl("get ns")))?.max(slowest)))
}

/// Opens connections, and has each carry one small request.
fn hold(
    count: usize,
    begin: impl Fn() -> Result<TcpStream>,
    establish: impl Fn(TcpStream) -> Result<TcpStream>,
) -> Result<Vec<TcpStream>> {
    let mut open = Vec::new();
    while open.len() < count {
        let begun = (0..BATCH.min(count - open.len())).map(|_| begin()).collect::<Result<Vec<_>>>()?;
        let batch = begun.into_iter().map(&establish).collect::<Result<Vec<_>>>()?;
        batch.iter().try_for_each(|socket| ask(socket, 1000))?;
        batch.iter().try_for_each(|socket| receive(socket, 1000))?;
        open.extend(batch);
    }
    Ok(open)
}

/// The lab cannot hold both ends of 10,000 connections under a limit of 20,000 open files.
fn source_with_its_own_files(bench: &Bench<'_>) -> Result<(kreach_lab::Process, u16)> {
    let (soft, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    anyhow::ensure!(soft as usize > bench.size(12_000), "this needs 12,000 open files, and the limit is {soft}");
    let port = kreach_lab::free_port();
    let mut server = bench.lab.program("python")?.args(["-c", include_str!("source.py"), &port.to_string()]).start()?;
    server.wait_until("the source listens", |_| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok())?;
    Ok((server, port))
}
