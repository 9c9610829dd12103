//! The `ssm` hop and the EKS token, beside the AWS CLI and its plugin on the same stand-in.

use std::net::Ipv4Addr;

use anyhow::Result;
use kreach_lab::routes::{Route, SsmRoute, token_source};
use kreach_lab::through::RunningProxy;
use kreach_lab::{API_HOST, Laptop, configure, lock};
use serde_json::json;

use super::Bench;
use super::measure::{Connect, ROUND_TRIP, SOURCE_HOST, finish, milliseconds, rate, source};
use super::peers::{Listener, first_byte, proxy_to_first_byte};
use super::report::Bound::{AtLeast, AtMost};
use super::report::Goal::{Aim, Must};
use super::ssh::small_requests;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let lab = bench.lab;
    let report = &bench.report;
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let server = source(lab, Ipv4Addr::LOCALHOST)?;
    let route = SsmRoute::start(lab, &laptop, &cluster)?;
    let port = server.address.port();
    laptop.install("session-manager-plugin")?;
    lock(&route.ssm.settings).allow_unsigned_upgrade = true;
    laptop.wire()?.set_round_trip(ROUND_TRIP);

    configure(&laptop, route.entry(), &json!({}))?;
    let lines = ["kreach token", "aws eks get-token --cluster-name prod"];
    let tokens = bench.compare(9, &lines, |line| milliseconds(|| finish(laptop.program(line))))?;
    report.beside("EKS token, ms", &tokens, &[("aws eks get-token", &[Must(AtMost(0.05)), Aim(AtMost(0.02))])]);

    // The plugin is told the instance and the API server's name, so kreach is too.
    let target = format!("{SOURCE_HOST}:{port}");
    token_source(&laptop, &cluster)?;
    let via = json!({ "via": [{ "ssm": { "instance": SsmRoute::BASTION } }] });
    configure(&laptop, via, &json!({ "destinations": [target] }))?;
    let start_plugin = |host: &str, port: u16| {
        Listener::start(&laptop, |local| {
            format!(
                "aws ssm start-session --target {} --document-name AWS-StartPortForwardingSessionToRemoteHost \
                 --parameters host={host},portNumber={port},localPortNumber={local}",
                SsmRoute::BASTION
            )
        })
    };
    let through_kreach = || proxy_to_first_byte(&laptop, &cluster);
    let through_plugin =
        || start_plugin(API_HOST, cluster.port).and_then(|(it, socket)| first_byte(socket, &cluster).map(|()| it));
    let starts = bench.interleave(7, &[&|| milliseconds(through_kreach), &|| milliseconds(through_plugin)])?;
    report.beside("start to the API server's first byte, ms", &starts, &[("the plugin", &[Must(AtMost(0.5))])]);

    let start_kreach = || RunningProxy::start(&laptop, laptop.program("kreach proxy"));
    let proxy = start_kreach()?;
    let (plugin, _) = start_plugin(SOURCE_HOST, port)?;
    let ways: [Connect<'_>; 2] = [&|| proxy.connect(&target), &|| plugin.socket()];
    let four_downloads = |connect: Connect<'_>| rate(connect, 4, bench.size(3_000_000));
    let goals = [("the plugin", &[Must(AtLeast(2.5)), Aim(AtLeast(4.0))][..])];
    let on_new_tunnel = || start_kreach().and_then(|proxy| four_downloads(&|| proxy.connect(&target)));
    let rates = bench.interleave(3, &[&|| four_downloads(ways[0]), &|| four_downloads(ways[1]), &on_new_tunnel])?;
    report.beside("four downloads at once, MB/s", &rates, &goals);
    report.beside("the same as a tunnel's first work, MB/s", &[rates[2], rates[1]], &goals);

    let proxy = start_kreach()?;
    small_requests(bench, "kreach", &|| proxy.connect(&target), &[Must(AtMost(2.0))])?;
    small_requests(bench, "the plugin", ways[1], &[])
}
