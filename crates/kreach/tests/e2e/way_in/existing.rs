//! `up` uses what is there before it makes anything, and never mistakes one cluster for another.

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::eks::cluster_arn;
use kreach_lab::aws::lambda::relay_zip;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Terminal, lock, tests};
use serde_json::json;

use super::account::Account;

pub(super) fn tests() -> Vec<Test> {
    tests![what_exists_is_offered_first]
}

fn what_exists_is_offered_first(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let laptop = &account.laptop;
    let start_again = || fs_err::remove_file(laptop.project().join("kreach.yaml"));
    let image = account.create("DescribeImages", "imageId")?;
    let launch = |tag: &str| {
        let tags = format!("--tag-specifications ResourceType=instance,Tags=[{{Key={tag},Value=owned}}]");
        let options = format!("--subnet-id {} --query Instances[0].InstanceId --output text", account.subnets[0]);
        anyhow::Ok(account.aws(&format!("ec2 run-instances --image-id {image} {tags} {options}"))?.exited(0)?.stdout)
    };

    let stranger = launch("database")?;
    let stranger = stranger.trim();
    account.aws("ssm describe-instance-information")?.exited(0)?.says(stranger)?.says("Online")?;
    let mut asked = Terminal::start(account.kreach("up --eks prod"))?;
    asked.expect(&format!("Use the instance {stranger}"))?.send("y\n")?.exits(0)?;
    ensure!(laptop.read("kreach.yaml")?.contains(stranger));
    account.kreach("up --yes").run()?.exited(0)?.says("trying the route in")?;
    start_again()?;

    launch("kubernetes.io/cluster/prod")?;
    let writes = account.strict.writes();
    account
        .kreach("up --eks prod --yes")
        .run()?
        .exited(0)?
        .says("trying the cluster's own nodes")?
        .never_says(stranger)?;
    account.kreach("run -- kubectl get namespace default").ok()?;
    start_again()?;

    let on_the_far_side =
        lab.private_program(lab.kreach())?.args(["up", "--eks", "prod", "--yes"]).current_dir(laptop.project());
    let logged_in = account.cloud.env(&account.cloud.admin).into_iter();
    let on_the_far_side = logged_in.fold(on_the_far_side, |program, (name, value)| program.env(name, value));
    account.change_network(&json!({ "endpointPublicAccess": true }));
    on_the_far_side.run()?.exited(0)?.says("trying the public endpoint")?;
    ensure!(account.strict.writes() == writes);

    // The entry now names a server that this login's `prod` does not have.
    lock(&account.eks.clusters).get_mut("prod").context("no cluster")?["endpoint"] =
        json!("https://inner.lab.internal");
    for command in ["up prod --yes", "up --eks prod --yes", "down prod --yes"] {
        account.kreach(command).run()?.exited(2)?.says("but `server` is")?;
    }
    laptop.write("kreach.yaml", "clusters:\n  prod:\n    eks: {name: other}\n")?;
    account.kreach("up --eks prod --yes").run()?.exited(2)?.says(&format!("is not {}", cluster_arn("prod")))?;
    laptop.write("kreach.yaml", "clusters: {prod: {eks: {name: prod}}}")?;
    account.up("ssm", "")?.run()?.exited(2)?.says("cannot edit `prod`")?;
    let entry = "clusters:\n  prod:\n    eks: {name: prod}\n    via: [{proxy: 'http://me:hunter2@localhost:1'}]\n";
    let file = laptop.write("kreach.yaml", entry)?;
    let plan = account.kreach("up prod --dry-run --json --package").arg(relay_zip(lab)?).env("KREACH_CONFIG", "");
    plan.run()?.exited(0)?.says("\"proxy\": null")?.never_says("hunter2")?;
    laptop.program("chmod a-w").arg(file).ok()?;
    account.up("ssm", "")?.run()?.exited(2)?.says("is read-only")?;
    ensure!(account.strict.writes() == writes);

    let group = account.create("DescribeNetworkInterfaces", "groupId")?;
    account
        .aws(&format!("ec2 delete-security-group --group-id {group}"))?
        .failed()?
        .says("DependencyViolation")
        .map(drop)
}
