//! Many mappings at once, through the operator and through `identity apply`, each size on a new cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kreach_lab::operator::{Operator, Replica, list, role_mapping};
use kreach_lab::{Cluster, wait_for};
use serde_json::json;

use super::Bench;
use super::measure::{cpu_seconds, finish, peak_mebibytes};
use super::report::Bound::AtMost;
use super::report::Goal::Must;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let small = measure(bench, bench.size(200))?;
    let large = measure(bench, bench.size(2000))?;
    bench.report.figure("operator: time for 2,000 over time for 200", large[0] / small[0], &[Must(AtMost(12.0))]);
    bench.report.figure("apply: time for 2,000 over time for 200", large[1] / small[1], &[Must(AtMost(12.0))]);
    Ok(())
}

/// Gives the seconds that the operator took, and those that `apply` took.
fn measure(bench: &Bench<'_>, count: usize) -> Result<[f64; 2]> {
    let lab = bench.lab;
    let cluster = Cluster::start(lab)?;
    let mappings =
        list((0..count).map(|n| role_mapping(&format!("team-{n}"), &format!("user-{n}"), &["readers", "deployers"])));
    let figure = |name: &str, value, at_most: Option<f64>| {
        let goal = at_most.map(|limit| Must(AtMost(limit)));
        bench.report.figure(&format!("{count} mappings, {name}"), value, goal.as_slice());
    };
    let target = |limit| (count == 200).then_some(limit);

    let folder = lab.new_folder("bench")?;
    fs_err::write(folder.join("kubeconfig"), cluster.direct_kubeconfig(&json!({ "token": cluster.admin_token })))?;
    fs_err::write(folder.join("kreach.yaml"), "clusters: { lab: { kubeconfig: { path: kubeconfig } } }")?;
    fs_err::write(folder.join("mappings.json"), &mappings)?;
    let apply =
        lab.program(lab.kreach())?.args(["identity", "apply", "--yes", "--file", "mappings.json"]).current_dir(folder);
    let writes_before = config_map_writes(&cluster)?;
    let started = Instant::now();
    finish(apply)?;
    let by_apply = started.elapsed().as_secs_f64();
    figure("apply: seconds", by_apply, None);
    figure("apply: ConfigMap writes", config_map_writes(&cluster)? - writes_before, None);
    cluster.kubectl("delete configmap aws-auth --namespace kube-system").ok()?;

    let mut replica = Replica::start(Operator::install(lab, &cluster, &[])?.program(lab)?)?;
    let writes_before = config_map_writes(&cluster)?;
    let started = Instant::now();
    cluster.kubectl("create --filename -").input(mappings).ok()?;
    // The event follows the status, which follows the write.
    replica.process.wait_until("every mapping is in effect", |so_far| {
        (so_far.stderr.matches("Synced").count() >= count).then_some(())
    })?;
    let by_operator = started.elapsed().as_secs_f64();
    let cpu = cpu_seconds(&replica.process)?;
    let memory = peak_mebibytes(&replica.process)?;
    figure("operator: seconds until all are Ready", by_operator, None);
    figure("operator: ConfigMap writes", config_map_writes(&cluster)? - writes_before, target(20.0));
    figure("operator: CPU-seconds", cpu, target(1.0));
    figure("operator: peak MiB", memory, target(30.0));
    figure("operator: seconds to repair drift", repair(&cluster, &replica)?.as_secs_f64(), Some(2.0));
    Ok([by_operator, by_apply])
}

/// Includes the time that kubectl takes to cause the drift.
fn repair(cluster: &Cluster, replica: &Replica) -> Result<Duration> {
    let writes = || replica.metric("kreach_identity_writes_total");
    let before = writes()?;
    let started = Instant::now();
    cluster
        .kubectl("patch configmap aws-auth --namespace kube-system --patch")
        .arg(r#"{"data":{"mapRoles":"[]"}}"#)
        .ok()?;
    wait_for("the repair", || Ok((writes()? > before).then(|| started.elapsed())))
}

/// As the API server counts them.
fn config_map_writes(cluster: &Cluster) -> Result<f64> {
    let metrics = cluster.kubectl("get --raw /metrics").ok()?;
    let is_write = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(r#"resource="configmaps""#)
            && ["POST", "PUT", "PATCH", "APPLY"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    metrics
        .lines()
        .filter(is_write)
        .map(|line| line.rsplit(' ').next().unwrap_or_default().parse::<f64>().context("a bad metric"))
        .sum()
}
