//! The `ssh` hop under load: many clusters behind one server, a server that is full, and a download that nobody reads.

use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::serve::Server;
use kreach_lab::through::RunningProxy;
use kreach_lab::{Lab, SshKey, lock, tests, wait_for};
use serde_json::{Map, json};
use tokio::io::AsyncWriteExt;

use crate::ssh::Bastion;

pub(crate) fn tests() -> Vec<Test> {
    tests![
        many_clusters_take_turns_at_a_default_sshd,
        a_full_sshd_is_waited_for_and_then_named,
        a_download_that_nobody_reads_is_slowed_and_left_alone,
    ]
}

fn with_max_startups(lab: &Lab, setting: &str) -> Result<Bastion> {
    let bastion = Bastion::new(lab)?;
    *lock(&bastion.sshd.settings) = format!("MaxStartups {setting}");
    bastion.sshd.restart(lab)?;
    Ok(bastion)
}

fn many_clusters_take_turns_at_a_default_sshd(lab: &Lab) -> Result<()> {
    let Bastion { laptop, sshd, .. } = with_max_startups(lab, "10:30:100")?;
    let names: Vec<_> = (0..30).map(|number| format!("c{number}")).collect();
    let clusters: Map<_, _> = names.iter().map(|name| (name.clone(), json!({ "via": [sshd.hop()] }))).collect();
    laptop.write("kreach.yaml", json!({ "clusters": clusters }).to_string())?;
    let run =
        || laptop.program(&format!("kreach run {} -- kubectl --context c29 get ns default", names.join(","))).run();
    run()?.exited(0)?.says("Active")?;
    ensure!(!sshd.log().contains("MaxStartups"), "{}", sshd.log());

    sshd.authorize(&[&SshKey::generate(lab, "ed25519", "")?.public])?;
    run()?.exited(125)?.says("refused the login")?;
    ensure!(sshd.refused_logins() < 3, "{} refused logins", sshd.refused_logins());
    Ok(())
}

fn a_full_sshd_is_waited_for_and_then_named(lab: &Lab) -> Result<()> {
    let bastion = with_max_startups(lab, "1")?;
    let sshd = &bastion.sshd;
    let other_user = wait_for("the one place", || {
        let mut socket = TcpStream::connect((sshd.address, sshd.port))?;
        let mut greeting = [0; 4];
        Ok((socket.read_exact(&mut greeting).is_ok() && &greeting == b"SSH-").then_some(socket))
    })?;
    bastion.check()?.exited(1)?.says("hung up before the SSH handshake")?.says("MaxStartups")?;

    let mut check = bastion.laptop.program("kreach -vv check").start()?;
    check.wait_for_output("turned the connection away")?;
    drop(other_user);
    check.wait()?.exited(0).map(drop)
}

fn a_download_that_nobody_reads_is_slowed_and_left_alone(lab: &Lab) -> Result<()> {
    let bastion = Bastion::new(lab)?;
    let sent = Arc::<AtomicUsize>::default();
    let counter = sent.clone();
    let endless = Server::tcp(lab, Ipv4Addr::LOCALHOST, move |mut stream| {
        let counter = counter.clone();
        async move {
            loop {
                counter.fetch_add(stream.write(&[0; 32 << 10]).await?, Ordering::Relaxed);
            }
        }
    })?;
    let target = format!("db.lab.internal:{}", endless.address.port());
    bastion.configure(&json!({ "destinations": [target] }))?;
    let proxy = RunningProxy::start(&bastion.laptop, bastion.laptop.program("kreach proxy"))?;
    let _stalled = proxy.connect(&target)?;
    wait_for("a second login", || Ok((bastion.sshd.logins() == 2).then_some(())))?;
    wait_for("every buffer to fill", || Ok((sent.load(Ordering::Relaxed) > 32 << 20).then_some(())))?;

    // Any connection on the download's own link would let it run at full speed.
    let began = Instant::now();
    let before = sent.load(Ordering::Relaxed);
    let mut connections = (0..3).map(|_| proxy.api(&bastion.cluster)).collect::<Result<Vec<_>>>()?;
    connections.iter_mut().try_for_each(|connection| connection.ping())?;
    std::thread::sleep(Duration::from_secs(4));
    let megabytes = (sent.load(Ordering::Relaxed) - before) as f64 / 1e6;
    ensure!(megabytes < 10.0 + 9.0 * began.elapsed().as_secs_f64(), "{megabytes} MB in {:?}", began.elapsed());
    Ok(())
}
