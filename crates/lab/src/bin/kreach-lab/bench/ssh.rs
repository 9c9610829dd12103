//! The `ssh` hop beside `ssh -D`, with OpenSSH's default algorithms and with faster ones, and beside no tunnel.

use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::Result;
use kreach_lab::routes::token_source;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Laptop, Sshd, configure};
use serde_json::json;

use super::Bench;
use super::measure::{
    Connect, ROUND_TRIP, SOURCE_HOST, beside_a_download, cpu_seconds, fetch, finish, milliseconds, rate, source,
};
use super::peers::{PublicApi, SshProxy, TUNED};
use super::report::Bound::{AtLeast, AtMost};
use super::report::Goal::{self, Aim, Must};

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let lab = bench.lab;
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let sshd = Sshd::start(lab, lab.public_address())?;
    print!("{}", laptop.program("ssh -V").run()?.stderr);
    let private = source(lab, Ipv4Addr::LOCALHOST)?;
    let public = source(lab, lab.public_address())?;
    let port = private.address.port();
    let api = PublicApi::start(lab, &cluster)?;
    let wire = laptop.wire()?;
    let target = format!("{SOURCE_HOST}:{port}");
    token_source(&laptop, &cluster)?;
    configure(&laptop, json!({ "via": [sshd.hop()] }), &json!({ "destinations": [target] }))?;
    let ahead = json!({ "clusters": { "prod": { "via": [sshd.hop()], "open-ahead": true } } });
    let ahead = laptop.write("ahead.yaml", ahead.to_string())?;
    let with_ahead = |line: &str| laptop.program(line).env("KREACH_CONFIG", &ahead);
    let report = |name: &str, figures: &[f64], [plain, tuned, direct]: [&[Goal]; 3]| {
        bench.report.beside(name, figures, &[("ssh -D", plain), ("ssh -D, tuned", tuned), ("no tunnel", direct)]);
    };
    // The last figure is for `open-ahead`.
    let report_both = |name: &str, figures: &[f64], goals: [&[Goal]; 3]| {
        report(name, figures, goals);
        report("  the same with open-ahead", &[&figures[4..], &figures[1..4]].concat(), goals);
    };
    wire.set_round_trip(ROUND_TRIP);

    let uncached = || format!("kubectl get ns --cache-dir {}", lab.unique("cache"));
    let start_ssh = |options| SshProxy::start(&laptop, &sshd, options);
    let cold: [&dyn Fn() -> Result<f64>; 5] = [
        &|| milliseconds(|| finish(laptop.program(&format!("kreach run -- {}", uncached())))),
        &|| milliseconds(|| start_ssh("").and_then(|ssh| finish(ssh.program(&uncached())?).map(|()| ssh))),
        &|| milliseconds(|| start_ssh(TUNED).and_then(|ssh| finish(ssh.tuned_program(&uncached())).map(|()| ssh))),
        &|| milliseconds(|| finish(api.program(&laptop, &uncached()))),
        &|| milliseconds(|| finish(with_ahead(&format!("kreach run -- {}", uncached())))),
    ];
    let goals: [&[Goal]; 3] = [&[Must(AtMost(0.7)), Aim(AtMost(0.5))], &[], &[]];
    report_both("start to the end of a first kubectl get ns, ms", &bench.interleave(7, &cold)?, goals);

    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let plain = start_ssh("")?;
    let tuned = start_ssh(TUNED)?;
    let get = "kubectl get ns";
    let eager = RunningProxy::start(&laptop, with_ahead("kreach proxy"))?;
    let warm: [&dyn Fn() -> Result<_>; 5] = [
        &|| Ok(proxy.kubectl("get ns")),
        &|| plain.program(get),
        &|| Ok(tuned.tuned_program(get)),
        &|| Ok(api.program(&laptop, get)),
        &|| Ok(eager.kubectl("get ns")),
    ];
    let times = bench.compare(21, &warm, |kubectl| kubectl().and_then(|kubectl| milliseconds(|| finish(kubectl))))?;
    report_both("warm kubectl get ns, ms", &times, [&[Must(AtMost(1.0))], &[], &[Aim(AtMost(1.0))]]);

    drop(eager);

    let direct = || laptop.enter(|| Ok(TcpStream::connect(public.address)?));
    let ways: [Connect<'_>; 4] =
        [&|| proxy.connect(&target), &|| plain.connect(port), &|| tuned.connect(port), &direct];
    let rates = |bytes| bench.compare(5, &ways, |way| rate(way, 1, bench.size(bytes)));
    report("download, MB/s", &rates(100_000_000)?, [&[Must(AtLeast(1.0)), Aim(AtLeast(1.4))], &[], &[]]);

    wire.set_round_trip(Duration::ZERO);
    let cpu = || [&proxy.process, &plain.0.process, &tuned.0.process].into_iter().map(cpu_seconds);
    let before = cpu().collect::<Result<Vec<_>>>()?;
    // Five rounds of this make one GB.
    report("download with no delay, MB/s", &rates(200_000_000)?, [&[Must(AtLeast(1.3))], &[Aim(AtLeast(1.0))], &[]]);
    let used = cpu().zip(before).map(|(after, before)| Ok(after? - before)).collect::<Result<Vec<_>>>()?;
    report("download with no delay, CPU-seconds for each GB", &used, [&[Must(AtMost(0.7))], &[Aim(AtMost(1.0))], &[]]);

    wire.set_round_trip(ROUND_TRIP);
    wire.set_bits_per_second(Some(50_000_000));
    // New tunnels, so that none profits from what the downloads above made it set up.
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let plain = start_ssh("")?;
    let goals = [Must(AtMost(2.0)), Aim(AtMost(1.5))];
    small_requests(bench, "kreach", &|| proxy.connect(&target), &goals)?;
    small_requests(bench, "ssh -D", &|| plain.connect(port), &[])?;
    small_requests(bench, "no tunnel", &direct, &[])
}

/// Each kubectl makes a new connection, while a Terraform or k9s that started earlier keeps the one it has.
pub(super) fn small_requests(bench: &Bench<'_>, way: &str, connect: Connect<'_>, goals: &[Goal]) -> Result<()> {
    let older = connect()?;
    std::thread::sleep(Duration::from_secs(bench.size(3) as u64));
    let sample = || {
        let on_new = || milliseconds(|| fetch(&connect()?, 100));
        bench.interleave(15, &[&on_new, &|| milliseconds(|| fetch(&older, 100))])
    };
    let idle = sample()?;
    let beside = beside_a_download(connect, sample)?;
    for (index, connection) in ["a new", "an older"].into_iter().enumerate() {
        let name = format!("{way}: request beside a download, on {connection} connection, ms");
        bench.report.beside(&name, &[beside[index], idle[index]], &[("idle", goals)]);
    }
    Ok(())
}
