//! `ssm` through a node, a task or a stopped bastion, and `instance-connect`.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use kreach_lab::aws::ssm::Instance;
use kreach_lab::aws::{Ecs, InstanceConnect, Task};
use kreach_lab::harness::Test;
use kreach_lab::routes::SsmRoute;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, Laptop, configure, lock, tests};
use serde_json::{Value, json};

pub(super) fn tests() -> Vec<Test> {
    tests![
        ssm_moves_to_another_node_when_one_goes,
        ssm_reaches_a_task_that_has_the_agent,
        wake_starts_a_stopped_bastion_and_waits,
        instance_connect_logs_in_with_a_new_key_each_time,
        the_aws_cli_passes_against_instance_connect.needs_namespaces(),
    ]
}

fn set_up(lab: &Lab, via: Value) -> Result<(Laptop, SsmRoute)> {
    let laptop = Laptop::new(lab)?;
    let route = SsmRoute::start(lab, &laptop, &*lab.cluster()?)?;
    configure(&laptop, json!({ "eks": { "name": "prod" }, "via": via }), &json!({}))?;
    Ok((laptop, route))
}

fn ssm_moves_to_another_node_when_one_goes(lab: &Lab) -> Result<()> {
    let (laptop, route) = set_up(lab, json!([{ "ssm": { "nodes": true } }]))?;
    laptop.program("kreach check").run()?.exited(1)?.says("no running EC2 node")?;
    let node = |id, cluster: &str, connected| {
        let tags = [(format!("kubernetes.io/cluster/{cluster}"), "owned".to_owned())].into();
        Instance { tags, connected, ..Instance::new(id, "") }
    };
    *lock(&route.ssm.instances) = vec![node("i-1", "other", true), node("i-2", "prod", false)];
    laptop.program("kreach check").run()?.exited(1)?.says("AmazonSSMManagedInstanceCore")?;

    lock(&route.ssm.instances).extend([node("i-3", "prod", true), node("i-4", "prod", true)]);
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    proxy.kubectl("get namespace default").ok()?;
    lock(&route.ssm.instances).retain(|instance| instance.id != "i-3");
    route.ssm.close_sessions("");
    proxy.kubectl("get namespace default").ok()?;
    laptop.program("kreach check --eks prod --via ssm://nodes").ok().map(drop)
}

fn ssm_reaches_a_task_that_has_the_agent(lab: &Lab) -> Result<()> {
    let (laptop, route) =
        set_up(lab, json!([{ "ssm": { "ecs": { "cluster": Ecs::CLUSTER, "service": Ecs::SERVICE } } }]))?;
    let ecs = Ecs::start(&route.cloud);
    laptop.program("kreach check").run()?.exited(1)?.says("enableExecuteCommand")?;
    *lock(&ecs.tasks) = vec![Task { id: "aa", has_agent: false }, Task { id: "bb", has_agent: true }];
    lock(&route.ssm.instances).push(Instance::new("ecs:my_tools_bb_bb-2", ""));
    laptop.program("kreach run -- kubectl get namespace default").ok()?;

    let list = "aws ecs list-tasks --cluster my_tools --service-name jump --query taskArns --output text";
    let tasks = laptop.program(list).ok()?;
    let described = laptop.program(&format!("aws ecs describe-tasks --cluster my_tools --tasks {tasks}")).run()?;
    described.exited(0)?.says("ExecuteCommandAgent")?.says("bb-2").map(drop)
}

