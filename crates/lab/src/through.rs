//! A hand-driven client of a running `kreach proxy`, for tests that must control each byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::{API_HOST, Cluster, Laptop, Process, Program};

pub struct RunningProxy<'a> {
    pub process: Process,
    pub port: u16,
    /// With the password.
    pub url: String,
    pub kubeconfig: String,
    laptop: &'a Laptop,
}

impl<'a> RunningProxy<'a> {
    /// `program` runs `kreach proxy`.
    pub fn start(laptop: &'a Laptop, program: Program) -> Result<Self> {
        let mut process = program.start()?;
        process.wait_for_output("listening on")?;
        let printed = process.outcome()?.stdout;
        let exported = |name: &str| {
            let value = printed.lines().find_map(|line| line.strip_prefix(&format!("export {name}=")));
            value.map(|value| value.trim_matches('\'').to_owned()).with_context(|| format!("no {name} in {printed}"))
        };
        let url = exported("KREACH_PROXY")?;
        let kubeconfig = exported("KUBECONFIG")?;
        Ok(Self { process, port: url::Url::parse(&url)?.port().context("no port")?, url, kubeconfig, laptop })
    }

    pub fn kubectl(&self, arguments: &str) -> Program {
        self.laptop.program(&format!("kubectl {arguments}")).env("KUBECONFIG", &self.kubeconfig)
    }

    pub fn socket(&self) -> Result<TcpStream> {
        let socket = self.laptop.enter(|| Ok(TcpStream::connect(("127.0.0.1", self.port))?))?;
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    /// Sends a CONNECT with no password, and does not wait for the reply.
    pub fn ask(&self, target: &str) -> Result<TcpStream> {
        let mut socket = self.socket()?;
        socket.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes())?;
        Ok(socket)
    }

    pub fn connect(&self, target: &str) -> Result<TcpStream> {
        established(self.ask(target)?)
    }

    pub fn api(&self, cluster: &Cluster) -> Result<ApiConnection> {
        ApiConnection::over(self.connect(&cluster.host_and_port())?, cluster)
    }

    /// The host and port that kubectl asks for: the API server's, or with `tls: local` the front's.
    pub fn front_target(&self) -> Result<String> {
        Ok(self.cluster_key("server")?.trim_start_matches("https://").to_owned())
    }

    /// A connection to that, which trusts what kubectl does.
    pub fn front(&self) -> Result<ApiConnection> {
        self.front_over(self.connect(&self.front_target()?)?)
    }

    pub fn front_over(&self, socket: TcpStream) -> Result<ApiConnection> {
        let authority = String::from_utf8(BASE64_STANDARD.decode(self.cluster_key("certificate-authority-data")?)?)?;
        let target = self.front_target()?;
        ApiConnection::trusting(socket, &authority, target.split(':').next().unwrap_or_default())
    }

    fn cluster_key(&self, key: &str) -> Result<String> {
        let config: serde_json::Value = serde_json::from_slice(&fs_err::read(&self.kubeconfig)?)?;
        Ok(config["clusters"][0]["cluster"][key].as_str().with_context(|| format!("no {key}"))?.to_owned())
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs_err::read_dir(format!("/proc/{}/fd", self.process.pid()))?.count())
    }
}

/// Reads a reply's head, and nothing after it.
pub fn read_head(socket: &mut impl Read) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        socket.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8(head)?)
}

pub fn established(mut socket: TcpStream) -> Result<TcpStream> {
    let head = read_head(&mut socket)?;
    ensure!(head.starts_with("HTTP/1.1 200 "), "{head}");
    Ok(socket)
}

/// One TLS connection to the API server, kept open between requests.
pub struct ApiConnection(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl ApiConnection {
    pub fn over(socket: TcpStream, cluster: &Cluster) -> Result<Self> {
        Self::trusting(socket, &cluster.authority.pem(), API_HOST)
    }

    /// The same, to any server whose certificate for `name` comes from the `authority` in this PEM.
    pub fn trusting(socket: TcpStream, authority: &str, name: &str) -> Result<Self> {
        socket.set_nodelay(true)?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self(BufReader::new(StreamOwned::new(
            ClientConnection::new(config.into(), name.to_owned().try_into()?)?,
            socket,
        ))))
    }

    /// Starts the TLS handshake without waiting for an answer.
    pub fn say_hello(&mut self) -> Result<()> {
        let StreamOwned { conn, sock } = self.0.get_mut();
        Ok(conn.write_tls(sock).map(drop)?)
    }

    pub fn send_ping(&mut self) -> Result<()> {
        Ok(self
            .0
            .get_mut()
            .write_all(format!("GET /livez/ping HTTP/1.1\r\nHost: {API_HOST}\r\nAccept: */*\r\n\r\n").as_bytes())?)
    }

    /// Reads a whole reply, and returns its head in lower case.
    pub fn read_reply(&mut self) -> Result<String> {
        Ok(self.read_head_and_body()?.0)
    }

    pub fn read_head_and_body(&mut self) -> Result<(String, Vec<u8>)> {
        let head = read_head(&mut self.0)?.to_lowercase();
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
            let mut body = vec![0; length.parse()?];
            self.0.read_exact(&mut body)?;
            return Ok((head, body));
        }
        ensure!(head.contains("transfer-encoding: chunked"), "{head}");
        let mut body = Vec::new();
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line)?;
            let length = usize::from_str_radix(line.trim(), 16)?;
            let mut chunk = vec![0; length + "\r\n".len()];
            self.0.read_exact(&mut chunk)?;
            if length == 0 {
                return Ok((head, body));
            }
            body.extend(&chunk[..length]);
        }
    }

    pub fn exchange(&mut self, request: &str) -> Result<String> {
        self.0.get_mut().write_all(request.as_bytes())?;
        self.read_reply()
    }

    /// One request and its reply.
    pub fn ping(&mut self) -> Result<()> {
        self.send_ping()?;
        self.read_pong()
    }

    /// Any status but those with which kreach itself reports a failure.
    pub fn read_pong(&mut self) -> Result<()> {
        let head = self.read_reply()?;
        ensure!(!head.starts_with("http/1.1 5"), "{head}");
        Ok(())
    }

    /// Waits for the connection to end, and tells how.
    pub fn ending(&mut self) -> std::io::ErrorKind {
        self.0.fill_buf().err().map_or(std::io::ErrorKind::Other, |error| error.kind())
    }
}
