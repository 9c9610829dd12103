//! The data channel under the faults that the gateway and the agent are known for.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kreach_lab::aws::ssm::Faults;
use kreach_lab::harness::Test;
use kreach_lab::routes::SsmRoute;
use kreach_lab::serve::Server;
use kreach_lab::{API_HOST, Lab, free_port, lock, tests, wait_for};
use serde_json::json;

use super::Account;

pub(super) fn tests() -> Vec<Test> {
    tests![
        the_aws_cli_and_its_plugin_work_against_the_stand_in,
        streams_survive_loss_reordering_and_resumes_byte_for_byte,
        a_timeout_a_silent_agent_or_a_moved_server_gets_a_new_session,
        an_old_agent_is_kept_alive,
        a_small_request_does_not_share_a_session_with_a_download,
        past_the_session_limit_only_that_connection_fails,
    ]
}

fn the_aws_cli_and_its_plugin_work_against_the_stand_in(lab: &Lab) -> Result<()> {
    let Account { laptop, cluster, route } = Account::new(lab)?;
    laptop.install("session-manager-plugin")?;
    lock(&route.ssm.settings).allow_unsigned_upgrade = true;
    let found = laptop.program("aws ec2 describe-instances --filters Name=tag:Name,Values=bastion").run()?;
    found.exited(0)?.says(SsmRoute::BASTION)?.never_says("i-0aaaa")?;

    let port = free_port();
    let start = format!(
        "aws ssm start-session --target {} --document-name AWS-StartPortForwardingSessionToRemoteHost \
         --parameters host={API_HOST},portNumber={},localPortNumber={port}",
        SsmRoute::BASTION,
        cluster.port
    );
    let mut session = laptop.program(&start).start()?;
    session.wait_for_output("Waiting for connections")?;
    kreach_lab::routes::token_source(&laptop, &cluster)?;
    let kubectl =
        format!("kubectl get namespace default --server https://127.0.0.1:{port} --tls-server-name {API_HOST}");
    laptop.program(&kubectl).run()?.exited(0)?.says("Active")?;

    let id =
        session.outcome()?.stdout.split_whitespace().find(|word| word.starts_with("lab-")).context("no id")?.to_owned();
    laptop.program("aws ssm resume-session --session-id").arg(&id).run()?.exited(0)?.says("TokenValue")?;
    laptop.program("aws ssm terminate-session --session-id").arg(&id).ok()?;
    session.wait_for_output("Exiting session")?;
    route.change_bastion(|bastion| bastion.connected = false);
    laptop.program(&start).run()?.failed()?.says("TargetNotConnected")?;
    Ok(())
}

/// An account whose `destinations` hold an echo server, and that server's address.
fn with_echo(lab: &Lab) -> Result<(Account, Server, String)> {
    let account = Account::new(lab)?;
    let echo = Server::echo(lab)?;
    account.configure(&json!({ "destinations": ["db.lab.internal:*"] }))?;
    let target = format!("db.lab.internal:{}", echo.address.port());
    Ok((account, echo, target))
}

fn echoes(socket: &mut TcpStream) -> Result<()> {
    let mut echoed = [0; 4];
    socket.write_all(b"ping")?;
    socket.read_exact(&mut echoed)?;
    ensure!(&echoed == b"ping");
    Ok(())
}

fn streams_survive_loss_reordering_and_resumes_byte_for_byte(lab: &Lab) -> Result<()> {
    let (account, _echo, target) = with_echo(lab)?;
    let ssm = &account.route.ssm;
    lock(&ssm.settings).faults = Faults { drop: 0.01, duplicate: 0.05, reorder: 0.05 };
    let proxy = account.proxy()?;
    let mut socket = proxy.connect(&target)?;
    let mut sent = vec![0; 1_200_000];
    fastrand::Rng::with_seed(23).fill(&mut sent);
    let mut writer = socket.try_clone()?;
    let mut received = vec![0; sent.len()];
    std::thread::scope(|scope| {
        // The half-close must not cut off the reply, though smux has none.
        scope.spawn(|| writer.write_all(&sent).and_then(|()| writer.shutdown(std::net::Shutdown::Write)));
        received.chunks_mut(300_000).try_for_each(|part| {
            ssm.recycle_sockets();
            socket.read_exact(part)
        })
    })?;
    ensure!(received == sent);
    ensure!(account.route.cloud.account.count("ssm:ResumeSession") >= 3);
    Ok(())
}

