//! An agent's connections to its target. As in the real agent, they are dialled one at a time with no timeout, have no
//! half-close, and share smux's one receive buffer.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

const SMUX_BUFFER_BYTES: usize = 4 << 20;

/// What tests can see of an agent.
#[derive(Default)]
pub(super) struct Counters {
    pub bytes_down: AtomicUsize,
    unread: AtomicUsize,
}

impl Counters {
    pub(super) fn is_buffer_full(&self) -> bool {
        self.unread.load(Ordering::Relaxed) >= SMUX_BUFFER_BYTES
    }
}

/// Data that takes up room in the buffer until its target has read it or gone.
struct Unread(Vec<u8>, Arc<Counters>);

impl Drop for Unread {
    fn drop(&mut self) {
        self.1.unread.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

pub(super) enum FromTarget {
    Frame(Vec<u8>),
    DialFailed,
}

pub(super) struct Targets {
    pub events: mpsc::Receiver<FromTarget>,
    report: mpsc::Sender<FromTarget>,
    drops_packets: bool,
    counters: Arc<Counters>,
    streams: HashMap<u32, mpsc::UnboundedSender<Unread>>,
    dialling: Arc<Mutex<()>>,
    tasks: JoinSet<()>,
}

fn frame(command: u8, stream: u32, data: &[u8]) -> FromTarget {
    FromTarget::Frame([&[1, command], &(data.len() as u16).to_le_bytes()[..], &stream.to_le_bytes(), data].concat())
}

impl Targets {
    pub(super) fn new(drops_packets: bool, counters: Arc<Counters>) -> Self {
        let (report, events) = mpsc::channel(1);
        let streams = HashMap::new();
        Self { events, report, drops_packets, counters, streams, dialling: Arc::default(), tasks: JoinSet::new() }
    }

    pub(super) fn write(&self, stream: u32, data: Vec<u8>) {
        self.counters.unread.fetch_add(data.len(), Ordering::Relaxed);
        let data = Unread(data, self.counters.clone());
        if let Some(target) = self.streams.get(&stream) {
            let _ = target.send(data);
        }
    }

    pub(super) fn close(&mut self, stream: u32) {
        self.streams.remove(&stream);
    }

    pub(super) fn dial(&mut self, stream: u32, address: SocketAddr) {
        let (sender, to_target) = mpsc::unbounded_channel();
        self.streams.insert(stream, sender);
        while self.tasks.try_join_next().is_some() {}
        let report = self.report.clone();
        let dialling = self.dialling.clone();
        let drops_packets = self.drops_packets;
        self.tasks.spawn(async move {
            let turn = dialling.lock().await;
            if drops_packets {
                std::future::pending::<()>().await;
            }
            match TcpStream::connect(address).await {
                Ok(target) => {
                    drop(turn);
                    carry(stream, target, to_target, &report).await;
                }
                Err(_) => drop(report.send(FromTarget::DialFailed).await),
            }
            let _ = report.send(frame(1, stream, &[])).await;
        });
    }
}

async fn carry(
    stream: u32,
    mut target: TcpStream,
    mut to_target: mpsc::UnboundedReceiver<Unread>,
    report: &mpsc::Sender<FromTarget>,
) {
    let _ = target.set_nodelay(true);
    let (mut reader, mut writer) = target.split();
    let up = async {
        while let Some(data) = to_target.recv().await {
            let _ = writer.write_all(&data.0).await;
        }
    };
    let down = async {
        let mut buffer = Vec::with_capacity(32768);
        while reader.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
            let _ = report.send(frame(2, stream, &buffer)).await;
            buffer.clear();
        }
    };
    tokio::select! { () = up => {}, () = down => {} }
}
