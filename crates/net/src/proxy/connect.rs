//! The client side of HTTP CONNECT (RFC 9110 section 9.3.6).

use base64::prelude::*;
use secrecy::ExposeSecret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Login, Refusal};
use crate::{Stream, Target};

const MAX_HEAD_BYTES: usize = 16 << 10;

pub(super) async fn request(stream: &mut Stream, target: &Target, login: Option<&Login>) -> Result<(), Refusal> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    if let Some(Login { user, password }) = login {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{}", password.expose_secret()));
        request += &format!("Proxy-Authorization: Basic {encoded}\r\n");
    }
    stream.write_all(format!("{request}\r\n").as_bytes()).await?;
    stream.flush().await?;

    // A byte at a time: what follows the head belongs to the target, and an SSH server speaks first.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        head.push(stream.read_u8().await?);
        if head.len() > MAX_HEAD_BYTES || !head.iter().zip(b"HTTP/").all(|(got, wanted)| got == wanted) {
            return Err(Refusal::Protocol);
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut reply = httparse::Response::new(&mut headers);
    reply.parse(&head).map_err(|_| Refusal::Protocol)?;
    match reply.code.ok_or(Refusal::Protocol)? {
        200..=299 => Ok(()),
        407 => Err(Refusal::Login),
        code => Err(Refusal::Target(format!("{code} {}", reply.reason.unwrap_or_default()))),
    }
}
