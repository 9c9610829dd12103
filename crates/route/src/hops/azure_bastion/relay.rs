//! Carries one stream over one WebSocket. Only the far end's own close reaches the reader as a clean end.

use std::fmt::Display;
use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kreach_net::Failure;
use kreach_net::websocket::{Message, WebSocket};
use kreach_os::lock;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::keep_alive::KeepAlive;
use crate::health::{Health, Limits, State};

const PIPE_BYTES: usize = 64 << 10;
/// The most that Microsoft's client sends at once, and so the most that Bastion is known to take.
const MESSAGE_BYTES: usize = 4096;
/// Bastion has no half-close. Once the client has finished, the far end is heard out until it pauses this long.
const LINGER: Duration = Duration::from_secs(2);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn closed() -> Failure {
    Failure::unreachable("the Bastion tunnel was closed")
}

/// How the stream ends once its bytes have been read. It is a failure until the far end says otherwise.
type Ending = Arc<Mutex<Result<(), Failure>>>;

/// The client's end.
pub(super) struct ClientEnd {
    pipe: DuplexStream,
    ending: Ending,
    _dropped: DropGuard,
}

pub(super) struct SocketEnd {
    pipe: DuplexStream,
    ending: Ending,
    dropped: CancellationToken,
}

pub(super) fn pair() -> (ClientEnd, SocketEnd) {
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    let dropped = CancellationToken::new();
    let ending = Arc::new(Mutex::new(Err(closed())));
    (
        ClientEnd { pipe: near, ending: ending.clone(), _dropped: dropped.clone().drop_guard() },
        SocketEnd { pipe: far, ending, dropped },
    )
}

/// What the two directions have seen, for the timers that end a stream.
#[derive(Default, Clone, Copy)]
struct Activity {
    messages_received: u64,
    data_received: u64,
    ping_unanswered: bool,
    /// The client is behind, so the socket is not being read, and its silence means nothing.
    delivering: bool,
    sending: bool,
}

impl SocketEnd {
    pub(super) async fn run(self, socket: WebSocket, keep_alive: &KeepAlive, questions: watch::Receiver<()>) {
        let (mut sink, source) = socket.split();
        let (mut from_client, mut to_client) = tokio::io::split(self.pipe);
        let activity = Mutex::default();
        let finished = async {
            if send(&mut from_client, &mut sink, questions, &activity).await.is_err() {
                // Reading tells how the socket ended.
                return pending().await;
            }
            self.dropped.run_until_cancelled(linger(&activity)).await;
        };
        let abandoned = async {
            self.dropped.cancelled().await;
            sleep(LINGER).await;
        };
        let ending = tokio::select! {
            () = finished => Err(closed()),
            () = abandoned => Err(closed()),
            ending = receive(source, &mut to_client, keep_alive, &activity) => ending,
            () = until_down(keep_alive, &activity) => Err(Failure::unreachable("the Bastion tunnel has stopped answering")),
        };
        // The reader looks at the ending as soon as the pipe is gone.
        *lock(&self.ending) = ending;
        drop((from_client, to_client));
        let goodbye = Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }));
        let _ = timeout(GOODBYE_TIMEOUT, async { (sink.send(goodbye).await, sink.flush().await) }).await;
    }
}

/// Returns when the client has no more to send.
async fn send(
    client: &mut ReadHalf<DuplexStream>,
    socket: &mut SplitSink<WebSocket, Message>,
    mut questions: watch::Receiver<()>,
    activity: &Mutex<Activity>,
) -> Result<(), Error> {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(4 * MESSAGE_BYTES);
        let messages = tokio::select! {
            read = client.read_buf(&mut buffer) => {
                if read? == 0 {
                    return Ok(());
                }
                let bytes = buffer.split().freeze();
                bytes.chunks(MESSAGE_BYTES).map(|chunk| Message::Binary(bytes.slice_ref(chunk))).collect()
            }
            Ok(()) = questions.changed() => {
                lock(activity).ping_unanswered = true;
                vec![Message::Ping(Bytes::new())]
            }
        };
        lock(activity).sending = true;
        socket.send_all(&mut futures_util::stream::iter(messages).map(Ok)).await?;
        lock(activity).sending = false;
    }
}

async fn receive(
    mut socket: SplitStream<WebSocket>,
    client: &mut WriteHalf<DuplexStream>,
    keep_alive: &KeepAlive,
    activity: &Mutex<Activity>,
) -> Result<(), Failure> {
    let broke = |cause: &dyn Display| Failure::unreachable(format!("the Bastion tunnel broke: {cause}"));
    loop {
        let message = socket.next().await.ok_or_else(closed)?;
        let message = message.map_err(|error| Failure::within(&error).cloned().unwrap_or_else(|| broke(&error)))?;
        keep_alive.answered();
        lock(activity).messages_received += 1;
        lock(activity).ping_unanswered = false;
        match message {
            Message::Close(Some(CloseFrame { code, reason })) if code != CloseCode::Normal => {
                return Err(broke(&format_args!("it was closed with code {code} {:?}", reason.as_str())));
            }
            Message::Close(_) => return Ok(()),
            Message::Binary(_) | Message::Text(_) => {
                lock(activity).delivering = true;
                // A client that has gone is noticed by the other direction, once its last bytes are out.
                let _ = client.write_all(&message.into_data()).await;
                lock(activity).data_received += 1;
                lock(activity).delivering = false;
            }
            _ => {}
        }
    }
}

