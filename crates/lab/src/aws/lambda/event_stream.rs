//! AWS's event stream encoding, written from its specification.

use bytes::{BufMut, Bytes};
use serde_json::json;

const STRING: u8 = 7;

pub(super) fn payload_chunk(bytes: &[u8]) -> Bytes {
    event("PayloadChunk", "application/octet-stream", bytes)
}

pub(super) fn invoke_complete(error: Option<&str>) -> Bytes {
    let report = error.map_or(json!({}), |code| json!({ "ErrorCode": code, "ErrorDetails": "the function failed" }));
    event("InvokeComplete", "application/json", report.to_string().as_bytes())
}

fn event(kind: &str, content_type: &str, payload: &[u8]) -> Bytes {
    let mut headers = Vec::new();
    for (name, value) in [(":event-type", kind), (":content-type", content_type), (":message-type", "event")] {
        headers.put_u8(name.len() as u8);
        headers.put(name.as_bytes());
        headers.put_u8(STRING);
        headers.put_u16(value.len() as u16);
        headers.put(value.as_bytes());
    }
    let mut message = Vec::new();
    message.put_u32((16 + headers.len() + payload.len()) as u32);
    message.put_u32(headers.len() as u32);
    message.put_u32(checksum(&message));
    message.put(&headers[..]);
    message.put(payload);
    message.put_u32(checksum(&message));
    message.into()
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
