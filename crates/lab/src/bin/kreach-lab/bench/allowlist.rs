//! How soon the operator follows replaced NAT addresses, for many clusters behind one Outscale login.

use std::time::Instant;

use anyhow::Result;
use kreach_lab::operator::{Operator, Replica, list};
use kreach_lab::outscale::Outscale;
use kreach_lab::wait_for;
use serde_json::json;

use super::Bench;
use super::report::Bound::AtMost;
use super::report::Goal::Must;

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let lab = bench.lab;
    let cluster = bench.lab.cluster()?;
    let operator = Operator::install(lab, &cluster, &[])?;
    for count in [1, 10].into_iter().take(bench.size(2)) {
        let outscale = Outscale::start(lab)?;
        let give_each_gateway = |address: &str| {
            for n in 0..count {
                outscale.resources().put_nat(&format!("nat-{n}"), &format!("vpc-{n}"), "available", &[address]);
            }
        };
        let until_each_admits = |range: &str| {
            let admits = |n| outscale.resources().admitted(&format!("sg-{n}"), 6443).iter().any(|held| held == range);
            wait_for(range, || Ok((0..count).all(admits).then_some(())))
        };
        let allowlists = (0..count).map(|n| {
            outscale.resources().put_net(&format!("vpc-{n}"), "10.0.0.0/16");
            outscale.resources().put_group(&format!("sg-{n}"), &format!("vpc-{n}"));
            json!({
                "apiVersion": "kreach.dev/v1alpha1",
                "kind": "APIAllowlist",
                "metadata": { "name": format!("edge-{n}") },
                "spec": { "target": { "outscale": { "securityGroup": format!("sg-{n}") } }, "from": [{ "ownNAT": {} }] },
            })
        });
        cluster.kubectl("create --filename -").input(list(allowlists)).ok()?;
        give_each_gateway("52.0.0.10");
        let program = operator.program(lab)?.args(["--standalone", "--caller", "81.2.69.142"]);
        let _replica =
            Replica::start(program.env("SSL_CERT_FILE", lab.authority_file()).with(|it| it.envs(outscale.env())))?;
        cluster.kubectl("wait --for condition=Ready --timeout 200s apiallowlist --all").ok()?;

        // A pass has just ended, so this is the longest wait.
        let started = Instant::now();
        give_each_gateway("52.0.0.20");
        until_each_admits("52.0.0.20/32")?;
        let name = format!("{count} allowlists: seconds to admit the new address");
        bench.report.figure(&name, started.elapsed().as_secs_f64(), &[Must(AtMost(60.0))]);
        cluster.kubectl("delete apiallowlist --all").ok()?;
    }
    Ok(())
}
