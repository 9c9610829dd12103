//! As much of SPDY/3.1 as a kubelet needs. Header blocks are not decoded, since client-go opens its streams in a fixed
//! order; and moby/spdystream, the only peer, has no flow control.

use std::sync::Arc;

use anyhow::Result;
use flate2::{Compress, Compression, FlushCompress};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Mutex;

const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const FIN: u8 = 1;

pub(crate) enum Event {
    Opened(u32),
    Data { stream: u32, bytes: Vec<u8>, last: bool },
}

pub(crate) struct Connection {
    reader: ReadHalf<TokioIo<Upgraded>>,
    headers: Compress,
    pub sender: Sender,
}

#[derive(Clone)]
pub(crate) struct Sender(Arc<Mutex<WriteHalf<TokioIo<Upgraded>>>>);

impl Connection {
    pub(crate) fn new(upgraded: Upgraded) -> Self {
        let (reader, writer) = tokio::io::split(TokioIo::new(upgraded));
        Self { reader, headers: Compress::new(Compression::fast(), true), sender: Sender(Arc::new(Mutex::new(writer))) }
    }

    /// Accepts every stream, and answers pings.
    pub(crate) async fn next(&mut self) -> Result<Event> {
        loop {
            let kind = self.reader.read_u32().await?;
            let flags_and_length = self.reader.read_u32().await?;
            let mut payload = vec![0; flags_and_length as usize & 0xff_ffff];
            self.reader.read_exact(&mut payload).await?;
            let stream = payload.first_chunk().copied().map(u32::from_be_bytes).unwrap_or_default();
            match kind {
                SYN_STREAM => {
                    let mut reply = Vec::with_capacity(64);
                    reply.extend(stream.to_be_bytes());
                    self.headers.compress_vec(&[0; 4], &mut reply, FlushCompress::Sync)?;
                    self.sender.frame(SYN_REPLY, 0, &reply).await?;
                    return Ok(Event::Opened(stream));
                }
                RST_STREAM => return Ok(Event::Data { stream, bytes: Vec::new(), last: true }),
                PING => self.sender.frame(PING, 0, &payload).await?,
                CONTROL.. => {}
                stream => {
                    return Ok(Event::Data { stream, bytes: payload, last: (flags_and_length >> 24) as u8 & FIN != 0 });
                }
            }
        }
    }
}

impl Sender {
    async fn frame(&self, kind: u32, flags: u8, payload: &[u8]) -> Result<()> {
        let head = [kind, u32::from(flags) << 24 | payload.len() as u32].map(u32::to_be_bytes).concat();
        let mut writer = self.0.lock().await;
        writer.write_all(&[&head, payload].concat()).await?;
        Ok(writer.flush().await?)
    }

    /// Sends all of `source`, and then the stream's end.
    pub(crate) async fn send(&self, stream: u32, mut source: impl AsyncRead + Unpin) -> Result<()> {
        let mut buffer = vec![0; 32 << 10];
        loop {
            match source.read(&mut buffer).await? {
                0 => return self.frame(stream, FIN, &[]).await,
                length => self.frame(stream, 0, &buffer[..length]).await?,
            }
        }
    }
}
