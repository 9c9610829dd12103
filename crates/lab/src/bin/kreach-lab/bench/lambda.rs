//! What the Lambda route costs: invocations for everyday commands, and how long an abandoned watch runs on.

use std::any::Any;
use std::time::Instant;

use anyhow::{Context, Result};
use kreach_lab::routes::{LAMBDA, LambdaRoute};
use kreach_lab::{Lab, Scene, wait_for};

use super::Report;

const COMMANDS: [&str; 3] = ["kubectl get pods", "terraform apply -auto-approve", "terraform destroy -auto-approve"];

pub(super) fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let scene = Scene::new(lab, LAMBDA)?;
    let function = &(&*scene.route as &dyn Any).downcast_ref::<LambdaRoute>().context("not a Lambda route")?.function;
    scene.laptop.program("terraform init").ok()?;
    for command in COMMANDS {
        let before = function.usage();
        scene.run(command).ok()?;
        let after = function.usage();
        report.figure(&format!("{command}: invocations"), (after.invocations - before.invocations) as f64, None);
        report.figure(&format!("{command}: seconds billed"), (after.billed - before.billed).as_secs_f64(), None);
    }

    let mut watch = scene.kubectl("get configmaps --watch").start()?;
    watch.wait_until("the watch has begun", |_| (function.count("watch=true") > 0).then_some(()))?;
    scene.admin("create configmap seen").ok()?;
    watch.wait_for_output("seen")?;
    watch.signal(nix::sys::signal::SIGTERM)?;
    watch.wait()?;
    let abandoned = Instant::now();
    wait_for("the invocation to end", || Ok((function.usage().running == 0).then_some(())))?;
    report.figure("seconds that an abandoned watch runs on", abandoned.elapsed().as_secs_f64(), Some(60.0));
    report.figure("relay: peak MiB", function.usage().peak_memory_bytes as f64 / f64::from(1 << 20), Some(32.0));
    Ok(())
}
