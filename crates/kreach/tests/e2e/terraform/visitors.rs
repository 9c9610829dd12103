//! A Terraform that kreach did not start, through an on-demand context or `kreach proxy`.

use std::io::Write;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Process, tests};
use nix::sys::signal::{Signal, kill};

use super::PROMPT;
use super::root::Root;
use crate::on_demand::User;

pub(super) fn tests() -> Vec<Test> {
    tests![an_on_demand_context_loses_no_release, the_proxy_loses_no_release]
}

const DESTROY: &str = "terraform destroy -auto-approve";

/// Into a pipe, as in CI, where kreach can add its reason.
fn destroy_at_prompt(root: &Root) -> Result<Process> {
    let mut destroy = root.laptop.program("bash -c").arg("set -o pipefail; terraform destroy 2>&1 | cat").start()?;
    destroy.wait_for_output(PROMPT)?;
    Ok(destroy)
}

fn approve_and_fail(root: &Root, mut destroy: Process, reason: &str) -> Result<()> {
    // It may have been stopped already.
    let _ = writeln!(destroy.stdin()?, "yes");
    root.is_unharmed(destroy.wait()?.failed()?.says(reason)?)
}

fn an_on_demand_context_loses_no_release(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    let user = User(&root.laptop);
    root.set_route_timeout("3s")?;
    user.merge("")?;
    root.set_helm_block("config_path = \"~/.kube/config\"\nconfig_context = \"prod\"")?;

    // A tunnel that was started before an upgrade is replaced.
    user.get().ok()?;
    let earlier_release = user.tunnel()?;
    let forget = "sed -i 's/protects-terraform/unknown/' ~/.local/state/kreach/on-demand/*/tunnel.json";
    root.laptop.shell(forget).ok()?;
    user.get().ok()?;
    ensure!(user.tunnel()? == earlier_release);
    let destroy = destroy_at_prompt(&root)?;
    ensure!(user.tunnel()? != earlier_release);

    root.route.take_down()?;
    approve_and_fail(&root, destroy, "stopping Terraform")?;
    user.get().run()?.failed()?.says("hop 1")?;

    // With no tunnel running, it is the credential plugin that fails.
    root.laptop.program("kreach stop").ok()?;
    let destroy = root.laptop.program("bash -c").arg(format!("set -o pipefail; {DESTROY} 2>&1 | cat")).run()?;
    root.is_unharmed(destroy.exited(1)?.says("kreach stopped a provider")?.says("hop 1")?)?;

    root.route.bring_back(lab)?;
    let mut destroy = destroy_at_prompt(&root)?;
    kill(user.tunnel()?, Signal::SIGKILL)?;
    root.is_unharmed(destroy.wait()?.failed()?)?;

    root.laptop.program(DESTROY).ok()?;
    ensure!(!root.has_release()?);
    Ok(())
}

fn the_proxy_loses_no_release(lab: &Lab) -> Result<()> {
    let root = Root::installed(lab)?;
    root.set_route_timeout("3s")?;
    root.set_helm_block("config_path = \"prod.kubeconfig\"")?;
    let start =
        || RunningProxy::start(&root.laptop, root.laptop.program("kreach proxy --write-kubeconfig prod.kubeconfig"));

    let mut proxy = start()?;
    let destroy = destroy_at_prompt(&root)?;
    root.route.take_down()?;
    approve_and_fail(&root, destroy, "stopping Terraform")?;
    root.route.bring_back(lab)?;
    proxy.kubectl("get namespace default").ok()?;

    let destroy = destroy_at_prompt(&root)?;
    proxy.process.signal(Signal::SIGINT)?;
    proxy.process.wait_for_output("keeping the route up")?;
    proxy.process.signal(Signal::SIGINT)?;
    proxy.process.wait()?.exited(0)?;
    approve_and_fail(&root, destroy, "kreach is closing the route")?;
    root.is_unharmed(root.laptop.program(DESTROY).run()?.exited(1)?)?;

    let proxy = start()?;
    let destroy = destroy_at_prompt(&root)?;
    proxy.process.signal(Signal::SIGKILL)?;
    approve_and_fail(&root, destroy, "")
}