async fn linger(activity: &Mutex<Activity>) {
    loop {
        let before = lock(activity).data_received;
        sleep(LINGER).await;
        let now = *lock(activity);
        if now.data_received == before && !now.delivering {
            return;
        }
    }
}

/// Returns when this socket has stayed silent although the Bastion answers, as it does when a NAT forgets its flow.
async fn until_down(keep_alive: &KeepAlive, activity: &Mutex<Activity>) {
    let mut answers = keep_alive.answers();
    let mut received = 0;
    let mut health = Health::new(Limits::bastion_socket(false));
    while health.state() != State::Down {
        health.tick().await;
        let now = *lock(activity);
        health.set_limits(Limits::bastion_socket(now.sending));
        let progressed = std::mem::replace(&mut received, now.messages_received) != received;
        if progressed || now.delivering || !(now.ping_unanswered || now.sending) {
            health.heard();
            answers.mark_unchanged();
        } else if answers.has_changed().is_ok_and(|changed| changed) {
            health.network_works();
        }
    }
}

impl AsyncRead for ClientEnd {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.pipe).poll_read(cx, buf))?;
        let at_end = room > 0 && buf.remaining() == room;
        Poll::Ready(if at_end { lock(&self.ending).clone().map_err(io::Error::other) } else { Ok(()) })
    }
}

impl AsyncWrite for ClientEnd {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let explain = |error, ending: &Ending| lock(ending).clone().err().map_or(error, io::Error::other);
        Pin::new(&mut self.pipe).poll_write(cx, buf).map_err(|error| explain(error, &self.ending))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio_tungstenite::tungstenite::protocol::Role;

    use super::*;
    use crate::health::TICK;

    /// A stream, and the Bastion's end of its socket.
    async fn tunnel(keep_alive: &Arc<KeepAlive>) -> (ClientEnd, WebSocket) {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        let (near, far) = pair();
        let socket = WebSocket::from_raw_socket(Box::new(ours), Role::Client, None).await;
        let questions = keep_alive.listen();
        let keep_alive = keep_alive.clone();
        tokio::spawn(async move { far.run(socket, &keep_alive, questions).await });
        (near, WebSocket::from_raw_socket(Box::new(theirs), Role::Server, None).await)
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_normal_close_is_a_clean_end() {
        for code in [Some(CloseCode::Normal), Some(CloseCode::Error), None] {
            let (mut near, mut bastion) = tunnel(&Arc::default()).await;
            bastion.send(Message::binary("part")).await.unwrap();
            if let Some(code) = code {
                bastion.close(Some(CloseFrame { code, reason: "".into() })).await.unwrap();
            }
            drop(bastion);
            let mut read = Vec::new();
            assert_eq!(near.read_to_end(&mut read).await.is_ok(), code == Some(CloseCode::Normal), "{code:?}");
            assert_eq!(read, b"part");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_has_finished_sending_still_gets_its_reply_and_then_the_socket_is_closed() {
        let (mut near, mut bastion) = tunnel(&Arc::default()).await;
        near.write_all(&[7; 5000]).await.unwrap();
        near.shutdown().await.unwrap();
        for _ in 0..5 {
            sleep(LINGER / 2).await;
            bastion.send(Message::binary("x")).await.unwrap();
        }
        let mut read = Vec::new();
        assert!(near.read_to_end(&mut read).await.is_err());
        assert_eq!(read, b"xxxxx");
        let sent: Vec<_> = bastion.take(3).map(Result::unwrap).collect().await;
        assert_eq!((sent[0].len(), sent[1].len(), sent[2].is_close()), (MESSAGE_BYTES, 904, true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_socket_is_given_up_only_once_the_bastion_answers_elsewhere() {
        let keep_alive = Arc::default();
        let (mut near, _silent) = tunnel(&keep_alive).await;
        assert!(timeout(Duration::from_secs(100), keep_alive.ask()).await.is_err());
        assert!(near.read_u8().now_or_never().is_none());
        keep_alive.answered();
        assert_eq!(near.read_u8().await.unwrap_err().to_string(), "the Bastion tunnel has stopped answering");
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_reading_does_not_condemn_its_socket() {
        let keep_alive = Arc::default();
        let (mut near, mut bastion) = tunnel(&keep_alive).await;
        bastion.send(vec![1; PIPE_BYTES * 2].into()).await.unwrap();
        for _ in 0..1000 {
            let _ = timeout(TICK, keep_alive.ask()).await;
            keep_alive.answered();
        }
        assert_eq!(near.read_exact(&mut vec![0; PIPE_BYTES * 2]).await.unwrap(), PIPE_BYTES * 2);
    }
}
