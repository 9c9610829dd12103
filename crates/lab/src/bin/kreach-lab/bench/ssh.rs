//! The `ssh` hop beside `ssh -D`, with OpenSSH's default algorithms and with faster ones, and beside no tunnel.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Result, ensure};
use kreach_lab::routes::token_source;
use kreach_lab::serve::Server;
use kreach_lab::through::RunningProxy;
use kreach_lab::{API_HOST, Lab, Laptop, Process, Sshd, configure, free_port};
use serde_json::json;

use super::routes::{Connect, ROUND_TRIP, fetch, interleaved, milliseconds, rate, small_request, source};
use super::{Report, usage};

const PEERS: [(&str, &str); 2] =
    [("ssh -D", ""), ("tuned ssh", "-o KexAlgorithms=curve25519-sha256 -c aes128-gcm@openssh.com")];
const SOURCE_HOST: &str = "db.lab.internal";

struct Socks<'a> {
    laptop: &'a Laptop,
    process: Process,
    port: u16,
}

impl<'a> Socks<'a> {
    fn start(laptop: &'a Laptop, sshd: &Sshd, options: &str) -> Result<Self> {
        let (port, key) = (free_port(), sshd.key.path.display());
        let line = format!(
            "ssh -F none -N -D {port} -o StrictHostKeyChecking=no {options} -i {key} -p {} ops@{}",
            sshd.port, sshd.address
        );
        let mut socks = Self { laptop, process: laptop.program(&line).start()?, port };
        // Faster than the lab's own polling, which would count against ssh.
        while socks.socket().is_err() {
            ensure!(socks.process.outcome()?.status.is_none(), "{}", socks.process.outcome()?);
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        Ok(socks)
    }

    fn socket(&self) -> Result<TcpStream> {
        self.laptop.enter(|| Ok(TcpStream::connect(("127.0.0.1", self.port))?))
    }

    fn connect(&self, port: u16) -> Result<TcpStream> {
        let mut socket = self.socket()?;
        socket.set_nodelay(true)?;
        socket.write_all(&[5, 1, 0])?;
        socket.read_exact(&mut [0; 2])?;
        socket.write_all(
            &[&[5, 1, 0, 3, SOURCE_HOST.len() as u8], SOURCE_HOST.as_bytes(), &port.to_be_bytes()].concat(),
        )?;
        socket.read_exact(&mut [0; 10])?;
        Ok(socket)
    }

    fn kubectl(&self, line: &str) -> Result<()> {
        self.laptop.program(line).env("HTTPS_PROXY", format!("socks5://127.0.0.1:{}", self.port)).ok().map(drop)
    }
}

pub(super) fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let (laptop, cluster, sshd) = (Laptop::new(lab)?, lab.cluster()?, Sshd::start(lab, lab.public_address())?);
    let (private, public) = (source(lab, Ipv4Addr::LOCALHOST)?, source(lab, lab.public_address())?);
    let (port, api_port, wire) = (private.address.port(), cluster.port, laptop.wire()?);
    let target = format!("{SOURCE_HOST}:{port}");
    token_source(&laptop, &cluster)?;
    configure(&laptop, json!({ "via": [sshd.hop()] }), &json!({ "destinations": [target] }))?;
    let public_api = Server::tcp(lab, lab.public_address(), move |mut client| async move {
        let mut server = tokio::net::TcpStream::connect(("127.0.0.1", api_port)).await?;
        server.set_nodelay(true)?;
        Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
    })?;
    wire.set_round_trip(ROUND_TRIP);
    let compare = |name: &str, medians: &[f64]| {
        for (peer, theirs) in [PEERS[0].0, PEERS[1].0, "no tunnel"].into_iter().zip(&medians[1..]) {
            report.beside(name, peer, [medians[0], *theirs]);
        }
    };

    let uncached = || format!("kubectl get ns --cache-dir {}", lab.unique("cache"));
    let cold = |options| milliseconds(|| Socks::start(&laptop, &sshd, options)?.kubectl(&uncached()));
    let kreach_cold = || laptop.program(&format!("kreach run -- {}", uncached())).ok().map(drop);
    let medians =
        interleaved(5, [&mut || milliseconds(kreach_cold), &mut || cold(PEERS[0].1), &mut || cold(PEERS[1].1)])?;
    compare("start to the end of a first kubectl get ns, ms", &medians);

    let proxy = RunningProxy::start(&laptop, laptop.program("kreach proxy"))?;
    let (plain, tuned) = (Socks::start(&laptop, &sshd, PEERS[0].1)?, Socks::start(&laptop, &sshd, PEERS[1].1)?);
    let memory = || {
        [&proxy.process, &plain.process].into_iter().map(|process| Ok(usage(process)?.1)).collect::<Result<Vec<_>>>()
    };
    compare("memory when idle, MiB", &memory()?);

    let untunnelled = format!("kubectl get ns --server https://{} --tls-server-name {API_HOST}", public_api.address);
    let medians = interleaved(
        9,
        [
            &mut || milliseconds(|| proxy.kubectl("get ns").ok().map(drop)),
            &mut || milliseconds(|| plain.kubectl("kubectl get ns")),
            &mut || milliseconds(|| tuned.kubectl("kubectl get ns")),
            &mut || milliseconds(|| laptop.program(&untunnelled).ok().map(drop)),
        ],
    )?;
    compare("warm kubectl get ns, ms", &medians);

    let direct = || laptop.enter(|| Ok(TcpStream::connect(public.address)?));
    let ways: [Connect<'_>; 4] =
        [&|| proxy.connect(&target), &|| plain.connect(port), &|| tuned.connect(port), &direct];
    let rates = |bytes| {
        let [mut a, mut b, mut c, mut d] = ways.map(|way| move || rate(way, 1, bytes));
        interleaved(3, [&mut a, &mut b, &mut c, &mut d])
    };
    wire.set_round_trip(std::time::Duration::ZERO);
    let held = |way: Connect<'_>| {
        (0..1000).map(|_| way().and_then(|socket| fetch(&socket, 100).map(|()| socket))).collect::<Result<Vec<_>>>()
    };
    let open = (held(ways[0])?, held(ways[1])?);
    compare("memory with 1,000 connections, MiB", &memory()?);
    drop(open);

    let cpu = || {
        [&proxy.process, &plain.process, &tuned.process]
            .into_iter()
            .map(|process| Ok(usage(process)?.0))
            .collect::<Result<Vec<_>>>()
    };
    let before = cpu()?;
    compare("download with no delay, MB/s", &rates(333_000_000)?);
    compare(
        "  CPU-seconds for each GB",
        &cpu()?.iter().zip(before).map(|(after, before)| after - before).collect::<Vec<_>>(),
    );
    wire.set_round_trip(ROUND_TRIP);
    compare("download, MB/s", &rates(80_000_000)?);

    wire.set_bits_per_second(Some(50_000_000));
    for (name, way) in ["kreach", PEERS[0].0].into_iter().zip(ways) {
        report.beside(
            &format!("{name}: small request beside a download, ms"),
            "idle",
            small_request(way).map(|[alone, beside]| [beside, alone])?,
        );
    }
    Ok(())
}
