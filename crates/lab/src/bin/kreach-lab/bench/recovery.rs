//! How long a new request is delayed by each fault, and what stalled and many clients cost in memory.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use kreach_lab::routes::{self, SSH};
use kreach_lab::through::{RunningProxy, established};
use kreach_lab::{Lab, Scene};
use serde_json::json;

use super::Report;
use super::routes::{ROUND_TRIP, fetch, interleaved, milliseconds, source};

pub(super) fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    for kind in routes::ALL.iter().filter(|kind| kind.carries_streams) {
        let scene = Scene::new(lab, *kind)?;
        let (proxy, wire) =
            (RunningProxy::start(&scene.laptop, scene.laptop.program("kreach proxy"))?, scene.laptop.wire()?);
        wire.set_round_trip(ROUND_TRIP);
        let request = || milliseconds(|| proxy.api(&scene.cluster)?.ping());
        let [dropped] = interleaved(
            3,
            [&mut || {
                wire.forget_flows();
                request()
            }],
        )?;
        report.figure(&format!("{}: request after a dropped flow, ms", kind.name), dropped, Some(5000.0));
    }

    let (scene, server) = (Scene::new(lab, SSH)?, source(lab, Ipv4Addr::LOCALHOST)?);
    let target = format!("db.lab.internal:{}", server.address.port());
    scene.configure(&json!({ "destinations": [target] }))?;
    let proxy = RunningProxy::start(&scene.laptop, scene.laptop.program("kreach proxy"))?;
    let mebibytes = |field| proxy.memory(field).map(|kibibytes| kibibytes as f64 / 1024.0);
    report.figure("ssh: memory when idle, MiB", mebibytes("VmRSS")?, Some(20.0));

    let asked = (0..1000).map(|_| proxy.ask(&target)).collect::<Result<Vec<_>>>()?;
    let open = asked.into_iter().map(established).collect::<Result<Vec<_>>>()?;
    open.iter().try_for_each(|socket| fetch(socket, 1000))?;
    report.figure("ssh: memory with 1,000 connections, MiB", mebibytes("VmRSS")?, Some(64.0));

    std::io::Write::write_all(&mut &open[0], &500_000_000u64.to_be_bytes())?;
    std::thread::sleep(Duration::from_secs(8));
    report.figure("ssh: request beside a stalled 500 MB download, ms", milliseconds(|| fetch(&open[1], 100))?, None);
    report.figure("ssh: peak memory by then, MiB", mebibytes("VmHWM")?, Some(64.0));
    Ok(())
}
