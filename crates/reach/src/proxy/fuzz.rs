//! Fuzzes what a client of the local proxy sends.

use std::io;

use futures_util::{FutureExt, stream};
use kreach_net::Target;
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;

use super::{Client, handshake};

/// The outcome is the same however the bytes are split, and nothing that follows the request is lost.
pub fn proxy_server(data: &[u8]) {
    let whole = outcome(data, usize::MAX, true);
    assert_eq!(whole, outcome(data, 1, true));
    assert_eq!(whole, outcome(data, 7, true));
    assert!(whole.iter().all(|(_, rest)| data.ends_with(rest)));
    assert!(outcome(data, usize::MAX, false).is_err(), "a stranger got in");
}

/// The target, and the bytes that are meant for it.
fn outcome(data: &[u8], piece: usize, admitted: bool) -> Result<(Target, Vec<u8>), String> {
    let pieces = StreamReader::new(stream::iter(data.chunks(piece).map(io::Result::Ok).collect::<Vec<_>>()));
    let mut socket = tokio::io::join(pieces, tokio::io::sink());
    let read = async {
        let request = handshake::read_from(&mut socket, |_, _, _| admitted.then(Client::default)).await;
        let mut request = request.map_err(|refusal| format!("{refusal:?}"))?;
        socket.read_to_end(&mut request.early).await.map_err(|error| error.to_string())?;
        Ok((request.target, request.early))
    };
    read.now_or_never().expect("memory is always ready")
}
