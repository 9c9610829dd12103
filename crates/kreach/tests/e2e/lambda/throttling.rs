//! An account with few concurrent executions, as new ones have.

use anyhow::{Result, ensure};
use kreach_lab::aws::lambda::Fault;
use kreach_lab::harness::Test;
use kreach_lab::routes::LAMBDA;
use kreach_lab::{Lab, tests, wait_for};
use serde_json::json;

use super::Setting;

pub(super) fn tests() -> Vec<Test> {
    tests![
        releases_install_one_after_another_under_a_quota_of_ten,
        throttling_is_waited_out_at_the_start_and_past_the_route_timeout,
        requests_get_a_turn_between_watches_that_fill_the_quota,
        terraform_is_stopped_at_the_route_timeout_while_it_is_throttled,
    ]
}

/// Helm watches each kind of object that it waits for.
const MORE_KINDS: &str = "\
{apiVersion: v1, kind: Secret, metadata: {name: '{{ .Release.Name }}'}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: '{{ .Release.Name }}'}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: '{{ .Release.Name }}'}}
";

fn throttle(setting: &Setting, text: &str, times: usize) {
    (0..times).for_each(|_| setting.function.fail_next(text, Fault::Refuse(429, "TooManyRequestsException")));
}

fn releases_install_one_after_another_under_a_quota_of_ten(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.function.configure(|settings| settings.concurrency = 10);
    setting.laptop.write("chart/templates/more.yaml", MORE_KINDS)?;
    setting.run("sh -ec").arg("for name in a b c d; do helm install --wait $name ./chart; done").ok()?;
    for name in ["e", "f"] {
        setting.run(&format!("helm install --wait {name} ./chart")).ok()?;
    }
    ensure!(setting.function.count("watch=true") > 10, "the watches would have fitted in the quota");
    ensure!(setting.admin("get secrets -o name -l status=deployed").ok()?.lines().count() == 6);
    Ok(())
}

fn throttling_is_waited_out_at_the_start_and_past_the_route_timeout(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.configure(&json!({ "route-timeout": "3s" }))?;
    throttle(&setting, "/version", 5);
    throttle(&setting, "/configmaps", 12);
    setting.kubectl("create configmap made").run()?.exited(0)?.says("to have room")?.says("still waiting")?;
    ensure!(setting.function.faults_waiting() == 0);
    Ok(())
}

fn requests_get_a_turn_between_watches_that_fill_the_quota(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    let watch = format!("kubectl get --raw '{}?watch=true'", setting.config_maps());
    let create = format!("kubectl -n {} create configmap made", setting.namespace);
    let script = format!("{watch} & {watch} & until [ -e full ]; do sleep 0.1; done; {create}; wait");
    let mut run = setting.run("sh -c").arg(script).start()?;
    wait_for("both watches", || Ok((setting.function.count("watch=true") >= 2).then_some(())))?;
    setting.function.configure(|settings| settings.concurrency = 2);
    setting.laptop.write("full", "")?;
    run.wait_until("both watches see it", |outcome| (outcome.stdout.matches("ADDED").count() == 2).then_some(()))?;
    ensure!(setting.function.usage().refused > 0, "nothing was throttled");
    Ok(())
}

fn terraform_is_stopped_at_the_route_timeout_while_it_is_throttled(lab: &Lab) -> Result<()> {
    let setting = Setting::new(lab, LAMBDA)?;
    setting.laptop.program("terraform init").ok()?;
    setting.run("terraform apply -auto-approve").ok()?;
    setting.configure(&json!({ "route-timeout": "5s" }))?;
    throttle(&setting, "/secrets?", 1000);
    setting.run("terraform destroy -auto-approve").run()?.exited(125)?.says("concurrency limit")?.says("waited 5s")?;
    setting.laptop.program("terraform state list").run()?.says("helm_release.hello")?;
    ensure!(setting.has_release()?);
    Ok(())
}
