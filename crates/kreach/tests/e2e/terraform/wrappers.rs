//! The route is lost under a wrapper: Terraform saves and unlocks, and the wrapper's next step never runs.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};

use super::root::Root;

pub(super) fn tests() -> Vec<Test> {
    tests![a_stop_is_safe_under_a_pipe_or_a_script, a_stop_is_safe_under_timeout_or_python]
}

const APPLY: &str = "terraform apply -auto-approve";

fn lose_route_under(lab: &Lab, wrappers: &[(&str, &str)]) -> Result<Root> {
    let root = Root::installed(lab)?;
    root.set_route_timeout("3s")?;
    for (index, (program, script)) in wrappers.iter().enumerate() {
        let revision = index + 1;
        let mut apply = root.start_until_gate(root.run(program).arg(script.replace("APPLY", APPLY)), revision)?;
        root.route.take_down()?;
        root.open_gate()?;
        let outcome = apply.wait()?.exited(125)?.never_says("Two interrupts")?;
        ensure!(root.backend.state().contains(&format!("in flight {revision}")), "a new resource was lost: {outcome}");
        root.is_unharmed(outcome)?;
        root.route.bring_back(lab)?;
    }
    Ok(root)
}

fn a_stop_is_safe_under_a_pipe_or_a_script(lab: &Lab) -> Result<()> {
    let traps = "trap : INT TERM HUP; trap 'touch cleaned-up' EXIT; APPLY || touch next-step; touch next-step";
    let root = lose_route_under(lab, &[("sh -c", "APPLY 2>&1 | tee log; touch next-step"), ("bash -c", traps)])?;
    ensure!(root.laptop.read("log")?.contains("Plugin did not respond"), "tee did not get Terraform's last words");
    ensure!(root.laptop.project().join("cleaned-up").exists(), "the script's EXIT trap did not run");
    Ok(())
}

fn a_stop_is_safe_under_timeout_or_python(lab: &Lab) -> Result<()> {
    let python = "import subprocess; subprocess.run('APPLY'.split(), capture_output=True); open('next-step', 'w')";
    lose_route_under(lab, &[("sh -c", "timeout 600 APPLY; touch next-step"), ("python3 -c", python)]).map(drop)
}
