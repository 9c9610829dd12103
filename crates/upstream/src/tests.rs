//! The pool against an HTTP/2 server in memory, on a paused clock.

use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use http::{Request, Response};
use kreach_net::Failure;
use kreach_net::http::HttpError;
use kreach_route::health::State;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::{Body, Key, Lease, Opened, Pool, Protocol};

struct Site {
    pool: Pool,
    far_ends: mpsc::UnboundedSender<DuplexStream>,
    /// The number of the connection, and a way to answer.
    requests: mpsc::UnboundedReceiver<(usize, SendResponse<Bytes>)>,
}

impl Site {
    /// The path of a request tells the server what to do with its connection.
    fn new() -> Self {
        let (far_ends, mut accepted) = mpsc::unbounded_channel::<DuplexStream>();
        let (received, requests) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            for number in 0.. {
                let Some(stream) = accepted.recv().await else { return };
                let received = received.clone();
                tokio::spawn(async move {
                    let mut server =
                        h2::server::Builder::new().max_concurrent_streams(3).handshake(stream).await.unwrap();
                    while let Some(Ok((request, respond))) = server.accept().await {
                        received.send((number, respond)).unwrap();
                        match request.uri().path() {
                            "/go-away" => server.graceful_shutdown(),
                            "/hang" => std::future::pending().await,
                            "/crash" => return,
                            _ => {}
                        }
                    }
                });
            }
        });
        Self { pool: Pool::default(), far_ends, requests }
    }

    async fn lease(&self, key: &Key) -> Lease {
        let open = async {
            let (near, far) = tokio::io::duplex(1 << 16);
            self.far_ends.send(far).unwrap();
            Ok::<_, Failure>(Opened { stream: Box::new(near), protocol: Protocol::Http2 })
        };
        self.pool.lease(key, open).await.unwrap()
    }

    /// The connection that it took, the server's end of the reply, and the client's.
    async fn begin(&mut self, key: &Key, path: &str) -> (usize, h2::SendStream<Bytes>, Body) {
        let sending = tokio::spawn(self.lease(key).await.send(request(path)));
        let (number, mut respond) = self.requests.recv().await.unwrap();
        let reply = respond.send_response(Response::new(()), false).unwrap();
        (number, reply, sending.await.unwrap().unwrap().into_body())
    }
}

fn request(path: &str) -> Request<Bytes> {
    Request::post(format!("https://api{path}")).body(Bytes::new()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn requests_share_a_connection_up_to_the_servers_limit_and_never_across_certificates() {
    let mut site = Site::new();
    let mut open = Vec::new();
    for key in [None, None, Some("ana".into()), None, None, Some("bob".into())] {
        open.push(site.begin(&key, "/").await);
    }
    assert_eq!(open.iter().map(|(number, ..)| *number).collect::<Vec<_>>(), [0, 0, 1, 0, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn after_a_goaway_a_reply_is_finished_and_the_next_request_is_known_not_to_be_sent() {
    let mut site = Site::new();
    let (_, mut reply, mut body) = site.begin(&None, "/go-away").await;
    sleep(Duration::from_millis(10)).await;
    assert!(matches!(site.lease(&None).await.send(request("/")).await, Err(HttpError::NotSent(_))));
    assert_eq!(site.begin(&None, "/").await.0, 1);
    reply.send_data("end".into(), true).unwrap();
    assert_eq!(body.next().await.unwrap(), Some("end".into()));
    assert_eq!(body.next().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn only_a_refused_stream_counts_as_not_sent() {
    for (reason, is_not_sent) in [(Reason::REFUSED_STREAM, true), (Reason::INTERNAL_ERROR, false)] {
        let mut site = Site::new();
        let sending = tokio::spawn(site.lease(&None).await.send(request("/")));
        site.requests.recv().await.unwrap().1.send_reset(reason);
        assert_eq!(matches!(sending.await.unwrap(), Err(HttpError::NotSent(_))), is_not_sent, "{reason}");
    }
    let site = Site::new();
    assert!(matches!(site.lease(&None).await.send(request("/crash")).await, Err(HttpError::Interrupted(_))));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_cut_never_ends_cleanly() {
    let mut site = Site::new();
    let (_, mut reply, mut body) = site.begin(&None, "/").await;
    reply.send_reset(Reason::NO_ERROR);
    assert!(body.next().await.is_err());

    let (_, _reply, mut body) = site.begin(&None, "/").await;
    assert!(site.lease(&None).await.send(request("/crash")).await.is_err());
    assert!(body.next().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_gets_no_new_request_and_is_closed_once_another_works() {
    let mut site = Site::new();
    let lease = site.lease(&None).await;
    let mut state = lease.state();
    let hanging = tokio::spawn(lease.send(request("/hang")));
    let _unanswered = site.requests.recv().await;
    state.wait_for(|state| *state == State::Suspect).await.unwrap();
    sleep(Duration::from_millis(10)).await;
    assert_eq!(site.begin(&None, "/").await.0, 1);
    let failed = tokio::time::timeout(Duration::from_secs(20), hanging).await.unwrap().unwrap();
    assert!(matches!(failed, Err(HttpError::Interrupted(_))));
}

#[tokio::test(start_paused = true)]
async fn a_download_has_its_connection_to_itself_until_it_pauses() {
    let mut site = Site::new();
    let (_, mut reply, mut body) = site.begin(&None, "/").await;
    reply.send_data(vec![0; 2 << 20].into(), false).unwrap();
    let mut received = 0;
    while received < 2 << 20 {
        received += body.next().await.unwrap().unwrap().len();
    }
    site.pool.spare_wanted().await;
    assert_eq!(site.begin(&None, "/").await.0, 1);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(site.begin(&None, "/").await.0, 0);
}
