//! The client side of SOCKS5 (RFC 1928), with passwords (RFC 1929).

use std::net::IpAddr;

use secrecy::ExposeSecret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Login, Refusal};
use crate::{Stream, Target};

pub(super) async fn request(stream: &mut Stream, target: &Target, login: Option<&Login>) -> Result<(), Refusal> {
    let greeting: &[u8] = if login.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] };
    match (exchange(stream, greeting).await?, login) {
        ([5, 0], _) => {}
        ([5, 2], Some(Login { user, password })) => {
            let message = [vec![1], counted(user)?, counted(password.expose_secret())?].concat();
            if !matches!(exchange(stream, &message).await?, [_, 0]) {
                return Err(Refusal::Login);
            }
        }
        ([5, _], _) => return Err(Refusal::Login),
        _ => return Err(Refusal::Protocol),
    }

    let address = match target.host().parse() {
        Ok(IpAddr::V4(address)) => [&[1], &address.octets()[..]].concat(),
        Ok(IpAddr::V6(address)) => [&[4], &address.octets()[..]].concat(),
        Err(_) => [vec![3], counted(target.host())?].concat(),
    };
    let message = [&[5, 1, 0], &address[..], &target.port().to_be_bytes()].concat();
    let bound_length = match exchange(stream, &message).await? {
        [5, 0, _, 1] => 4,
        [5, 0, _, 4] => 16,
        [5, 0, _, 3] => stream.read_u8().await?.into(),
        [5, code @ 1..=255, _, _] => return Err(Refusal::Target(reason(code).to_owned())),
        _ => return Err(Refusal::Protocol),
    };
    stream.read_exact(&mut vec![0; bound_length + 2]).await?;
    Ok(())
}

async fn exchange<const N: usize>(stream: &mut Stream, message: &[u8]) -> Result<[u8; N], Refusal> {
    stream.write_all(message).await?;
    stream.flush().await?;
    let mut reply = [0; N];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

/// Only a login can be too long, since a [`Target`]'s host never is.
fn counted(text: &str) -> Result<Vec<u8>, Refusal> {
    let length = u8::try_from(text.len()).map_err(|_| Refusal::Login)?;
    Ok([&[length], text.as_bytes()].concat())
}

fn reason(code: u8) -> &'static str {
    match code {
        2 => "not allowed by its rules",
        3 => "network unreachable",
        4 => "host unreachable",
        5 => "connection refused",
        6 => "timed out",
        7 | 8 => "request not supported",
        _ => "general failure",
    }
}
