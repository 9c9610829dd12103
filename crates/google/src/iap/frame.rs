//! The frames of IAP's tunnel, one in each binary message. Numbers are big-endian, and each frame starts with its tag.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub const MAX_DATA_BYTES: usize = 16 << 10;
const CONNECTED: u16 = 1;
const RESUMED: u16 = 2;
const DATA: u16 = 4;
const ACK: u16 = 7;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// With the session's id.
    Connected(String),
    /// With how many bytes the server has.
    Resumed(u64),
    Data(Bytes),
    Ack(u64),
    /// To be passed over.
    Unknown,
}

impl Frame {
    /// `None` if it is cut short. Bytes after its end are passed over.
    pub fn decode(mut message: Bytes) -> Option<Self> {
        let counted = |message: &mut Bytes| {
            let length = message.try_get_u32().ok()? as usize;
            (length <= message.len()).then(|| message.split_to(length))
        };
        Some(match message.try_get_u16().ok()? {
            CONNECTED => Self::Connected(String::from_utf8(counted(&mut message)?.into()).ok()?),
            RESUMED => Self::Resumed(message.try_get_u64().ok()?),
            DATA => Self::Data(counted(&mut message)?),
            ACK => Self::Ack(message.try_get_u64().ok()?),
            _ => Self::Unknown,
        })
    }
}

/// `payload` has at most [`MAX_DATA_BYTES`].
pub fn data(payload: &[u8]) -> Bytes {
    let mut frame = BytesMut::with_capacity(6 + payload.len());
    frame.put_u16(DATA);
    frame.put_u32(payload.len() as u32);
    frame.put_slice(payload);
    frame.freeze()
}

pub fn ack(received: u64) -> Bytes {
    [&ACK.to_be_bytes()[..], &received.to_be_bytes()].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(hex: &str) -> Option<Frame> {
        Frame::decode(hex::decode(hex).unwrap().into())
    }

    #[test]
    fn frames_are_read_as_gcloud_reads_them() {
        assert_eq!(decode("0001000000026162ff"), Some(Frame::Connected("ab".into())));
        assert_eq!(Frame::decode(data(b"hello")), decode("00040000000568656c6c6f"));
        assert_eq!(Frame::decode(ack(5)), decode("00070000000000000005"));
        assert_eq!(decode("000a"), Some(Frame::Unknown));
        for cut_short in ["", "00", "0004ffffffff00", "000200"] {
            assert_eq!(decode(cut_short), None);
        }
    }
}
