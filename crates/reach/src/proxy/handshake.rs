//! The server side of HTTP CONNECT (RFC 9110) and SOCKS5 (RFC 1928, RFC 1929), told apart by their first byte.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use base64::prelude::*;
use kreach_net::{Failure, FailureKind, Io, Target};
use socket2::SockRef;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Client, Password};

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_REASON_CHARS: usize = 600;
const SOCKS: u8 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Socks,
    /// Nothing can be said to the client: a forwarded port, or SOCKS before its request.
    Plain,
}

pub(super) struct Request {
    pub protocol: Protocol,
    pub target: Target,
    pub client: Client,
    /// What the client sent without waiting for the reply.
    pub early: Vec<u8>,
}

#[derive(Debug)]
pub(super) enum Refusal {
    Malformed,
    TooLarge,
    Silent,
    NotConnect,
    Stranger,
    /// The target is not one that the proxy goes to.
    Forbidden(Failure),
    Failed(Failure),
}

impl From<io::Error> for Refusal {
    fn from(_: io::Error) -> Self {
        Self::Malformed
    }
}

impl Refusal {
    pub(super) fn failure(&self) -> Failure {
        match self {
            Self::Malformed => Failure::invalid("expected HTTP CONNECT HOST:PORT, or SOCKS5"),
            Self::TooLarge => Failure::invalid(format!("the request is larger than {MAX_REQUEST_BYTES} bytes")),
            Self::Silent => Failure::invalid("no request came in time"),
            Self::NotConnect => Failure::invalid("only CONNECT is served").with_hint("use an https URL"),
            Self::Stranger => Failure::denied("this proxy needs its password").with_hint("use the URL in KREACH_PROXY"),
            Self::Forbidden(failure) | Self::Failed(failure) => failure.clone(),
        }
    }

    /// The HTTP status, and the SOCKS reply code.
    fn codes(&self) -> (u16, u8) {
        match self {
            Self::Malformed => (400, 8),
            Self::TooLarge => (431, 1),
            Self::Silent => (408, 6),
            Self::NotConnect => (405, 7),
            Self::Stranger => (407, 2),
            Self::Forbidden(_) => (403, 2),
            Self::Failed(failure) if failure.kind == FailureKind::Rejected => (502, 5),
            Self::Failed(_) => (502, 3),
        }
    }
}

pub(super) async fn read(socket: &mut TcpStream, password: &Password) -> Result<Request, (Protocol, Refusal)> {
    read_from(socket, |user, given, socket| password.admit(user, given, socket)).await
}

/// Decides on a user name and a password that came over this socket.
pub(super) trait Admit<S>: Fn(&[u8], &[u8], &S) -> Option<Client> {}

impl<S, F: Fn(&[u8], &[u8], &S) -> Option<Client>> Admit<S> for F {}

pub(super) async fn read_from<S: Io>(socket: &mut S, admit: impl Admit<S>) -> Result<Request, (Protocol, Refusal)> {
    match socket.read_u8().await {
        Ok(SOCKS) => {
            let client = socks_login(socket, admit).await.map_err(|refusal| (Protocol::Plain, refusal))?;
            let target = socks_target(socket).await.map_err(|refusal| (Protocol::Socks, refusal))?;
            Ok(Request { protocol: Protocol::Socks, target, client, early: Vec::new() })
        }
        Ok(first) => read_http(socket, first, admit).await.map_err(|refusal| (Protocol::Http, refusal)),
        Err(error) => Err((Protocol::Plain, error.into())),
    }
}

async fn read_http<S: Io>(socket: &mut S, first: u8, admit: impl Admit<S>) -> Result<Request, Refusal> {
    let mut received = vec![first];
    loop {
        if let Some((head, length)) = parse_http(&received)? {
            let (user, given) = head.login.split_at(head.login.iter().position(|byte| *byte == b':').unwrap_or(0));
            let client = admit(user, given.get(1..).unwrap_or_default(), socket).ok_or(Refusal::Stranger)?;
            return Ok(Request {
                protocol: Protocol::Http,
                target: head.target,
                client,
                early: received.split_off(length),
            });
        }
        let room = MAX_REQUEST_BYTES - received.len();
        if room == 0 {
            return Err(Refusal::TooLarge);
        }
        received.reserve(room.min(512));
        if (&mut *socket).take(room as u64).read_buf(&mut received).await? == 0 {
            return Err(Refusal::Malformed);
        }
    }
}

struct Head {
    target: Target,
    /// `user:password`, or nothing.
    login: Vec<u8>,
}

/// The head and its length, once it is complete.
fn parse_http(received: &[u8]) -> Result<Option<(Head, usize)>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(received) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Refusal::TooLarge),
        Err(_) => return Err(Refusal::Malformed),
    };
    if request.method != Some("CONNECT") {
        return Err(Refusal::NotConnect);
    }
    let target = request.path.and_then(|path| path.parse().ok()).ok_or(Refusal::Malformed)?;
    let header = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("proxy-authorization"));
    let login = header.and_then(|header| {
        let (scheme, encoded) = header.value.split_at_checked(6)?;
        BASE64_STANDARD.decode(encoded.trim_ascii()).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))
    });
    Ok(Some((Head { target, login: login.unwrap_or_default() }, length)))
}

