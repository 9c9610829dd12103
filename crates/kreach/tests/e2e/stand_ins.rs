//! The vendors' own clients against the lab, so that it and kreach cannot share a misreading.

use anyhow::{Result, ensure};
use kreach_lab::aws::eks::{Eks, everyone_is_admin};
use kreach_lab::aws::{Cloud, Moto};
use kreach_lab::harness::Test;
use kreach_lab::{Cluster, Lab, Laptop, tests};
use serde_json::Value;

pub(crate) fn tests() -> Vec<Test> {
    tests![the_aws_cli_works_against_eks_sts_and_moto, a_watch_starts_after_a_write_to_another_resource]
}

fn a_watch_starts_after_a_write_to_another_resource(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    cluster.kubectl("create configmap watched").ok()?;
    cluster.kubectl("create secret generic unrelated").ok()?;
    let watch = cluster.kubectl("get --raw /api/v1/namespaces/default/configmaps?watch=true&timeoutSeconds=5");
    watch.run()?.says("ADDED").map(drop)
}

fn the_aws_cli_works_against_eks_sts_and_moto(lab: &Lab) -> Result<()> {
    let cluster = lab.cluster()?;
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    let eks = Eks::start(&cloud);
    eks.add_cluster("prod", &cluster);
    eks.accept_tokens(&cloud, "prod", &cluster, everyone_is_admin);
    cloud.serve(Moto::start(lab)?);
    cloud.log_in(&laptop, &cloud.admin);

    laptop.program("aws eks describe-cluster --name prod").run()?.exited(0)?.says(&cluster.url())?;
    laptop.program("aws ec2 describe-vpcs").run()?.exited(0)?.says("CidrBlock")?;
    let wrong_key = laptop.program("aws sts get-caller-identity").env("AWS_SECRET_ACCESS_KEY", "wrong");
    wrong_key.run()?.failed()?.says("SignatureDoesNotMatch")?;

    for (name, accepted) in [("prod", true), ("other", false)] {
        // With a custom endpoint the CLI would sign for a host that EKS refuses.
        let get_token = laptop.program("aws eks get-token --cluster-name").arg(name);
        let credential: Value = serde_json::from_str(&get_token.with(|aws| aws.env_remove("AWS_ENDPOINT_URL")).ok()?)?;
        let token = credential["status"]["token"].as_str().unwrap_or_default();
        let outcome = cluster.kubectl("auth whoami --token").arg(token).run()?;
        ensure!(outcome.contains(&cloud.admin.arn) == accepted, "{outcome}");
    }
    Ok(())
}
