//! What a function returns: a plain body from Invoke, or an event stream from InvokeWithResponseStream.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use aws_smithy_types::event_stream::Message;
use bytes::{Bytes, BytesMut};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kreach_net::http::read_whole;
use kreach_net::{Failure, causes};
use serde::Deserialize;

use super::Delivery;

/// The limit that AWS's event stream encoding sets on one message.
const MAX_MESSAGE_BYTES: usize = 24 << 20;

pub struct Output {
    body: Incoming,
    events: Option<Events>,
}

impl Output {
    pub(super) async fn of(reply: Response<Incoming>, delivery: Delivery) -> Result<Self, Failure> {
        if delivery == Delivery::Whole && reply.headers().contains_key("x-amz-function-error") {
            let report: InvokeResult =
                serde_json::from_slice(read_whole(reply, "Lambda").await?.body()).unwrap_or_default();
            return Err(function_failed(report.code.as_deref().unwrap_or("an error")));
        }
        Ok(Self { body: reply.into_body(), events: (delivery == Delivery::Streamed).then(Events::default) })
    }

    /// The next bytes, split anywhere. `None` only when the function has finished without an error.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            match self.events.as_mut().map(Events::next).transpose()?.flatten() {
                Some(Event::Chunk(bytes)) => return Ok(Some(bytes)),
                // Reading on to the end of the body frees the connection for another call.
                Some(Event::Complete | Event::Other) => continue,
                None => {}
            }
            let frame = self.body.frame().await.transpose().map_err(|error| cut_short(&causes(&error)))?;
            match (frame.map(|frame| frame.into_data().unwrap_or_default()), &mut self.events) {
                (Some(bytes), Some(events)) => events.buffer.extend_from_slice(&bytes),
                (None, Some(events)) if !events.complete => return Err(cut_short("no InvokeComplete event came")),
                (bytes, _) => return Ok(bytes),
            }
        }
    }
}

#[derive(Default)]
struct Events {
    buffer: BytesMut,
    decoder: MessageFrameDecoder,
    complete: bool,
}

#[derive(Debug, PartialEq)]
enum Event {
    Chunk(Bytes),
    Complete,
    Other,
}

/// An InvokeComplete event, or the error document of a plain Invoke. The details are left out: they are the
/// function's own words, which could hold anything.
#[derive(Default, Deserialize)]
struct InvokeResult {
    #[serde(rename = "ErrorCode", alias = "errorType")]
    code: Option<String>,
}

impl Events {
    fn next(&mut self) -> Result<Option<Event>, Failure> {
        let message = match self.decoder.decode_frame(&mut self.buffer) {
            Ok(DecodedFrame::Complete(message)) => message,
            Ok(DecodedFrame::Incomplete) if self.buffer.len() <= MAX_MESSAGE_BYTES => return Ok(None),
            Ok(DecodedFrame::Incomplete) => return Err(cut_short("an event is too large")),
            Err(error) => return Err(cut_short(&error.to_string())),
        };
        match (header(&message, ":message-type"), header(&message, ":event-type")) {
            (Some("event"), Some("PayloadChunk")) => Ok(Some(Event::Chunk(message.payload().clone()))),
            (Some("event"), Some("InvokeComplete")) => {
                let report: InvokeResult = serde_json::from_slice(message.payload()).unwrap_or_default();
                self.complete = true;
                report
                    .code
                    .filter(|code| !code.is_empty())
                    .map_or(Ok(Some(Event::Complete)), |code| Err(function_failed(&code)))
            }
            (Some("event"), _) => Ok(Some(Event::Other)),
            _ => {
                let code = header(&message, ":exception-type").or(header(&message, ":error-code"));
                Err(cut_short(code.unwrap_or("an unknown kind of message came")))
            }
        }
    }
}

fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
    Some(header.value().as_string().ok()?.as_str())
}

fn function_failed(code: &str) -> Failure {
    Failure::unreachable(format!("the function failed with {code}")).with_hint("see its log in CloudWatch")
}

fn cut_short(cause: &str) -> Failure {
    Failure::unreachable(format!("the reply from Lambda was cut short: {cause}"))
}

#[cfg(test)]
mod tests {
    use aws_smithy_eventstream::frame::write_message_to;
    use aws_smithy_types::event_stream::{Header, HeaderValue};

    use super::*;

    fn events(headers: &[(&'static str, &'static str)], payload: &'static str) -> Events {
        let headers = headers.iter().map(|(name, value)| Header::new(*name, HeaderValue::String((*value).into())));
        let mut events = Events::default();
        write_message_to(&Message::new_from_parts(headers.collect(), payload), &mut events.buffer).unwrap();
        events
    }

    #[test]
    fn an_error_code_an_exception_and_a_bad_checksum_are_failures() {
        let complete = [(":message-type", "event"), (":event-type", "InvokeComplete")];
        assert_eq!(events(&complete, r#"{"ErrorCode":null}"#).next().unwrap(), Some(Event::Complete));
        let timeout = events(&complete, r#"{"ErrorCode":"Sandbox.Timeout"}"#).next();
        assert!(timeout.unwrap_err().message.contains("Sandbox.Timeout"));
        let exception = events(&[(":message-type", "exception"), (":exception-type", "Oops")], "").next();
        assert!(exception.unwrap_err().message.contains("Oops"));

        let mut damaged = events(&complete, "{}");
        *damaged.buffer.last_mut().unwrap() ^= 1;
        assert!(damaged.next().is_err());
    }
}
