//! Opens a WebSocket to the API server, sends the caller's messages, and turns the server's into frames.

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http::StatusCode;
use kreach_net::http::Connector;
use kreach_net::websocket::{self, Message, UpgradeError, WebSocket};
use tokio::sync::mpsc::Sender;

use crate::wire::{Ending, Frame, Head, Headers, Problem, ProblemKind};

const NORMAL_CLOSURE: u16 = 1000;

/// Sends every frame but the last, which the result describes. `room` is how many bytes of frames the reply can hold.
pub(crate) async fn exchange(
    connector: &Connector,
    request: http::Request<Bytes>,
    messages: Vec<Bytes>,
    room: usize,
    frames: &Sender<Frame>,
) -> Result<Ending, Problem> {
    let head = |status: StatusCode| Frame::Head(Head { status: status.as_u16(), headers: Headers::default() });
    let url = request.uri().to_string().replacen("https:", "wss:", 1).parse().map_err(|error| broken(&error))?;
    match websocket::connect(connector, &url, request.into_parts().0.headers).await {
        Ok(socket) => {
            send(frames, head(StatusCode::SWITCHING_PROTOCOLS)).await?;
            converse(socket, messages, room, frames).await
        }
        Err(UpgradeError::Refused(reply)) => {
            send(frames, head(reply.status())).await?;
            send(frames, Frame::Data(reply.into_body())).await.map(|()| Ending::Complete)
        }
        Err(UpgradeError::Failed(failure)) => Err(Problem::new(ProblemKind::Interrupted, failure)),
    }
}

async fn converse(
    socket: WebSocket,
    messages: Vec<Bytes>,
    mut room: usize,
    frames: &Sender<Frame>,
) -> Result<Ending, Problem> {
    let (mut outgoing, mut incoming) = socket.split();
    let write = async {
        // The server may finish without reading everything, and its messages say how that went.
        let _ = outgoing.send_all(&mut stream::iter(messages).map(|data| Ok(Message::Binary(data)))).await;
        std::future::pending().await
    };
    let read = async {
        loop {
            match incoming.next().await.ok_or_else(|| broken(&"it was not closed"))?.map_err(|error| broken(&error))? {
                Message::Binary(data) => {
                    let too_large =
                        || Problem::new(ProblemKind::TooLarge, "the output is too large for a plain Invoke");
                    room = room.checked_sub(Frame::size_of_data(data.len())).ok_or_else(too_large)?;
                    send(frames, Frame::Data(data)).await?;
                }
                Message::Close(Some(close)) if u16::from(close.code) != NORMAL_CLOSURE => {
                    return Err(broken(&format!("it was closed with code {}", close.code)));
                }
                Message::Close(_) => return Ok(Ending::Complete),
                _ => {}
            }
        }
    };
    tokio::select! {
        ending = read => ending,
        never = write => never,
    }
}

async fn send(frames: &Sender<Frame>, frame: Frame) -> Result<(), Problem> {
    frames.send(frame).await.map_err(|_| Problem::new(ProblemKind::Interrupted, "Lambda stopped taking the reply"))
}

fn broken(cause: &dyn std::fmt::Display) -> Problem {
    Problem::new(ProblemKind::Interrupted, format!("the WebSocket to the API server broke: {cause}"))
}
