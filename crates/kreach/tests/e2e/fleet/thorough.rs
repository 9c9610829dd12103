//! `kreach check --thorough`.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::routes::{ALL, Kind, LAMBDA_UNSTREAMED, SSH};
use kreach_lab::{API_HOST, Lab, Scene, over, tests};
use serde_json::{Value, json};

const CHECK: &str = "kreach check --thorough --watch-for 10s";

pub(super) fn tests() -> Vec<Test> {
    let each_route = ALL.iter().flat_map(|kind| over!(*kind; every_probe_passes_and_the_report_names_nothing));
    each_route.chain(tests![what_fails_or_may_not_be_asked_does_not_pass]).collect()
}

fn every_probe_passes_and_the_report_names_nothing(lab: &Lab, kind: Kind) -> Result<()> {
    let scene = Scene::new(lab, kind)?;
    let report = scene.laptop.program(CHECK).ok()?;
    for probe in ["streaming", "small writes", "resuming hop 1", "parallel sessions", "large reply", "long watch"] {
        ensure!(report.lines().any(|line| line.starts_with("ok") && line.contains(probe)), "{report}");
    }
    ensure!(report.contains("outlived a dropped socket") == ["ssm", "iap"].iter().any(|it| kind.name.starts_with(it)));
    for name in ["prod", API_HOST, "ops", "analytics", &lab.public_address().to_string()] {
        ensure!(!report.contains(name), "{report}");
    }
    ensure!(scene.route.left_open() == 0);
    Ok(())
}

fn what_fails_or_may_not_be_asked_does_not_pass(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, LAMBDA_UNSTREAMED)?;
    scene.laptop.program(CHECK).run()?.exited(1)?.says("streaming: Lambda does not stream")?;

    let scene = Scene::new(lab, SSH)?;
    let nobody = json!({ "token": scene.cluster.admin_token, "as": "nobody" });
    scene.laptop.write(scene.laptop.home().join(".kube/config"), scene.cluster.kubeconfig(&nobody))?;
    let report: Value = serde_json::from_str(&scene.laptop.program(CHECK).arg("--json").run()?.exited(1)?.stdout)?;
    let verdicts: Vec<_> = report["probes"].as_array().into_iter().flatten().map(|probe| &probe["verdict"]).collect();
    ensure!(verdicts == ["passed", "passed", "passed", "passed", "unknown", "unknown", "unknown"], "{report}");
    Ok(())
}
