//! The data channel's binary messages. Integers are big-endian.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{BufMut, Bytes};
use serde_json::{Value, json};
use uuid::Uuid;

/// The offset of the payload's length, which is what the first field holds.
const HEADER_LENGTH: usize = 116;
const ACK_FLAGS: u64 = 3;

pub(super) const DATA: u32 = 1;
pub(super) const HANDSHAKE_REQUEST: u32 = 5;
pub(super) const HANDSHAKE_RESPONSE: u32 = 6;
pub(super) const HANDSHAKE_COMPLETE: u32 = 7;
pub(super) const FLAG: u32 = 10;

pub(super) const FLAG_TERMINATE: [u8; 4] = 2u32.to_be_bytes();
pub(super) const FLAG_CONNECT_ERROR: [u8; 4] = 3u32.to_be_bytes();

/// One numbered message from the agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Sequenced {
    pub sequence: i64,
    pub id: Uuid,
    /// By the agent's clock. A message that is sent again keeps it.
    pub created_millis: i64,
    pub kind: u32,
    pub payload: Bytes,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Incoming {
    Sequenced(Sequenced),
    Acknowledged(i64),
    /// The gateway has ended the session, for this reason.
    Closed(String),
    /// The gateway has lost the agent.
    Pause,
    Start,
}

/// What makes each outgoing message unique.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    id: Uuid,
    created_millis: i64,
}

impl Stamp {
    pub(super) fn now() -> Self {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid();
        Self { id, created_millis: jiff::Timestamp::now().as_millisecond() }
    }
}

pub(super) fn input(sequence: i64, kind: u32, payload: &[u8], stamp: Stamp) -> Bytes {
    encode("input_stream_data", sequence, 0, kind, payload, stamp)
}

pub(super) fn acknowledgement(of: &Sequenced, stamp: Stamp) -> Bytes {
    let payload = json!({
        "AcknowledgedMessageType": "output_stream_data",
        "AcknowledgedMessageId": of.id.to_string(),
        "AcknowledgedMessageSequenceNumber": of.sequence,
        "IsSequentialMessage": true,
    });
    encode("acknowledge", 0, ACK_FLAGS, 0, payload.to_string().as_bytes(), stamp)
}

fn encode(name: &str, sequence: i64, flags: u64, kind: u32, payload: &[u8], stamp: Stamp) -> Bytes {
    let mut message = Vec::with_capacity(HEADER_LENGTH + 4 + payload.len());
    message.put_u32(HEADER_LENGTH as u32);
    message.put_slice(format!("{name:32}").as_bytes());
    message.put_u32(1);
    message.put_i64(stamp.created_millis);
    message.put_i64(sequence);
    message.put_u64(flags);
    // The two halves of an id travel swapped.
    message.put_u128(stamp.id.as_u128().rotate_left(64));
    message.put_slice(digest(&SHA256, payload).as_ref());
    message.put_u32(kind);
    message.put_u32(payload.len() as u32);
    message.put_slice(payload);
    message.into()
}

/// `None` for a message that is unknown or damaged; the agent sends again whatever is not acknowledged.
///
/// The gateway's own messages break the layout: `channel_closed` has a shorter header, and the publications have wrong
/// lengths and digests. So the length field is ignored, and only stream data has its digest checked.
pub(super) fn decode(message: &Bytes) -> Option<Incoming> {
    fn field<const N: usize>(message: &[u8], at: usize) -> Option<[u8; N]> {
        message.get(at..)?.first_chunk().copied()
    }
    let payload = || {
        let start = (u32::from_be_bytes(field(message, 0)?) as usize).checked_add(4)?;
        (start <= message.len()).then(|| message.slice(start..))
    };
    let json = || serde_json::from_slice::<Value>(&payload()?).ok();
    match std::str::from_utf8(message.get(4..36)?).ok()?.trim_matches([' ', '\0']) {
        "output_stream_data" => {
            let payload =
                payload().filter(|payload| message.get(80..112) == Some(digest(&SHA256, payload).as_ref()))?;
            let id = Uuid::from_u128(u128::from_be_bytes(field(message, 64)?).rotate_left(64));
            let sequence = i64::from_be_bytes(field(message, 48)?);
            let kind = u32::from_be_bytes(field(message, 112)?);
            let created_millis = i64::from_be_bytes(field(message, 40)?);
            Some(Incoming::Sequenced(Sequenced { sequence, id, created_millis, kind, payload }))
        }
        "acknowledge" => json()?["AcknowledgedMessageSequenceNumber"].as_i64().map(Incoming::Acknowledged),
        "channel_closed" => {
            Some(Incoming::Closed(json().unwrap_or_default()["Output"].as_str().unwrap_or_default().into()))
        }
        other => decode_name(other),
    }
}

