//! `kreach audit` of a whole organisation.

use anyhow::Result;
use kreach_lab::Laptop;
use kreach_lab::aws::{ACCOUNT, Cloud, Member, Organization, REGION};
use serde_json::json;

use super::Bench;
use super::measure::{ROUND_TRIP, finish, milliseconds};
use super::report::Bound::AtMost;
use super::report::Goal::Must;

const REGIONS: usize = 17;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let laptop = Laptop::new(bench.lab)?;
    let cloud = Cloud::start(bench.lab)?;
    cloud.log_in(&laptop, &cloud.admin);
    let regions: Vec<_> = (1..REGIONS).map(|number| format!("lab-north-{number}")).collect();
    let mut member = Member::in_regions(&regions.iter().map(String::as_str).collect::<Vec<_>>());
    for name in ["a", "b", "c", "d"] {
        member = member.with_cluster(REGION, name, &json!({ "endpointPrivateAccess": true }));
    }
    let accounts = bench.size(50);
    let ids = (1..accounts).map(|number| format!("{number:012}")).chain([ACCOUNT.to_owned()]);
    Organization::start(&cloud, ids.map(|id| (id, member.clone())));
    laptop.wire()?.set_round_trip(ROUND_TRIP);
    let took = bench.median(3, || milliseconds(|| finish(laptop.program("kreach audit --organization auditor"))))?;
    bench.report.figure(&format!("{accounts} accounts of {REGIONS} regions, s"), took / 1000.0, &[Must(AtMost(60.0))]);
    Ok(())
}
