//! How long a new request is delayed when a NAT forgets the route's connections.

use anyhow::Result;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Scene, routes};

use super::Bench;
use super::measure::{ROUND_TRIP, milliseconds};
use super::report::Bound::AtMost;
use super::report::Goal::Must;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    for kind in routes::ALL.iter().filter(|kind| kind.carries_streams) {
        let scene = Scene::new(bench.lab, *kind)?;
        let proxy = RunningProxy::start(&scene.laptop, scene.laptop.program("kreach proxy"))?;
        let wire = scene.laptop.wire()?;
        wire.set_round_trip(ROUND_TRIP);
        let took = bench.median(3, || {
            wire.forget_flows();
            milliseconds(|| proxy.api(&scene.cluster)?.ping())
        })?;
        bench.report.figure(&format!("{}: request after a dropped flow, ms", kind.name), took, &[Must(AtMost(5000.0))]);
    }
    Ok(())
}
