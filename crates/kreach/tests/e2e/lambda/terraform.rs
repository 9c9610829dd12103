//! Terraform over this route: creating it in the same apply, losing it, and the module that deploys it.

use anyhow::{Result, ensure};
use kreach_lab::aws::eks::{CreatedInMoto, Eks, everyone_is_admin};
use kreach_lab::aws::lambda::{Fault, Lambda, relay_zip};
use kreach_lab::aws::{Cloud, Moto};
use kreach_lab::harness::Test;
use kreach_lab::routes::{Kind, LAMBDA};
use kreach_lab::{Lab, Laptop, lock, over, tests};
use serde_json::{Value, json};

use super::{BOTH_WAYS, Setting};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/terraform");

pub(super) fn tests() -> Vec<Test> {
    let once = tests![the_example_root_applies_and_is_destroyed, no_failure_to_invoke_makes_terraform_forget_a_release];
    let twice = BOTH_WAYS.into_iter().flat_map(|kind| over!(kind; one_apply_creates_the_cluster_and_fills_it));
    once.into_iter().chain(twice).collect()
}

fn one_apply_creates_the_cluster_and_fills_it(lab: &Lab, kind: Kind) -> Result<()> {
    let setting = Setting::new(lab, kind)?;
    lock(&setting.eks.clusters).clear();
    setting.lambda.delete("relay");
    let creation = json!({ "local-exec": { "command": "echo creating; until [ -e created ]; do sleep 0.1; done" } });
    let cluster = json!({ "resource": { "terraform_data": { "cluster": { "provisioner": [creation] } } } });
    setting.laptop.write("cluster.tf.json", cluster.to_string())?;
    let root = setting.laptop.read("main.tf")?;
    let ordered = |root: String, last_line: &str| {
        root.replace(last_line, &format!("{last_line}\ndepends_on = [terraform_data.cluster]"))
    };
    setting.laptop.write("main.tf", ["/chart\"", "\"terraform\" }"].into_iter().fold(root, ordered))?;
    setting.laptop.program("terraform init").ok()?;

    setting.run("terraform plan").run()?.exited(125)?.says("--lazy")?;
    let mut apply = setting.laptop.program("kreach run --lazy -- terraform apply -auto-approve").start()?;
    apply.wait_for_output("(local-exec): creating")?;
    setting.eks.add_cluster("prod", &setting.cluster);
    setting.lambda.deploy_relay(lab, "relay", &setting.cluster)?;
    setting.laptop.write("created", "")?;
    apply.wait()?.exited(0)?.says("3 added")?;
    ensure!(setting.has_release()?);
    Ok(())
}

fn no_failure_to_invoke_makes_terraform_forget_a_release(lab: &Lab) -> Result<()> {
    // kreach lists Helm's secrets too, but not by name.
    const HELMS_QUERY: &str = "/secrets?labelSelector=name%3Dhello";
    let setting = Setting::new(lab, LAMBDA)?;
    setting.laptop.program("terraform init").ok()?;
    // Helm's own reads fail in every way that passes, and it never learns of it.
    for fault in [Fault::Refuse(500, "ServiceException"), Fault::LoseReply, Fault::Truncate(60), Fault::Crash(60)] {
        setting.function.fail_next("/secrets?", fault);
    }
    setting.run("terraform apply -auto-approve").ok()?;
    ensure!(setting.function.faults_waiting() == 0);

    let destroy_is_stopped = |reason: &str| {
        setting.run("terraform destroy -auto-approve").run()?.exited(125)?.says(reason)?;
        setting.laptop.program("terraform state list").run()?.says("helm_release.hello")?;
        ensure!(setting.has_release()?);
        Ok(())
    };
    // Each of these strikes on a connection that is already open, when Helm looks for its release.
    setting.function.fail_next(HELMS_QUERY, Fault::Refuse(403, "AccessDeniedException"));
    destroy_is_stopped("allow lambda:InvokeFunction")?;
    setting.configure(&json!({ "route-timeout": "5s" }))?;
    (0..100).for_each(|_| setting.function.fail_next(HELMS_QUERY, Fault::Refuse(404, "ResourceNotFoundException")));
    destroy_is_stopped("waited 5s")?;

    setting.configure(&json!({}))?;
    let cluster = &setting.cluster;
    for login in [json!(cluster.admin_token), Value::Null] {
        let block = json!({ "host": cluster.url(), "cluster_ca_certificate": cluster.authority.pem(), "token": login });
        setting
            .laptop
            .write("wired.tf.json", json!({ "provider": { "helm": { "kubernetes": block } } }).to_string())?;
        destroy_is_stopped("remove `host`, `cluster_ca_certificate`")?;
    }
    Ok(())
}

/// The real AWS provider makes everything in moto. The function that it makes really runs, and carries Helm.
fn the_example_root_applies_and_is_destroyed(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let moto = Moto::start(lab)?;
    cloud.serve(std::sync::Arc::new(CreatedInMoto { moto: moto.clone(), cluster: cluster.clone() }));
    Eks::start(&cloud).accept_tokens(&cloud, "kreach-example", &cluster, everyone_is_admin);
    let lambda = Lambda::start(lab, &cloud, true)?;
    cloud.serve(moto);
    cloud.log_in(&laptop, &cloud.admin);
    let namespace = cluster.new_namespace(lab)?;
    laptop.set_env("HELM_NAMESPACE", &namespace);
    let releases = || cluster.kubectl("get secrets -o name -l owner=helm -n").arg(&namespace).ok();

    laptop.program("cp -R").args([DEPLOY, "."]).ok()?;
    let root = laptop.project().join("terraform/examples/lambda");
    fs_err::copy(relay_zip(lab)?, root.join("relay.zip"))?;
    let run = |line: &str| laptop.program(line).current_dir(&root);
    run("terraform init").ok()?;
    let applied = run("kreach run --lazy -- terraform apply -auto-approve").run()?.exited(0)?;
    applied.says("lambda:InvokeFunction")?.says(":function:kreach-example-relay")?.says("eks:DescribeCluster")?;
    ensure!(releases()?.contains("hello"));

    let state: Value = serde_json::from_str(&fs_err::read_to_string(root.join("terraform.tfstate"))?)?;
    let instance = |kind: &str, name: &str| {
        let found =
            state["resources"].as_array().into_iter().flatten().find(|it| it["type"] == kind && it["name"] == name);
        found.map_or(&Value::Null, |resource| &resource["instances"][0])
    };
    ensure!(instance("aws_vpc_security_group_ingress_rule", "from_relay")["attributes"]["to_port"] == cluster.port);
    let group_needs = instance("aws_security_group", "relay")["dependencies"].to_string();
    ensure!(group_needs.contains("aws_iam_role_policy.relay"), "the role's policy would be destroyed too early");

    run("kreach run -- terraform destroy -auto-approve").ok()?;
    ensure!(releases()?.is_empty() && lambda.function("kreach-example-relay").is_none());
    Ok(())
}
