//! Opens a WebSocket over any [`Connector`]. What its messages mean is up to the caller.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Response, Uri};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Error;
pub use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::http::Connector;
use crate::{Failure, Stream};

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub type WebSocket = WebSocketStream<Stream>;

#[derive(Debug)]
pub enum UpgradeError {
    /// The server answered with this instead of switching protocols.
    Refused(Box<Response<Bytes>>),
    Failed(Failure),
}

/// Limits for a peer's messages, and small buffers, since many sockets may be open.
pub fn config() -> WebSocketConfig {
    WebSocketConfig::default().read_buffer_size(16 << 10).max_message_size(Some(MAX_MESSAGE_BYTES))
}

/// Errors name only the host, because such URLs often hold a token.
pub fn connect<'a>(
    connector: &'a Connector,
    uri: &'a Uri,
    headers: HeaderMap,
) -> BoxFuture<'a, Result<WebSocket, UpgradeError>> {
    Box::pin(async move {
        let failed = |cause: &dyn std::fmt::Display| {
            let host = uri.host().unwrap_or("the server");
            UpgradeError::Failed(Failure::unreachable(format!("cannot open a WebSocket to {host}: {cause}")))
        };
        let mut request = uri.into_client_request().map_err(|_| failed(&"its URL is not valid"))?;
        request.headers_mut().extend(headers);
        let stream = connector.connect(uri).await.map_err(UpgradeError::Failed)?;
        let upgrade = tokio_tungstenite::client_async_with_config(request, stream, Some(config()));
        match tokio::time::timeout(UPGRADE_TIMEOUT, upgrade).await {
            Ok(Ok((socket, _))) => Ok(socket),
            Ok(Err(Error::Http(reply))) => {
                Err(UpgradeError::Refused(Box::new(reply.map(|body| body.unwrap_or_default().into()))))
            }
            Ok(Err(error)) => Err(failed(&error)),
            Err(_) => Err(failed(&"it did not answer")),
        }
    })
}
