//! `kreach check --thorough`. The report goes to stdout, and whatever holds a name to stderr.

use std::env::consts::{ARCH, OS};
use std::process::ExitCode;
use std::time::Duration;

use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_reach::Cluster;
use kreach_reach::thorough::{self, Probe, SHORTEST_WATCH, Verdict};
use serde::Serialize;

#[derive(Serialize)]
struct Report {
    kreach: String,
    source: String,
    route: Vec<String>,
    probes: Vec<Probe>,
}

pub(super) async fn run(cluster: &Cluster, watch_for: Duration, json: bool) -> Result {
    cluster.prove().await.failure.map_or(Ok(()), Err)?;
    let kind = |label: String| label.split(' ').next().unwrap_or_default().to_owned();
    let report = Report {
        kreach: format!("{} on {OS} {ARCH}", env!("CARGO_PKG_VERSION")),
        source: kind(cluster.spec().source_label()),
        route: cluster.spec().via.iter().map(|hop| kind(hop.value.hop().label())).collect(),
        probes: thorough::probe(cluster, watch_for).await,
    };
    if json { output::json(&report) } else { show(&report) }?;
    let missed: Vec<_> = report.probes.iter().filter(|probe| probe.verdict != Verdict::Passed).collect();
    for probe in &missed {
        probe.failure.iter().for_each(|failure| output::warning(format!("{}: {}", probe.name, failure.one_line())));
    }
    match missed.len() {
        0 => Ok(ExitCode::SUCCESS),
        count => Err(Error::failed(format!("{count} of {} probes did not pass", report.probes.len()))
            .with_hint("the report above can be shared; these warnings may hold names")),
    }
}

fn show(Report { kreach, source, route, probes }: &Report) -> std::io::Result<()> {
    let route = if route.is_empty() { "direct".to_owned() } else { route.join(", ") };
    output::data(format_args!("kreach {kreach}; source: {source}; route: {route}"))?;
    probes.iter().try_for_each(|Probe { name, verdict, milliseconds, detail, .. }| {
        let verdict = match verdict {
            Verdict::Passed => "ok",
            Verdict::Failed => "FAILED",
            Verdict::Unknown => "UNKNOWN",
        };
        output::data(format_args!("{verdict:7} {milliseconds:>7} ms  {name}: {detail}"))
    })
}

pub(super) fn watch_time(text: &str) -> std::result::Result<Duration, &'static str> {
    let time = text.parse::<jiff::SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    let allowed = SHORTEST_WATCH..=Duration::from_hours(1);
    time.filter(|time| allowed.contains(time)).ok_or("give a time from 10s to 1h, such as 5m")
}
