//! What kreach is measured against: `ssh -D`, and an API server that needs no tunnel.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kreach_lab::serve::Server;
use kreach_lab::through::{ApiConnection, established};
use kreach_lab::{Cluster, Lab, Laptop, Process, Program, Sshd, free_port};
use serde_json::{Value, json};

use super::measure::SOURCE_HOST;

/// OpenSSH's fastest usual algorithms.
pub(super) const TUNED: &str = "-o KexAlgorithms=curve25519-sha256 -c aes128-gcm@openssh.com";

/// ssh finds known_hosts through the password file, and so would write to the real one whatever HOME says.
const ANY_HOST_KEY: &str = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A program that listens on a port of the laptop.
pub(super) struct Listener<'a> {
    laptop: &'a Laptop,
    pub process: Process,
    pub port: u16,
}

impl<'a> Listener<'a> {
    /// `line` is given a free port. Returns with the first connection that the port accepts.
    pub(super) fn start(laptop: &'a Laptop, line: impl FnOnce(u16) -> String) -> Result<(Self, TcpStream)> {
        let port = free_port();
        let started = Instant::now();
        let mut listener = Self { laptop, process: laptop.program(&line(port)).start()?, port };
        loop {
            if let Ok(socket) = listener.socket() {
                return Ok((listener, socket));
            }
            let outcome = listener.process.outcome()?;
            ensure!(outcome.status.is_none() && started.elapsed() < START_TIMEOUT, "no port was opened by {outcome}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub(super) fn socket(&self) -> Result<TcpStream> {
        let socket = self.laptop.enter(|| Ok(TcpStream::connect(("127.0.0.1", self.port))?))?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

/// Waits for the API server to answer a TLS hello.
pub(super) fn first_byte(socket: TcpStream, cluster: &Cluster) -> Result<()> {
    let mut connection = ApiConnection::over(socket, cluster)?;
    connection.say_hello()?;
    Ok(connection.0.get_ref().sock.peek(&mut [0]).map(drop)?)
}

/// Starts `kreach proxy`, and returns once the API server has answered through it.
pub(super) fn proxy_to_first_byte<'a>(laptop: &'a Laptop, cluster: &Cluster) -> Result<Listener<'a>> {
    let (kreach, mut socket) = Listener::start(laptop, |local| format!("kreach proxy --port {local}"))?;
    write!(socket, "CONNECT {} HTTP/1.1\r\n\r\n", cluster.host_and_port())?;
    first_byte(established(socket)?, cluster).map(|()| kreach)
}

/// `ssh -D`.
pub(super) struct SshProxy<'a>(pub Listener<'a>);

impl<'a> SshProxy<'a> {
    pub(super) fn start(laptop: &'a Laptop, sshd: &Sshd, options: &str) -> Result<Self> {
        Self::start_at(laptop, sshd, (sshd.address, sshd.port).into(), options)
    }

    /// `address` leads to that sshd.
    pub(super) fn start_at(laptop: &'a Laptop, sshd: &Sshd, address: SocketAddr, options: &str) -> Result<Self> {
        let login = format!("-i {} -p {} ops@{}", sshd.key.path.display(), address.port(), address.ip());
        let line = |port| format!("ssh -F none -N -D {port} {ANY_HOST_KEY} {options} {login}");
        Ok(Self(Listener::start(laptop, line)?.0))
    }

    /// Asks for a connection to a private source, and does not wait for it.
    pub(super) fn ask(&self, port: u16) -> Result<TcpStream> {
        self.ask_for(SOURCE_HOST, port)
    }

    pub(super) fn ask_for(&self, host: &str, port: u16) -> Result<TcpStream> {
        let mut socket = self.0.socket()?;
        socket.write_all(&[5, 1, 0])?;
        socket.read_exact(&mut [0; 2])?;
        let name = [&[host.len() as u8], host.as_bytes()].concat();
        socket.write_all(&[&[5, 1, 0, 3], &name[..], &port.to_be_bytes()].concat())?;
        Ok(socket)
    }

    pub(super) fn established(mut socket: TcpStream) -> Result<TcpStream> {
        socket.read_exact(&mut [0; 10])?;
        Ok(socket)
    }

    pub(super) fn connect(&self, port: u16) -> Result<TcpStream> {
        Self::established(self.ask(port)?)
    }

    /// With `proxy-url` in the kubeconfig, as under kreach.
    pub(super) fn program(&self, line: &str) -> Result<Program> {
        let laptop = self.0.laptop;
        let mut config: Value = serde_json::from_str(&laptop.read(laptop.home().join(".kube/config"))?)?;
        config["clusters"][0]["cluster"]["proxy-url"] = self.url().into();
        Ok(laptop.program(line).env("KUBECONFIG", laptop.write("through-ssh", config.to_string())?))
    }

    /// Given its proxy in `HTTPS_PROXY`, kubectl does not make a second connection after discovery.
    pub(super) fn tuned_program(&self, line: &str) -> Program {
        self.0.laptop.program(line).env("HTTPS_PROXY", self.url())
    }

    fn url(&self) -> String {
        format!("socks5://127.0.0.1:{}", self.0.port)
    }
}

/// The lab's API server on the public address, as if it had a public endpoint.
pub(super) struct PublicApi {
    _server: Server,
    kubeconfig: std::path::PathBuf,
}

impl PublicApi {
    pub(super) fn start(lab: &Lab, cluster: &Cluster) -> Result<Self> {
        let port = cluster.port;
        let server = Server::tcp(lab, lab.public_address(), move |mut client| async move {
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
            server.set_nodelay(true)?;
            Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
        })?;
        let mut config: Value =
            serde_json::from_str(&cluster.direct_kubeconfig(&json!({ "token": cluster.admin_token })))?;
        config["clusters"][0]["cluster"]["server"] = server.https_url().into();
        let kubeconfig = lab.new_folder("public")?.join("kubeconfig");
        fs_err::write(&kubeconfig, config.to_string())?;
        Ok(Self { _server: server, kubeconfig })
    }

    pub(super) fn program(&self, laptop: &Laptop, line: &str) -> Program {
        laptop.program(line).env("KUBECONFIG", &self.kubeconfig).env("KUBE_CONFIG_PATH", &self.kubeconfig)
    }
}