async fn socks_login<S: Io>(socket: &mut S, admit: impl Admit<S>) -> Result<Client, Refusal> {
    let methods = counted(socket).await?;
    let (client, accepted, refused) = if methods.contains(&2) {
        socket.write_all(&[SOCKS, 2]).await?;
        socket.read_u8().await?;
        let user = counted(socket).await?;
        let given = counted(socket).await?;
        (admit(&user, &given, socket), [1, 0], [1, 1])
    } else {
        (admit(b"", b"", socket).filter(|_| methods.contains(&0)), [SOCKS, 0], [SOCKS, 0xff])
    };
    socket.write_all(if client.is_some() { &accepted } else { &refused }).await?;
    client.ok_or(Refusal::Stranger)
}

async fn socks_target(socket: &mut impl Io) -> Result<Target, Refusal> {
    let [version, command, _, kind] = socket.read_u32().await?.to_be_bytes();
    let host = match (version, kind) {
        (SOCKS, 1) => Ipv4Addr::from_bits(socket.read_u32().await?).to_string(),
        (SOCKS, 3) => String::from_utf8_lossy(&counted(socket).await?).into_owned(),
        (SOCKS, 4) => Ipv6Addr::from_bits(socket.read_u128().await?).to_string(),
        _ => return Err(Refusal::Malformed),
    };
    let target = Target::new(&host, socket.read_u16().await?).map_err(|_| Refusal::Malformed);
    if command == 1 { target } else { Err(Refusal::NotConnect) }
}

async fn counted(socket: &mut impl Io) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; socket.read_u8().await?.into()];
    socket.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn socks_reply(code: u8) -> Vec<u8> {
    vec![SOCKS, code, 0, 1, 0, 0, 0, 0, 0, 0]
}

pub(super) async fn accept(socket: &mut TcpStream, protocol: Protocol) -> io::Result<()> {
    match protocol {
        Protocol::Http => socket.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await,
        Protocol::Socks => socket.write_all(&socks_reply(0)).await,
        Protocol::Plain => Ok(()),
    }
}

pub(super) async fn refuse(mut socket: TcpStream, protocol: Protocol, refusal: &Refusal) {
    let (status, code) = refusal.codes();
    let reply = match (protocol, refusal) {
        (Protocol::Http, _) => http_refusal(status, &refusal.failure()).into_bytes(),
        (Protocol::Socks, _) => socks_reply(code),
        (Protocol::Plain, Refusal::Stranger) => Vec::new(),
        (Protocol::Plain, _) => return,
    };
    let _ = SockRef::from(&socket).set_linger(None);
    // Closing with input unread would reset the connection, and the client might lose the reply.
    let _ = tokio::time::timeout(Duration::from_secs(1), async {
        socket.write_all(&reply).await?;
        socket.shutdown().await?;
        io::copy(&mut socket.take(1 << 20), &mut io::sink()).await
    })
    .await;
}

/// kubectl prints the reason phrase and drops the body, so the phrase carries the whole explanation.
fn http_refusal(status: u16, failure: &Failure) -> String {
    let printable = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
    let reason: String =
        format!("kreach: {}", failure.one_line()).chars().map(printable).take(MAX_REASON_CHARS).collect();
    let challenge = if status == 407 { "Proxy-Authenticate: Basic realm=\"kreach\"\r\n" } else { "" };
    format!(
        "HTTP/1.1 {status} {reason}\r\n{challenge}Connection: close\r\nContent-Length: {}\r\n\r\n{reason}\n",
        reason.len() + 1
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failures_text_cannot_add_a_header() {
        let reply = http_refusal(502, &Failure::unreachable("a\r\nSet-Cookie: b\u{1b}é"));
        assert!(reply.starts_with("HTTP/1.1 502 kreach: a Set-Cookie: b??\r\nConnection: close\r\n"), "{reply}");
    }

    #[test]
    fn a_request_is_incomplete_until_its_last_byte_and_damage_never_panics() {
        let request = b"CONNECT [::1]:443 HTTP/1.1\r\nproxy-authorization: Basic dTpw\r\n\r\n";
        assert!((0..request.len()).all(|length| matches!(parse_http(&request[..length]), Ok(None))));
        let (head, length) = parse_http(request).unwrap().unwrap();
        assert_eq!((head.target.to_string(), head.login, length), ("[::1]:443".into(), b"u:p".into(), request.len()));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut damaged = request.to_vec();
            damaged[random.usize(..request.len())] = random.u8(..);
            if let Ok(Some((head, _))) = parse_http(&damaged) {
                assert!(head.target.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
