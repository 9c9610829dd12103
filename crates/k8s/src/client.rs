//! A Kubernetes client with limits on its kubeconfig and on the API server's replies, which kube itself does not have.

use futures_util::StreamExt;
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kreach_net::http::MAX_REPLY_BYTES;
use kreach_net::{Failure, causes, refuse_oversized};
use kube::Client;
use kube::client::Body;

const MAX_EVENT_BYTES: usize = 16 << 20;

/// The client of the current context, or of this pod.
pub async fn default_client() -> Result<Client, Failure> {
    let at_home = || Some(std::env::home_dir()?.join(".kube/config").into());
    let files = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()).or_else(at_home).unwrap_or_default();
    std::env::split_paths(&files).try_for_each(|path| refuse_oversized(&path))?;
    Client::try_default().await.map(with_reply_limits).map_err(|error| Failure::invalid(causes(&error)))
}

/// The same client, which fails a reply of over 64 MiB. A watch has no limit in all, and one of 16 MiB for each event.
fn with_reply_limits(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
            let reply = client.send(request).await?;
            let mut limiter = SizeLimiter { per_event: is_watch && reply.status().is_success(), bytes: 0 };
            let count = move |data: kube::Result<bytes::Bytes>| -> Result<_, tower::BoxError> {
                let data = data?;
                limiter.count(&data)?;
                Ok(Frame::data(data))
            };
            Ok::<_, kube::Error>(reply.map(|body| StreamBody::new(body.into_data_stream().map(count))))
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

struct SizeLimiter {
    /// Each event of a watch is one line.
    per_event: bool,
    bytes: usize,
}

impl SizeLimiter {
    fn count(&mut self, data: &[u8]) -> Result<(), Failure> {
        if !self.per_event {
            return self.add(data.len(), "a reply", MAX_REPLY_BYTES);
        }
        for line in data.split_inclusive(|byte| *byte == b'\n') {
            self.add(line.len(), "a watch event", MAX_EVENT_BYTES)?;
            if line.ends_with(b"\n") {
                self.bytes = 0;
            }
        }
        Ok(())
    }

    fn add(&mut self, bytes: usize, what: &str, limit: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        if self.bytes > limit {
            return Err(Failure::invalid(format!("{what} from the API server is larger than {} MiB", limit >> 20)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use futures_util::stream;

    use super::*;

    /// Reads a reply of 70 chunks of 1 MiB, each ending in `last`.
    async fn read(query: &str, status: u16, last: u8) -> Result<(), String> {
        let chunk = Bytes::from([vec![b' '; (1 << 20) - 1], vec![last]].concat());
        let server = tower::service_fn(move |_| {
            let frames = stream::repeat(chunk.clone()).take(70).map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
            std::future::ready(http::Response::builder().status(status).body(StreamBody::new(frames)))
        });
        let client = with_reply_limits(Client::new(server, "default"));
        let reply = client.send(Request::get(format!("/api/v1/pods?{query}")).body(Body::empty()).unwrap()).await;
        let read = reply.unwrap().into_body().collect_bytes().await;
        read.map(drop).map_err(|error| crate::api_failure("list pods", &error).message)
    }

    #[tokio::test]
    async fn a_reply_has_a_limit_in_all_and_a_watch_for_each_event() {
        let too_large = Err("a reply from the API server is larger than 64 MiB".to_owned());
        assert_eq!(read("limit=500", 200, b'\n').await, too_large);
        assert_eq!(read("&watch=true", 500, b'\n').await, too_large);
        assert_eq!(read("&watch=true", 200, b'\n').await, Ok(()));
        assert!(read("&watch=true", 200, b' ').await.unwrap_err().starts_with("a watch event"));
    }
}
