//! Finding the bastion, starting sessions, saying why that failed, and ending every session.

use anyhow::{Result, ensure};
use kreach_lab::aws::ACCOUNT;
use kreach_lab::harness::Test;
use kreach_lab::routes::{SSM_THEN_SSH, SsmRoute};
use kreach_lab::{API_HOST, Lab, Scene, WebProxy, lock, tests};
use nix::sys::signal::Signal;
use serde_json::json;

use super::Account;

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_bastion_is_found_by_id_or_tags_and_waited_for_while_it_boots,
        refusals_name_the_action_and_throttling_is_waited_out,
        a_pinned_document_leads_only_to_its_target,
        every_way_out_terminates_the_session,
        a_host_key_is_remembered_under_the_instance_id,
        cloud_calls_honour_https_proxy_and_no_proxy.needs_namespaces(),
    ]
}

fn the_bastion_is_found_by_id_or_tags_and_waited_for_while_it_boots(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let laptop = &account.laptop;
    let route = &account.route;
    let by_id = format!("kreach run --eks prod --via ssm://{} -- kubectl get namespace default", SsmRoute::BASTION);
    laptop.program(&by_id).run()?.exited(0)?.says("Active")?;
    ensure!(route.cloud.account.count("ec2:DescribeInstances") == 0, "an id needs no look-up");
    laptop.shell("command -v aws session-manager-plugin").run()?.never_says("kreach-lab")?;

    route.change_bastion(|bastion| bastion.connected = false);
    account.check()?.exited(1)?.says("TargetNotConnected")?.says("instance profile")?.says("ssmmessages endpoints")?;
    route.change_bastion(|bastion| bastion.state = "stopped");
    account.check()?.exited(1)?.says("aws ec2 start-instances")?;
    route.change_bastion(|bastion| bastion.state = "terminated");
    let missing = format!("the instance tagged Name=bastion does not exist in account {ACCOUNT}, region eu-west-1");
    laptop.program("kreach run -- true").run()?.exited(125)?.says(&missing)?.says("--lazy")?;
    laptop.program("kreach run --lazy -- echo started").run()?.exited(0)?.says(&missing)?.says("started")?;

    route.change_bastion(|bastion| (bastion.state, bastion.launched) = ("pending", jiff::Timestamp::now()));
    let mut check = laptop.program("kreach check").start()?;
    check.wait_for_output("to finish booting")?;
    route.change_bastion(|bastion| (bastion.state, bastion.connected) = ("running", true));
    check.wait()?.exited(0)?;
    Ok(())
}

fn refusals_name_the_action_and_throttling_is_waited_out(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let iam = &account.route.cloud.account;
    for (action, resource) in [
        ("eks:DescribeCluster", "arn:aws:eks:eu-west-1:*:cluster/prod"),
        ("ec2:DescribeInstances", "*"),
        ("ssm:StartSession", &format!("arn:aws:ec2:eu-west-1:*:instance/{} and arn:aws:ssm:", SsmRoute::BASTION)),
        ("ssmmessages:OpenDataChannel", "the caller's sessions"),
    ] {
        iam.deny(action);
        account.check()?.exited(1)?.says(&format!("allow {action} on {resource}"))?;
        iam.allow(action);
    }
    ["eks:DescribeCluster", "ec2:DescribeInstances", "ssm:StartSession"]
        .iter()
        .for_each(|action| iam.throttle(action, 3));
    iam.throttle("ssmmessages:OpenDataChannel", 2);
    account.check()?.exited(0)?;
    ensure!(account.route.ssm.sessions_open() == 0, "a refused data channel left its session open");

    account.configure(
        &json!({ "eks": { "name": "prod", "role-arn": format!("arn:aws:iam::{ACCOUNT}:role/deployer") } }),
    )?;
    iam.throttle("sts:AssumeRole", 4);
    account.check()?.exited(0)?;
    Ok(())
}

fn a_pinned_document_leads_only_to_its_target(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let pin =
        |port| lock(&account.route.ssm.settings).pinned_documents.insert("pinned".into(), (API_HOST.into(), port));
    account.configure(&json!({ "via": [{ "ssm": { "instance": SsmRoute::BASTION, "document": "pinned" } }] }))?;
    account.check()?.exited(1)?.says("InvalidDocument")?;
    pin(1);
    account.check()?.exited(1)?.says(&format!("the document leads to {API_HOST}:1, not to"))?;
    pin(account.cluster.port);
    account.check()?.exited(0)?;
    Ok(())
}

fn every_way_out_terminates_the_session(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let laptop = &account.laptop;
    let route = &account.route;
    for line in ["kreach check", "kreach run -- false", "kreach run -- no-such-program", "kreach shell"] {
        laptop.program(line).run()?;
    }
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let mut run = laptop.program("kreach run -- sh -c").arg("echo ready; exec sleep 600").start()?;
        run.wait_for_output("ready")?;
        for process in [&mut run, &mut account.proxy()?.process] {
            process.signal(signal)?;
            process.wait()?;
        }
    }
    let counts =
        (route.ssm.sessions_started(), route.cloud.account.count("ssm:TerminateSession"), route.ssm.sessions_open());
    ensure!(counts.0 >= 10 && counts == (counts.0, counts.0, 0), "started, terminated, open: {counts:?}");
    Ok(())
}

fn a_host_key_is_remembered_under_the_instance_id(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, SSM_THEN_SSH)?;
    let check = || scene.laptop.program("kreach check").run();
    check()?.exited(0)?.says("added the host key")?;
    check()?.exited(0)?.never_says("added the host key")?;
    let file = scene.laptop.home().join(".local/state/kreach/known_hosts");
    ensure!(scene.laptop.read(&file)?.starts_with(SsmRoute::BASTION));
    let key = scene.laptop.read(&file)?.replace(SsmRoute::BASTION, "@revoked *");
    let users_own = scene.laptop.write(scene.laptop.home().join(".ssh/known_hosts"), key)?;
    check()?.exited(1)?.says("@revoked")?;
    std::fs::remove_file(users_own)?;
    let other = kreach_lab::SshKey::generate(lab, "ed25519", "")?;
    scene.laptop.write(&file, format!("{} {}\n", SsmRoute::BASTION, other.public))?;
    check()?.exited(1)?.says("has changed")?.says("delete the line")?;
    Ok(())
}

fn cloud_calls_honour_https_proxy_and_no_proxy(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let proxy = WebProxy::start(lab)?;
    account.laptop.set_env("HTTPS_PROXY", proxy.url());
    account.check()?.exited(0)?;
    // DescribeCluster, StartSession, the data channel and TerminateSession.
    ensure!(proxy.take_tunnels().len() >= 4);
    account.laptop.set_env("NO_PROXY", format!("example.com,{}", lab.public_address()));
    account.check()?.exited(0)?;
    ensure!(proxy.take_tunnels().is_empty());
    Ok(())
}
