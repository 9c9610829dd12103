//! The `ssm` hop and the EKS token, beside the AWS CLI and its plugin on the same stand-in.

use std::net::{Ipv4Addr, TcpStream};

use anyhow::Result;
use kreach_lab::routes::{Route, SsmRoute};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Laptop, Process, configure, free_port, lock};
use serde_json::json;

use super::Report;
use super::routes::{ROUND_TRIP, fetch, interleaved, milliseconds, rate, small_request, source};

const DOWNLOAD: usize = 2_000_000;

pub(super) fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let (laptop, cluster, server) = (Laptop::new(lab)?, lab.cluster()?, source(lab, Ipv4Addr::LOCALHOST)?);
    let (route, port) = (SsmRoute::start(lab, &laptop, &cluster)?, server.address.port());
    let target = format!("db.lab.internal:{port}");
    configure(
        &laptop,
        route.entry(),
        &json!({ "destinations": [target], "via": [{ "ssm": { "instance": SsmRoute::BASTION } }] }),
    )?;
    laptop.install("session-manager-plugin")?;
    lock(&route.ssm.settings).allow_unsigned_upgrade = true;
    laptop.wire()?.set_round_trip(ROUND_TRIP);

    let timed = |line: &str| milliseconds(|| laptop.program(line).ok().map(drop));
    let tokens =
        interleaved(5, [&mut || timed("kreach token"), &mut || timed("aws eks get-token --cluster-name prod")])?;
    report.beside("EKS token, ms", "aws eks get-token", tokens);

    let start_kreach = || RunningProxy::start(&laptop, laptop.program("kreach proxy"));
    let start_plugin = || -> Result<(Process, u16)> {
        let local = free_port();
        let line = format!(
            "aws ssm start-session --target {} --document-name AWS-StartPortForwardingSessionToRemoteHost \
             --parameters host=db.lab.internal,portNumber={port},localPortNumber={local}",
            SsmRoute::BASTION
        );
        let mut process = laptop.program(&line).start()?;
        process.wait_for_output("Waiting for connections").map(|()| (process, local))
    };
    let through = |local: u16| {
        let socket = laptop.enter(|| Ok(TcpStream::connect(("127.0.0.1", local))?))?;
        socket.set_nodelay(true).map(|()| socket).map_err(anyhow::Error::from)
    };
    let plugin_first_byte = || start_plugin().and_then(|(_process, local)| fetch(&through(local)?, 1));
    // For kreach that is the API server's first byte, which it has seen by the time that it says it is listening.
    let starts =
        interleaved(3, [&mut || milliseconds(|| start_kreach().map(drop)), &mut || milliseconds(plugin_first_byte)])?;
    report.beside("start to first byte, ms", "the plugin", starts);

    let (proxy, (_plugin, local)) = (start_kreach()?, start_plugin()?);
    let (kreach, plugin) = (|| proxy.connect(&target), || through(local));
    let [alone, beside] = small_request(&kreach)?;
    report.figure("small request, ms", alone, None);
    report.figure("small request beside a download, ms", beside, None);
    report.figure("  times its idle time", beside / alone, Some(2.0));
    let rates = interleaved(3, [&mut || rate(&kreach, 4, DOWNLOAD), &mut || rate(&plugin, 4, DOWNLOAD)])?;
    report.beside("four downloads at once, MB/s", "the plugin", rates);
    let [alone, beside] = small_request(&plugin)?;
    report.figure("the plugin: small request, ms", alone, None);
    report.figure("the plugin: small request beside a download, ms", beside, None);
    Ok(())
}
