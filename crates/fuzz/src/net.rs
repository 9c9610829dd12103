//! Addresses, and the replies of someone else's proxy.

use std::io::Cursor;
use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::proxy::{Proxy, ProxyUrl};
use kreach_net::{Dial, Failure, Stream, Target};
use kreach_reach::hops::HopSpec;
use tokio::io::AsyncReadExt;

use crate::SECRET;

/// A target prints as something harmless that names it again. An address may be a misplaced secret.
pub(crate) fn addresses(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let proxy = ProxyUrl::parse(&text).map(|url| url.server().clone());
    for outcome in [text.parse(), Target::new(&text, 22), Target::of_url(&text), proxy] {
        match outcome {
            Ok(target) => {
                let shown = target.to_string();
                let is_harmless = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
                assert!(shown.bytes().all(is_harmless) && !shown.starts_with('-'), "{shown}");
                assert_eq!(shown.parse().ok(), Some(target));
            }
            Err(failure) => assert!(!failure.one_line().contains(SECRET), "{failure}"),
        }
    }
    if let Err(message) = text.parse::<HopSpec>() {
        assert!(!message.contains(SECRET), "{message}");
    }
}

/// Stands for the network: whoever is dialled says these bytes and hangs up.
struct Recording(Vec<u8>);

#[async_trait]
impl Dial for Recording {
    async fn dial(&self, _: &Target) -> Result<Stream, Failure> {
        Ok(Box::new(tokio::io::join(Cursor::new(self.0.clone()), tokio::io::sink())))
    }
}

/// Only a reply that says so opens a stream, and every byte after that reply belongs to the target.
pub(crate) fn proxy_client(data: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it needs nothing");
    let target = Target::new("api.invalid", 443).expect("it is valid");
    for (scheme, rest) in [("http", after_connect(data)), ("socks5", after_socks(data))] {
        let url = ProxyUrl::parse(&format!("{scheme}://user:password@proxy.invalid")).expect("it is valid");
        let received = runtime.block_on(async {
            let mut stream = Proxy::new(url, Arc::new(Recording(data.to_vec()))).dial(&target).await.ok()?;
            let mut received = Vec::new();
            stream.read_to_end(&mut received).await.ok().map(|_| received)
        });
        assert_eq!(received.as_deref(), rest, "{scheme}");
    }
}

fn after_connect(data: &[u8]) -> Option<&[u8]> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut reply = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = reply.parse(data).ok()? else { return None };
    (data.starts_with(b"HTTP/") && reply.code? / 100 == 2).then(|| &data[length..])
}

fn after_socks(data: &[u8]) -> Option<&[u8]> {
    let ([5, 0, reply @ ..] | [5, 2, _, 0, reply @ ..]) = data else { return None };
    match reply {
        [5, 0, _, 1, rest @ ..] => rest.get(4 + 2..),
        [5, 0, _, 4, rest @ ..] => rest.get(16 + 2..),
        [5, 0, _, 3, length, rest @ ..] => rest.get(usize::from(*length) + 2..),
        _ => None,
    }
}

/// A data frame that is read and written again gives the bytes that it started with.
pub(crate) fn iap_frame(data: &[u8]) {
    use kreach_google::iap::frame::{self, Frame};
    if let Some(Frame::Data(payload)) = Frame::decode(data.to_vec().into()) {
        assert!(data.starts_with(&frame::data(&payload)));
    }
}
