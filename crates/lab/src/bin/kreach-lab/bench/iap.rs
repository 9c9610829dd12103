//! The `iap` hop and then `ssh`, beside `gcloud compute start-iap-tunnel` and `ssh -D` on the same stand-in.

use std::net::Ipv4Addr;

use anyhow::Result;
use kreach_lab::google::{INSTANCE, ZONE};
use kreach_lab::routes::{IapRoute, Route};
use kreach_lab::through::RunningProxy;
use kreach_lab::{API_HOST, Laptop, configure};
use serde_json::json;

use super::Bench;
use super::measure::{ROUND_TRIP, SOURCE_HOST, milliseconds, rate, source};
use super::peers::{Listener, SshProxy, TUNED, first_byte, proxy_to_first_byte};
use super::report::Bound::{AtLeast, AtMost};
use super::report::Goal::Must;

const PEER: &str = "gcloud and ssh -D";

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let lab = bench.lab;
    let laptop = Laptop::new(lab)?;
    let cluster = lab.cluster()?;
    let server = source(lab, Ipv4Addr::LOCALHOST)?;
    let port = server.address.port();
    let target = format!("{SOURCE_HOST}:{port}");
    let route = IapRoute::start(lab, &laptop, &cluster)?;
    route.google.log_in_with_gcloud(&laptop)?;
    configure(&laptop, route.entry(), &json!({ "destinations": [target] }))?;

    // The peer's key is on the instance already, and it asks GKE nothing. kreach does both at each start.
    let start_peer = || {
        let tunnel = |local| {
            format!("gcloud compute start-iap-tunnel {INSTANCE} 22 --zone {ZONE} --local-host-port 127.0.0.1:{local}")
        };
        let (gcloud, _) = Listener::start(&laptop, tunnel)?;
        let ssh = SshProxy::start_at(&laptop, &route.sshd, (Ipv4Addr::LOCALHOST, gcloud.port).into(), TUNED)?;
        anyhow::Ok((ssh, gcloud))
    };
    let through_peer = || {
        let (ssh, gcloud) = start_peer()?;
        first_byte(SshProxy::established(ssh.ask_for(API_HOST, cluster.port)?)?, &cluster).map(|()| (ssh, gcloud))
    };
    let through_kreach = || proxy_to_first_byte(&laptop, &cluster);
    laptop.wire()?.set_round_trip(ROUND_TRIP);
    let starts = bench.interleave(5, &[&|| milliseconds(through_kreach), &|| milliseconds(through_peer)])?;
    bench.report.beside("start to the API server's first byte, ms", &starts, &[(PEER, &[Must(AtMost(0.5))])]);
    let with_gcloud = || {
        laptop.unset_env("GOOGLE_APPLICATION_CREDENTIALS");
        let took = milliseconds(through_kreach);
        route.google.log_in(&laptop).and(took)
    };
    bench.report.beside(
        "the same, with gcloud's own login",
        &[bench.median(5, with_gcloud)?, starts[1]],
        &[(PEER, &[Must(AtMost(0.5))])],
    );

    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let (ssh, _gcloud) = start_peer()?;
    let bytes = bench.size(60_000_000);
    let rates = bench
        .interleave(3, &[&|| rate(&|| proxy.connect(&target), 1, bytes), &|| rate(&|| ssh.connect(port), 1, bytes)])?;
    bench.report.beside("one download, MB/s", &rates, &[(PEER, &[Must(AtLeast(1.0))])]);
    Ok(())
}
