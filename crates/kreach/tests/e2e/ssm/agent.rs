//! The agent's own habits: slow repairs, dials with no timeout, one shared buffer, and the ways of old versions.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use kreach_lab::aws::ssm::{Faults, Ssm};
use kreach_lab::harness::Test;
use kreach_lab::through::RunningProxy;
use kreach_lab::{API_HOST, Lab, lock, tests, wait_for};
use serde_json::json;

use super::Account;

pub(super) fn tests() -> Vec<Test> {
    tests![
        new_connections_keep_off_a_session_that_is_repairing_a_loss,
        a_target_that_drops_packets_or_has_no_address_gets_its_hint,
        a_half_closed_stream_waits_for_the_repair_of_its_reply,
        an_upload_waits_for_a_target_that_has_stopped_reading,
        an_upload_survives_lost_replies_from_an_agent_that_ignores_duplicates,
    ]
}

const LOSS: Duration = Duration::from_secs(2);

/// A server behind the bastion, which the test plays by hand.
struct Database {
    listener: TcpListener,
    target: String,
}

impl Database {
    fn behind(account: &Account) -> Result<Self> {
        account.configure(&json!({ "destinations": ["db.lab.internal:*"] }))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { target: format!("db.lab.internal:{}", listener.local_addr()?.port()), listener })
    }

    /// The client's end of a new connection, and the server's.
    fn connect(&self, proxy: &RunningProxy<'_>) -> Result<(TcpStream, TcpStream)> {
        let client = proxy.connect(&self.target)?;
        let (server, _) = wait_for("the agent to connect", || Ok(self.listener.accept().ok()))?;
        server.set_read_timeout(client.read_timeout()?)?;
        Ok((client, server))
    }
}

struct Upload {
    content: Vec<u8>,
    sending: JoinHandle<std::io::Result<TcpStream>>,
}

impl Upload {
    fn start(mut client: TcpStream, bytes: usize) -> Self {
        let mut content = vec![0; bytes];
        fastrand::Rng::with_seed(29).fill(&mut content);
        let copy = content.clone();
        Self { content, sending: spawn(move || client.write_all(&copy).map(|()| client)) }
    }

    fn arrives_whole(self, mut server: TcpStream) -> Result<()> {
        let mut received = vec![0; self.content.len()];
        server.read_exact(&mut received)?;
        ensure!(received == self.content);
        let mut client = self.sending.join().map_err(|_| anyhow!("the upload panicked"))??;
        server.write_all(b"!")?;
        Ok(client.read_exact(&mut [0])?)
    }
}

fn bytes_down(ssm: &Ssm) -> usize {
    ssm.bytes_by_session().into_iter().sum()
}

fn new_connections_keep_off_a_session_that_is_repairing_a_loss(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let ssm = &account.route.ssm;
    let database = Database::behind(&account)?;
    let proxy = account.proxy()?;
    let (mut client, mut server) = database.connect(&proxy)?;
    let download = spawn(move || while server.write_all(&[0; 4096]).is_ok() {});
    client.read_exact(&mut vec![0; 200_000])?;

    lock(&ssm.settings).faults = Faults { drop: 1.0, ..Faults::default() };
    let before = bytes_down(ssm);
    wait_for("150 seconds' worth of repairs", || Ok((bytes_down(ssm) > before + 1_500_000).then_some(())))?;
    lock(&ssm.settings).faults = Faults::default();
    ssm.recycle_sockets();
    // Closing with data unread resets the connection.
    drop(client);
    download.join().map_err(|_| anyhow!("the download panicked"))?;

    let connections = (0..8).map(|_| database.connect(&proxy)).collect::<Result<Vec<_>>>()?;
    for (mut client, mut server) in connections {
        client.set_read_timeout(Some(Duration::from_secs(30)))?;
        server.write_all(b"!")?;
        client.read_exact(&mut [0])?;
    }
    Ok(())
}

fn a_half_closed_stream_waits_for_the_repair_of_its_reply(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let ssm = &account.route.ssm;
    let database = Database::behind(&account)?;
    let proxy = account.proxy()?;
    let (mut client, mut server) = database.connect(&proxy)?;
    client.shutdown(Shutdown::Write)?;
    // The agent spends 35 s on messages that did arrive before it gets to the one that did not.
    lock(&ssm.settings).loses_acknowledgements = true;
    let mut reply = vec![0; 350_000];
    server.write_all(&reply)?;
    client.read_exact(&mut reply)?;
    lock(&ssm.settings).loses_replies = true;
    let before = bytes_down(ssm);
    server.write_all(b"!")?;
    wait_for("the last byte to be sent", || Ok((bytes_down(ssm) > before).then_some(())))?;
    sleep(LOSS);
    lock(&ssm.settings).loses_replies = false;
    lock(&ssm.settings).loses_acknowledgements = false;
    Ok(client.read_exact(&mut [0])?)
}

fn a_target_that_drops_packets_or_has_no_address_gets_its_hint(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let settings = &account.route.ssm.settings;
    lock(settings).targets_drop_packets = true;
    account.check()?.exited(1)?.says("timed out")?.says("security group admits the bastion")?;
    lock(settings).targets_drop_packets = false;

    let unknown = account.cluster.kubeconfig(&json!({ "token": "any" })).replace(API_HOST, "gone.lab.internal");
    account.laptop.write("kubeconfig", unknown)?;
    account.configure(&json!({ "eks": null, "kubeconfig": { "path": "kubeconfig" } }))?;
    account.check()?.exited(1)?.says("no such host")?.says("the DNS of the bastion's VPC").map(drop)
}

fn an_upload_waits_for_a_target_that_has_stopped_reading(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let ssm = &account.route.ssm;
    let database = Database::behind(&account)?;
    let proxy = account.proxy()?;
    let (client, server) = database.connect(&proxy)?;
    let upload = Upload::start(client, 14_000_000);
    wait_for("the agent's buffer to fill", || Ok(ssm.has_blocked_agent().then_some(())))?;
    // Longer than an agent that is silent for any other reason is given.
    sleep(Duration::from_secs(30));
    let (mut other_client, mut other_server) = database.connect(&proxy)?;
    other_server.write_all(b"!")?;
    other_client.read_exact(&mut [0])?;
    upload.arrives_whole(server)
}

fn an_upload_survives_lost_replies_from_an_agent_that_ignores_duplicates(lab: &Lab) -> Result<()> {
    let account = Account::new(lab)?;
    let ssm = &account.route.ssm;
    let database = Database::behind(&account)?;
    lock(&ssm.settings).agent_version = "3.2.985.0".to_owned();
    let proxy = account.proxy()?;
    let (client, server) = database.connect(&proxy)?;
    let upload = Upload::start(client, 3_000_000);
    server.peek(&mut [0])?;
    lock(&ssm.settings).loses_replies = true;
    sleep(LOSS);
    lock(&ssm.settings).loses_replies = false;
    upload.arrives_whole(server)
}
