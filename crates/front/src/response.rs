//! The client's end of a reply that a task produces over time.

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use kreach_net::Failure;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub type Body = UnsyncBoxBody<Bytes, Failure>;

pub fn whole(response: Response<Bytes>) -> Response<Body> {
    response.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync())
}

/// Runs `produce` for as long as the client listens. Unless it returns `Ok`, the client's connection is aborted.
pub(crate) async fn respond<F>(produce: impl FnOnce(ResponseSender) -> F) -> Result<Response<Body>, Failure>
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (head, headed) = oneshot::channel();
    let (body, pieces) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(produce(ResponseSender { head: Some(head), body })));
    let broken = || Failure::unreachable("the reply broke off");
    let head = headed.await.map_err(|_| broken())?;
    let pieces = stream::try_unfold((pieces, task), move |(mut pieces, task)| async move {
        match pieces.recv().await {
            Some(piece) => Ok(Some((Frame::data(piece), (pieces, task)))),
            None => task.await.map_err(|_| broken())?.map(|()| None),
        }
    });
    Ok(head.map(|()| StreamBody::new(pieces).boxed_unsync()))
}

pub(crate) struct ResponseSender {
    head: Option<oneshot::Sender<Response<()>>>,
    body: mpsc::Sender<Bytes>,
}

impl ResponseSender {
    pub(crate) fn is_open(&self) -> bool {
        self.head.is_none()
    }

    /// Sends the status and headers, unless some have been sent.
    pub(crate) fn open(&mut self, head: Response<()>) {
        let _ = self.head.take().map(|sender| sender.send(head));
    }

    /// The same for a reply that is joined from several, and so is not as long as the first of them says.
    pub(crate) fn open_endless(&mut self, mut head: Response<()>) {
        head.headers_mut().remove(CONTENT_LENGTH);
        self.open(head);
    }

    /// If the client has gone, the task is about to be aborted.
    pub(crate) async fn send(&self, piece: Bytes) {
        let _ = self.body.send(piece).await;
    }

    /// Gives the client a whole response instead, which must come before [`ResponseSender::open`].
    pub(crate) async fn answer(mut self, response: Response<Bytes>) {
        let (head, body) = response.into_parts();
        self.open(Response::from_parts(head, ()));
        self.send(body).await;
    }
}