fn a_timeout_a_silent_agent_or_a_moved_server_gets_a_new_session(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let ssm = &account.route.ssm;
    let cluster = &account.cluster;
    let proxy = account.proxy()?;
    for fault in [kreach_lab::aws::ssm::Ssm::expire_sessions, kreach_lab::aws::ssm::Ssm::freeze_agents] {
        let mut open = proxy.api(cluster)?;
        open.ping()?;
        fault(ssm);
        let _ = open.send_ping();
        ensure!(open.ending() == ErrorKind::ConnectionReset);
        proxy.kubectl("get namespace default").ok()?;
    }

    // A session that looked the name up while it led elsewhere keeps that address for good.
    lock(&ssm.settings).moved_to = Some(Ipv4Addr::new(127, 0, 0, 2));
    account.check()?.exited(1)?.says("the bastion cannot connect to")?.says("security group")?;
    let started = ssm.sessions_started();
    ssm.close_sessions("");
    let mut kubectl = proxy.kubectl("get namespace default").start()?;
    wait_for("a session to the old address", || Ok((ssm.sessions_started() > started).then_some(())))?;
    lock(&ssm.settings).moved_to = None;
    kubectl.wait()?.exited(0)?;
    Ok(())
}

fn an_old_agent_is_kept_alive(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let ssm = &account.route.ssm;
    lock(&ssm.settings).agent_version = "3.1.1511.0".to_owned();
    lock(&ssm.settings).keep_alive_limit = Duration::from_secs(16);
    let proxy = account.proxy()?;
    std::thread::sleep(Duration::from_secs(18));
    ensure!((ssm.sessions_started(), ssm.sessions_open()) == (1, 1), "the idle session timed out");
    proxy.api(&account.cluster)?.ping()?;

    lock(&ssm.settings).agent_version = "3.0.161.0".to_owned();
    account.check()?.exited(2)?.says("the SSM agent is too old")?;
    Ok(())
}

fn a_small_request_does_not_share_a_session_with_a_download(lab: &Lab) -> Result<()> {
    let (account, _echo, target) = with_echo(lab)?;
    let ssm = &account.route.ssm;
    let proxy = account.proxy()?;
    let mut bulk = proxy.connect(&target)?;
    let mut writer = bulk.try_clone()?;
    std::thread::spawn(move || while writer.write_all(&[0; 4096]).is_ok() {});
    std::thread::spawn(move || std::io::copy(&mut bulk, &mut std::io::sink()));
    // One session leads to the API server, one carries the download, and a spare stands ready.
    wait_for("a spare session", || Ok((ssm.sessions_started() >= 3).then_some(())))?;
    wait_for("a request on the spare", || {
        echoes(&mut proxy.connect(&target)?)?;
        Ok(ssm.bytes_by_session().into_iter().find(|bytes| (1..200).contains(bytes)))
    })?;
    ensure!(ssm.sessions_started() <= 5, "{} sessions", ssm.sessions_started());
    Ok(())
}

fn past_the_session_limit_only_that_connection_fails(lab: &Lab) -> Result<()> {
    let (account, _echo, target) = with_echo(lab)?;
    let proxy = account.proxy()?;
    let mut first = proxy.connect(&target)?;
    echoes(&mut first)?;
    let others = (0..20).map(|_| Server::echo(lab)).collect::<Result<Vec<_>>>()?;
    let connections: Vec<_> =
        others.iter().map(|echo| proxy.connect(&format!("db.lab.internal:{}", echo.address.port()))).collect();
    let refusal = connections.iter().find_map(|connection| connection.as_ref().err()).context("no limit was met")?;
    ensure!(refusal.to_string().contains("at its limit of 16 sessions"), "{refusal}");
    echoes(&mut first)?;
    proxy.api(&account.cluster)?.ping()
}
