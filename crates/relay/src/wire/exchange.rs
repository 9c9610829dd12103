//! The payload of an invocation that opens a WebSocket. Its caller has all its messages ready, and only listens after.
//!
//! The reply is a `Head`, and if that is 101, one `Data` frame for each message of the server's.

use base64::prelude::*;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Request;

/// A relay that knows only requests refuses this, and sends nothing. Requests and replies are still of version 1.
const VERSION: u8 = 2;

#[derive(Clone, PartialEq, Eq)]
pub struct Exchange {
    /// With no body.
    pub request: Request,
    /// Binary messages, to be sent in order.
    pub messages: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Payload {
    kreach: u8,
    upgrade: Request,
    /// In base64.
    messages: Vec<String>,
}

impl Exchange {
    pub fn encode(self) -> serde_json::Result<Bytes> {
        let messages = self.messages.iter().map(|message| BASE64_STANDARD.encode(message)).collect();
        serde_json::to_vec(&Payload { kreach: VERSION, upgrade: self.request, messages }).map(Bytes::from)
    }

    /// `None` for any other payload.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let payload = serde_json::from_slice::<Payload>(payload).ok().filter(|payload| payload.kreach == VERSION)?;
        let messages = payload.messages.iter().map(|message| BASE64_STANDARD.decode(message).ok().map(Bytes::from));
        Some(Self { request: payload.upgrade, messages: messages.collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::ProblemKind;

    #[test]
    fn neither_kind_of_payload_passes_for_the_other() {
        let exchange = Exchange { request: Request::default(), messages: vec![Bytes::from_static(b"\xff\0")] };
        let payload = exchange.clone().encode().unwrap();
        assert!(Exchange::decode(&payload) == Some(exchange));
        assert_eq!(Request::decode(&payload).err().unwrap().kind, ProblemKind::BadRequest);
        assert!(Exchange::decode(&Request::default().encode().unwrap()).is_none());
    }
}