/// The gateway has also been seen to send these as bare text.
pub(super) fn decode_name(name: &str) -> Option<Incoming> {
    match name {
        "channel_closed" => Some(Incoming::Closed(String::new())),
        "pause_publication" => Some(Incoming::Pause),
        "start_publication" => Some(Incoming::Start),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hops::ssm::{handshake, smux};

    fn stamp(created_millis: i64, wire_id: u128) -> Stamp {
        Stamp { id: Uuid::from_u128(wire_id.rotate_left(64)), created_millis }
    }

    /// Captured from session-manager-plugin 1.2.398.0.
    #[test]
    fn encodes_as_the_official_plugin_does() {
        let input_head = "00000074696e7075745f73747265616d5f6461746120202020202020202020202020202000000001";
        let syn = input(1, DATA, &smux::open(3), stamp(0x01a2aba7434b, 0xa9ae5cdc930a634edee97e2438ab4aa0));
        assert_eq!(
            hex::encode(syn),
            format!(
                "{input_head}000001a2aba7434b00000000000000010000000000000000a9ae5cdc930a634edee97e2438ab4aa0\
                 30656bde983020b4a04d4fb8027463ad8cd15d89d4b953f961654b1d6579b9b900000001000000080100000003000000"
            )
        );
        let hello = input(2, DATA, &smux::data(3, b"hello"), stamp(0x01a2aba743af, 0xb2adcaea31b17ec83aa591dba5724d4a));
        assert_eq!(
            hex::encode(hello),
            format!(
                "{input_head}000001a2aba743af00000000000000020000000000000000b2adcaea31b17ec83aa591dba5724d4a\
                 89d23a3ff82f052f2a75ab78ffe57f91b31a725c09918e66a826f691059ddbd3000000010000000d010205000300000068656c6c6f"
            )
        );
        assert_eq!(hex::encode(smux::close(3)), "0101000003000000");

        let id = stamp(0, 0x9bebac77a10912bd4c9d9e514e5f4004).id;
        let request = Sequenced { sequence: 0, id, created_millis: 1, kind: HANDSHAKE_REQUEST, payload: Bytes::new() };
        let ack = acknowledgement(&request, stamp(0x01a2aba74215, 0x877c9e8d90c4394d8e026759a9b24209));
        assert_eq!(
            hex::encode(&ack[..120]),
            "0000007461636b6e6f776c65646765202020202020202020202020202020202020202020\
             00000001000001a2aba7421500000000000000000000000000000003877c9e8d90c4394d8e026759a9b24209\
             2d8db306a798147e922759786a49818635da840396acf41813c41fd3cd93799b00000000000000b0"
        );

        let response = handshake::response(&["SessionType"]).replace(handshake::CLIENT_VERSION, "1.2.0.0");
        let response = input(0, HANDSHAKE_RESPONSE, response.as_bytes(), Stamp::now());
        assert_eq!(
            hex::encode(&response[80..120]),
            "2004d04ad8209c74502be0483e137a249199ff8258766dfd64644ec06ddbf66a0000000600000091"
        );
    }

    #[test]
    fn reads_the_gateways_malformed_messages() {
        let mut closed = encode("channel_closed", 0, 0, 0, br#"{"Output":"why"}"#, Stamp::now()).to_vec();
        closed.drain(112..116);
        closed[3] = 112;
        assert_eq!(decode(&closed.into()), Some(Incoming::Closed("why".into())));
        assert_eq!(decode(&encode("pause_publication", 0, 0, 0, b"", Stamp::now()).slice(..36)), Some(Incoming::Pause));
    }

    #[test]
    fn any_message_round_trips_and_damage_never_changes_a_payload() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..5000 {
            let payload: Bytes = (0..random.usize(..80)).map(|_| random.u8(..)).collect();
            let sequence = random.i64(..);
            let kind = random.u32(..);
            let stamp = stamp(1, random.u128(..));
            let message = encode("output_stream_data", sequence, 0, kind, &payload, stamp);
            let sent = Sequenced { sequence, id: stamp.id, created_millis: 1, kind, payload: payload.clone() };
            assert_eq!(decode(&message), Some(Incoming::Sequenced(sent)));

            let mut damaged = message.to_vec();
            damaged[random.usize(..message.len())] = random.u8(..);
            damaged.truncate(random.usize(..message.len() * 2));
            if let Some(Incoming::Sequenced(read)) = decode(&damaged.into()) {
                assert_eq!(read.payload, payload);
            }
        }
    }
}
