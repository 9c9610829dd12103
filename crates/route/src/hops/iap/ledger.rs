//! The counts that let a session move to another socket with no byte lost or repeated.

use bytes::{Buf, Bytes, BytesMut};
use kreach_google::iap::frame::{self, MAX_DATA_BYTES};
use kreach_net::Failure;

/// Under the 1.5 MB at which IAP is said to close a session.
const MOST_UNACKNOWLEDGED: usize = 1 << 20;
const ACKNOWLEDGE_AFTER: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Ledger {
    /// What the client has written and the server has not acknowledged.
    kept: BytesMut,
    /// How much of that has gone out on the present socket.
    sent: usize,
    acknowledged: u64,
    pub received: u64,
    /// What the server has been told of `received`.
    reported: u64,
}

impl Ledger {
    pub(super) fn room(&self) -> usize {
        MOST_UNACKNOWLEDGED.saturating_sub(self.kept.len())
    }

    pub(super) fn is_settled(&self) -> bool {
        self.kept.is_empty()
    }

    pub(super) fn keep(&mut self, bytes: &[u8]) {
        self.kept.extend_from_slice(bytes);
    }

    pub(super) fn owes_an_ack(&self) -> bool {
        self.received - self.reported >= ACKNOWLEDGE_AFTER
    }

    /// With `is_idle`, even a little is acknowledged.
    pub(super) fn next_frame(&mut self, is_idle: bool) -> Option<Bytes> {
        if self.owes_an_ack() || (is_idle && self.received > self.reported) {
            self.reported = self.received;
            return Some(frame::ack(self.received));
        }
        let payload = self.kept[self.sent..].chunks(MAX_DATA_BYTES).next()?;
        self.sent += payload.len();
        Some(frame::data(payload))
    }

    /// The server has `total` bytes, counted over every socket.
    pub(super) fn acknowledge(&mut self, total: u64) -> Result<(), Failure> {
        let news = total.checked_sub(self.acknowledged).and_then(|news| usize::try_from(news).ok());
        let news = news.filter(|news| *news <= self.sent);
        let news = news.ok_or_else(|| Failure::unreachable("IAP acknowledged bytes that were never sent"))?;
        self.kept.advance(news);
        self.sent -= news;
        self.acknowledged = total;
        Ok(())
    }

    /// On a new socket, whatever the server lacks goes out again.
    pub(super) fn resume(&mut self, total: u64) -> Result<(), Failure> {
        // A socket before the last may have got further than the last did.
        self.sent = self.kept.len();
        self.acknowledge(total)?;
        self.sent = 0;
        self.reported = self.received;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kreach_google::iap::frame::Frame;

    use super::*;

    #[test]
    fn every_byte_arrives_once_wherever_sockets_are_cut() {
        let mut random = fastrand::Rng::with_seed(22);
        let written: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(500_000).collect();
        let mut ledger = Ledger::default();
        ledger.keep(&written);
        let mut arrived = Vec::new();
        while let Some(Frame::Data(data)) = ledger.next_frame(false).and_then(Frame::decode) {
            if random.bool() {
                arrived.extend_from_slice(&data);
                ledger.acknowledge(random.u64(ledger.acknowledged..=arrived.len() as u64)).unwrap();
            } else {
                arrived.extend_from_slice(&data[..random.usize(..data.len())]);
                ledger.resume(arrived.len() as u64).unwrap();
            }
        }
        assert!(arrived == written);
        assert!(ledger.acknowledge(written.len() as u64 + 1).is_err() && ledger.acknowledge(0).is_err());
    }
}