fn wake_starts_a_stopped_bastion_and_waits(lab: &Lab) -> Result<()> {
    let (laptop, route) = set_up(lab, json!([{ "ssm": { "tags": { "Name": "bastion" }, "wake": true } }]))?;
    let stop = || route.change_bastion(|bastion| (bastion.state, bastion.connected) = ("stopping", false));
    stop();
    let unwoken = laptop.program("kreach check prod --via").arg(format!("ssm://{}", SsmRoute::BASTION));
    unwoken.run()?.exited(1)?.says("`wake: true`")?;
    route.cloud.account.deny("ec2:StartInstances");
    laptop.program("kreach check").run()?.exited(1)?.says("allow ec2:StartInstances")?;
    route.cloud.account.allow("ec2:StartInstances");

    let mut check = laptop.program("kreach check").start()?;
    let tries = route.cloud.account.count("ssm:StartSession");
    check.wait_until("it tries the woken bastion", |_| {
        (route.cloud.account.count("ssm:StartSession") > tries).then_some(())
    })?;
    route.change_bastion(|bastion| bastion.connected = true);
    check.wait()?.exited(0)?.says("starting the bastion")?;

    stop();
    let start = || laptop.program("aws ec2 start-instances --instance-ids").arg(SsmRoute::BASTION).run();
    start()?.failed()?.says("IncorrectInstanceState")?;
    start()?.exited(0)?.says("pending").map(drop)
}

fn instance_connect_logs_in_with_a_new_key_each_time(lab: &Lab) -> Result<()> {
    let tunnel = json!({ "instance-connect": { "instance": SsmRoute::BASTION } });
    let (laptop, route) = set_up(lab, json!([tunnel, { "ssh": { "user": "ops" } }]))?;
    let service = InstanceConnect::start(lab, &route.cloud)?;
    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let namespace = lab.cluster()?.new_namespace(lab)?;
    laptop.write("large", "x".repeat(900_000))?;
    proxy.kubectl(&format!("-n {namespace} create configmap large --from-file large")).ok()?;
    service.sshd.restart(lab)?;
    ensure!(
        proxy.kubectl(&format!("-n {namespace} get configmap large -o jsonpath={{.data.large}}")).ok()?.len()
            == 900_000
    );
    let keys = lock(&service.keys).clone();
    ensure!(keys.len() >= 2 && keys[0] != keys[1] && keys[0].0 == "ops", "{keys:?}");
    laptop.shell("grep -rl 'PRIVATE KEY' ~ $TMPDIR").run()?.exited(1)?;

    let via = format!("kreach check prod --via instance-connect://{}", SsmRoute::BASTION);
    laptop.program(&via).run()?.exited(2)?.says("leads only to SSH")?;
    laptop.program(&via).args(["--via", "ssh://"]).run()?.exited(1)?.says("ec2-user")?;
    for action in ["ec2-instance-connect:SendSSHPublicKey", "ec2-instance-connect:OpenTunnel"] {
        route.cloud.account.deny(action);
        laptop.program("kreach check").run()?.exited(1)?.says(&format!("allow {action}"))?;
        route.cloud.account.allow(action);
    }
    Ok(())
}

fn the_aws_cli_passes_against_instance_connect(lab: &Lab) -> Result<()> {
    let (laptop, route) = set_up(lab, json!([]))?;
    let service = InstanceConnect::start(lab, &route.cloud)?;
    let aws = |arguments: &str| laptop.program(&format!("aws {arguments}"));
    aws("ec2 describe-instance-connect-endpoints").run()?.exited(0)?.says(InstanceConnect::ENDPOINT)?;
    let send =
        format!("send-ssh-public-key --instance-id {} --instance-os-user ops --ssh-public-key", SsmRoute::BASTION);
    aws(&format!("ec2-instance-connect {send}")).arg(&service.sshd.key.public).ok()?;

    // The CLI always dials port 443.
    let listener = TcpListener::bind((lab.public_address(), 443))?;
    listener.set_nonblocking(true)?;
    let cloud = route.cloud.url().replace("https://", "");
    lab.runtime().spawn(async move {
        let (mut client, _) = tokio::net::TcpListener::from_std(listener)?.accept().await?;
        tokio::io::copy_bidirectional(&mut client, &mut tokio::net::TcpStream::connect(cloud).await?).await
    });
    let mut tunnel = aws(&format!(
        "ec2-instance-connect open-tunnel --private-ip-address {} --instance-connect-endpoint-id {} \
         --instance-connect-endpoint-dns-name {}",
        Instance::ADDRESS,
        InstanceConnect::ENDPOINT,
        lab.public_address()
    ))
    .start()?;
    tunnel.wait_for_output("SSH-2.0-OpenSSH")
}
