//! The route is lost under a wrapper: Terraform saves and unlocks, and the wrapper's next step never runs.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, tests};
use kreach_os::process;
use kreach_supervisor::child::terraform;

use super::root::Root;

pub(super) fn tests() -> Vec<Test> {
    tests![
        a_stop_is_safe_under_a_pipe_or_a_script,
        a_stop_is_safe_under_timeout_or_python,
        a_providers_fork_does_not_make_it_terraform
    ]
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

/// A provider that starts a credential plugin is, for a moment, the parent of a process with its own name.
fn a_providers_fork_does_not_make_it_terraform(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    let tunnel = lab.new_folder("tunnel")?;
    laptop.write("provider", "(echo forked; read -r line); true")?;
    let parent = laptop.shell("bash -c 'exec -a terraform-provider-helm bash provider'; true");
    let mut parent = parent.env("KUBE_CONFIG_PATH", tunnel.join("kubeconfig")).start()?;
    parent.wait_for_output("forked")?;
    let found: Vec<_> = terraform::running(&tunnel)?.into_iter().map(process::number).collect();
    ensure!(found == [parent.pid().as_raw().unsigned_abs()], "{found:?} were taken for Terraform");
    Ok(())
}
