//! Creating a cluster and configuring it in one apply, and the module that deploys a bastion.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::eks::{CreatedInMoto, Eks, everyone_is_admin};
use kreach_lab::aws::ssm::{Instance, Ssm};
use kreach_lab::aws::{ACCOUNT, Cloud, Moto};
use kreach_lab::harness::Test;
use kreach_lab::{API_HOST, Cluster, Lab, Laptop, lock, tests};
use serde_json::{Value, json};

use super::Account;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/terraform");

pub(super) fn tests() -> Vec<Test> {
    tests![
        one_apply_creates_the_cluster_writes_aws_auth_and_installs_a_chart,
        the_example_root_applies_and_is_destroyed
    ]
}

fn one_apply_creates_the_cluster_writes_aws_auth_and_installs_a_chart(lab: &Lab) -> Result<()> {
    let Account { laptop, cluster, route } = Account::with_cluster(lab, Arc::new(Cluster::start(lab)?))?;
    let instances = std::mem::take(&mut *lock(&route.ssm.instances));
    lock(&route.eks.clusters).clear();
    laptop.write("main.tf", include_str!("same_apply.tf"))?;
    laptop.program("cp -R").arg(format!("{DEPLOY}/examples/ssm/chart")).arg(".").ok()?;
    let outputs = json!({ "endpoint": cluster.url(), "ca": cluster.ca_base64(), "token": cluster.admin_token });
    laptop.set_env("TF_VAR_cluster", outputs.to_string());
    laptop.program("terraform init").ok()?;

    let missing = format!("there is no EKS cluster prod in account {ACCOUNT}, region eu-west-1");
    laptop.program("kreach run -- terraform plan").run()?.exited(125)?.says(&missing)?.says("add --lazy")?;
    let mut apply = laptop.program("kreach run --lazy -- terraform apply -auto-approve").start()?;
    apply.wait_for_output("(local-exec): creating")?;
    route.eks.add_cluster("prod", &cluster);
    *lock(&route.ssm.instances) = instances;
    laptop.write("created", "")?;
    apply.wait()?.exited(0)?.says(&missing)?.says("3 added")?;
    let made = || cluster.kubectl("get configmaps --all-namespaces -o name").run();
    made()?.says("configmap/aws-auth")?.says("configmap/hello")?;

    laptop.program("kreach run --lazy -- terraform destroy -auto-approve").run()?.exited(0)?.says("3 destroyed")?;
    made()?.exited(0)?.never_says("configmap/aws-auth")?.never_says("configmap/hello")?;
    ensure!(route.ssm.sessions_open() == 0);
    Ok(())
}

/// The real AWS provider makes everything in moto, and the stand-in plays the agent of the instance that it makes.
fn the_example_root_applies_and_is_destroyed(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let moto = Moto::start(lab)?;
    cloud.serve(Arc::new(CreatedInMoto { moto: moto.clone(), cluster: cluster.clone() }));
    Eks::start(&cloud).accept_tokens(&cloud, "kreach-example", &cluster, everyone_is_admin);
    let ssm = Ssm::start(&cloud);
    lock(&ssm.settings).lists_instances = false;
    lock(&ssm.settings).pinned_documents.insert("kreach-example-bastion".into(), (API_HOST.into(), cluster.port));
    cloud.serve(moto);
    cloud.log_in(&laptop, &cloud.admin);
    let namespace = cluster.new_namespace(lab)?;
    laptop.set_env("HELM_NAMESPACE", &namespace);
    let releases = || cluster.kubectl("get secrets -o name -l owner=helm -n").arg(&namespace).ok();

    laptop.program("cp -R").args([DEPLOY, "."]).ok()?;
    let root = laptop.project().join("terraform/examples/ssm");
    let run = |line: &str| laptop.program(line).current_dir(&root);
    run("terraform init").ok()?;
    run("terraform validate").ok()?;
    let mut apply = run("kreach run --lazy -- terraform apply -auto-approve").start()?;
    let id = apply.wait_until("kreach waits for the bastion to boot", |outcome| {
        Some(outcome.stdout.split_once("kreach: waiting for ")?.1.split_once(' ')?.0.to_owned())
    })?;
    lock(&ssm.instances).push(Instance::new(&id, "bastion"));
    apply.wait()?.exited(0)?.says("ssm:SessionDocumentAccessCheck")?.says(&format!(":instance/{id}"))?;
    ensure!(releases()?.contains("hello"));

    let state: Value = serde_json::from_str(&laptop.read(root.join("terraform.tfstate"))?)?;
    let attributes = |kind: &str, name: &str| {
        let found =
            state["resources"].as_array().into_iter().flatten().find(|it| it["type"] == kind && it["name"] == name);
        found.map(|resource| &resource["instances"][0]["attributes"]).with_context(|| format!("no {kind}.{name}"))
    };
    let instance = attributes("aws_instance", "bastion")?;
    ensure!(
        instance["instance_type"] == "t4g.micro" && instance["public_ip"] == "" && instance["key_name"] == "",
        "{instance}"
    );
    ensure!(instance["metadata_options"][0]["http_tokens"] == "required", "{instance}");
    ensure!(attributes("aws_security_group", "bastion")?["ingress"] == json!([]));
    ensure!(attributes("aws_vpc_security_group_ingress_rule", "from_bastion")?["to_port"] == cluster.port);
    ensure!(attributes("aws_vpc_endpoint", "ssm")?["private_dns_enabled"] == true);
    let document: Value =
        serde_json::from_str(attributes("aws_ssm_document", "api_server")?["content"].as_str().unwrap_or_default())?;
    ensure!(
        document["properties"]["host"] == API_HOST
            && document["properties"]["portNumber"].as_str() == Some(&cluster.port.to_string())
    );

    run("kreach run -- terraform destroy -auto-approve").run()?.exited(0)?.says("Destroy complete")?;
    ensure!(releases()?.is_empty());
    Ok(())
}
