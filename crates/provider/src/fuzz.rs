//! Fuzzes what Terraform sends.

use prost::Message;

use crate::grpc::{frame, unframe};
use crate::messages::ConfigRequest;
use crate::settings::Settings;

/// A frame has one spelling, and a block is given back as it came.
pub fn request(data: &[u8]) {
    let framed = unframe(data).inspect(|message| assert_eq!(frame(message), data));
    // Few mutations keep three nested lengths right, so a bare block is read too.
    let request = framed.and_then(|message| ConfigRequest::decode(message).ok());
    let Some(settings) = Settings::decode(request.as_ref().map_or(data, |request| &request.config.msgpack)) else {
        return;
    };
    let _ = settings.check();
    let returned = settings.with_results(Vec::new());
    assert_eq!(Settings::decode(&returned).map(|again| again.with_results(Vec::new())), Some(returned));
}
