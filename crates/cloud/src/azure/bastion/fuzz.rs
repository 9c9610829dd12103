//! Fuzzes a Bastion's answer to the WebSocket handshake.

use futures_util::StreamExt;
use kreach_net::Failure;
use tokio::io::{self, AsyncWriteExt};

/// The first message or error is the same however the bytes are split.
pub fn upgrade(data: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it needs nothing");
    assert_eq!(runtime.block_on(first_event(data, 1 << 16)), runtime.block_on(first_event(data, 7)));
}

async fn first_event(data: &[u8], piece: usize) -> String {
    let (near, mut far) = io::duplex(piece);
    let answer = async move { far.write_all(data).await };
    let read = async {
        let stream = Box::new(io::join(near, io::sink()));
        let explain = |reply: &http::Response<_>| Failure::unreachable(format!("{reply:?}"));
        match super::upgrade::upgrade(stream, "bastion.invalid", "/", Box::new(explain)).await {
            Ok(mut socket) => format!("{:?}", socket.next().await),
            Err(error) => error.to_string(),
        }
    };
    tokio::join!(answer, read).1
}
