//! The data channel's messages, from the far side, checked as strictly as the agent and gateway check them.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Buf, BufMut};
use uuid::Uuid;

#[derive(Clone)]
pub(super) struct Packet {
    pub name: String,
    pub sequence: i64,
    pub id: Uuid,
    /// A message that is sent again keeps this.
    created_millis: i64,
    pub payload_type: u32,
    pub payload: Vec<u8>,
}

impl Packet {
    pub(super) fn new(name: &str, sequence: i64, payload_type: u32, payload: Vec<u8>) -> Self {
        let created_millis = jiff::Timestamp::now().as_millisecond();
        Self { name: name.to_owned(), sequence, id: Uuid::new_v4(), created_millis, payload_type, payload }
    }

    pub(super) fn parse(mut bytes: &[u8]) -> Option<Self> {
        if bytes.len() < 120 || bytes.get_u32() != 116 {
            return None;
        }
        let name = String::from_utf8(bytes.copy_to_bytes(32).to_vec()).ok()?.trim_end().to_owned();
        let schema = bytes.get_u32();
        let created = bytes.get_u64();
        let sequence = bytes.get_i64();
        let _flags = bytes.get_u64();
        let low = bytes.get_u64();
        let high = bytes.get_u64();
        let sum = bytes.copy_to_bytes(32);
        let payload_type = bytes.get_u32();
        let length = bytes.get_u32();
        let sound =
            schema == 1 && created != 0 && length as usize == bytes.len() && digest(&SHA256, bytes).as_ref() == sum;
        sound.then(|| Self {
            name,
            sequence,
            id: Uuid::from_u64_pair(high, low),
            created_millis: created.cast_signed(),
            payload_type,
            payload: bytes.to_vec(),
        })
    }

    /// With the gateway's own departures from the layout.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let closing = self.name == "channel_closed";
        let publication = self.name.ends_with("_publication");
        let (high, low) = self.id.as_u64_pair();
        let length = self.payload.len() as u32;
        let mut bytes = Vec::new();
        bytes.put_u32(if closing { 112 } else { 116 });
        bytes.put_slice(self.name.as_bytes());
        bytes.resize(36, b' ');
        bytes.put_u32(1);
        bytes.put_i64(self.created_millis);
        bytes.put_i64(self.sequence);
        bytes.put_u64(if self.name == "acknowledge" { 3 } else { (self.sequence == 0).into() });
        bytes.put_u64(low);
        bytes.put_u64(high);
        bytes.put_slice(digest(&SHA256, if publication { b"" } else { &self.payload }).as_ref());
        if !closing {
            bytes.put_u32(self.payload_type);
        }
        bytes.put_u32(if publication { length.swap_bytes() } else { length });
        bytes.put_slice(&self.payload);
        bytes
    }
}
