//! One invocation: the refusals before it, the limits during it, and the two ways to deliver its output.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use serde_json::json;
use tokio::sync::mpsc;

use super::environment::{Environment, Posted};
use super::event_stream;
use super::function::{Fault, Function, Settings, Slot, State};
use crate::aws::Call;
use crate::serve::{self, Response};

const MAX_PAYLOAD_BYTES: usize = 6_291_456;
const MAX_STREAMED_BYTES: usize = 200 << 20;
const EXIT_ERROR: &str = "Runtime.ExitError";

enum Output {
    Bytes(Bytes),
    /// With Lambda's name for the error, if there was one.
    Finished(Option<&'static str>),
}

pub(super) async fn invoke(function: Arc<Function>, call: &Call, streamed: bool) -> Response {
    let payload = call.request.body().clone();
    let fault = function.receive(&payload);
    let slot = match admit(&function, &payload, fault) {
        Ok(slot) => slot,
        Err((status, code)) => {
            function.record(|usage| usage.refused += 1);
            return call.error(status, code, "the function was not run");
        }
    };
    let (sender, mut output) = mpsc::channel(4);
    // Like the real one, it runs on when its caller has gone.
    tokio::spawn(run(function, slot, payload, streamed, fault, sender));
    let keep = if let Some(Fault::Truncate(bytes)) = fault { bytes } else { usize::MAX };
    match fault {
        Some(Fault::LoseReply) => {
            while output.recv().await.is_some() {}
            call.error(500, "ServiceException", "an internal error occurred")
        }
        _ if streamed => as_events(output, keep),
        _ => as_whole(output, keep).await,
    }
}

fn admit(function: &Arc<Function>, payload: &[u8], fault: Option<Fault>) -> Result<Slot, (u16, &'static str)> {
    if payload.len() > MAX_PAYLOAD_BYTES {
        return Err((413, "RequestTooLargeException"));
    }
    if !payload.is_empty() && serde_json::from_slice::<serde::de::IgnoredAny>(payload).is_err() {
        return Err((400, "InvalidRequestContentException"));
    }
    let settings = function.settings();
    match (fault, settings.outage, settings.state) {
        (Some(Fault::Refuse(status, code)), ..) | (_, Some((status, code)), _) => Err((status, code)),
        (.., State::Pending) => Err((409, "ResourceConflictException")),
        (.., State::Inactive) => {
            function.configure(|settings| settings.state = State::Pending);
            Err((502, "ResourceNotReadyException"))
        }
        (.., State::Active) => function.admit().ok_or((429, "TooManyRequestsException")),
    }
}

async fn run(
    function: Arc<Function>,
    slot: Slot,
    payload: Bytes,
    streamed: bool,
    fault: Option<Fault>,
    output: mpsc::Sender<Output>,
) {
    let killed = function.killed.notified();
    let Settings { timeout, held_back_bytes, .. } = function.settings();
    let outcome = async {
        let mut environment = function.environment().await.map_err(|_| "Runtime.InvalidEntrypoint")?;
        let work = async {
            let posted = environment.invoke(payload, timeout).await.map_err(|_| EXIT_ERROR)?;
            pass_on(posted, streamed, held_back_bytes, fault, &output).await
        };
        let rest = tokio::time::timeout(timeout, work).await.unwrap_or(Err("Sandbox.Timeout"))?;
        retire(&function, environment).await;
        Ok(rest)
    };
    let outcome = tokio::select! {
        outcome = outcome => outcome,
        () = killed => Err(EXIT_ERROR),
    };
    drop(slot);
    if let Ok(rest) = &outcome {
        let _ = output.send(Output::Bytes(Bytes::clone(rest))).await;
    }
    let _ = output.send(Output::Finished(outcome.err())).await;
}

/// Returns the output that is still held back.
async fn pass_on(
    mut posted: Posted,
    streamed: bool,
    held_back_bytes: usize,
    fault: Option<Fault>,
    output: &mpsc::Sender<Output>,
) -> Result<Bytes, &'static str> {
    let streaming = streamed && posted.streaming;
    let mut held = BytesMut::new();
    let mut total = 0;
    while let Some(frame) = posted.body.frame().await {
        let data = frame.map_err(|_| "Runtime.TruncatedResponse")?.into_data().unwrap_or_default();
        total += data.len();
        if total > if streaming { MAX_STREAMED_BYTES } else { MAX_PAYLOAD_BYTES } {
            return Err("Function.ResponseSizeTooLarge");
        }
        if matches!(fault, Some(Fault::Crash(after)) if total >= after) {
            return Err(EXIT_ERROR);
        }
        held.extend_from_slice(&data);
        if streaming && held.len() >= held_back_bytes {
            let _ = output.send(Output::Bytes(held.split().freeze())).await;
        }
    }
    Ok(held.freeze())
}

async fn retire(function: &Function, mut environment: Environment) {
    let memory = environment.peak_memory_bytes().unwrap_or_default();
    function.record(|usage| usage.peak_memory_bytes = usage.peak_memory_bytes.max(memory));
    if environment.finish().await.is_ok() {
        function.keep(environment);
    }
}

fn as_events(output: mpsc::Receiver<Output>, keep: usize) -> Response {
    let events = stream::unfold((output, keep), |(mut output, keep)| async move {
        let (event, keep) = match output.recv().await.filter(|_| keep > 0)? {
            Output::Bytes(bytes) => {
                // Chunks may be split anywhere.
                let kept = &bytes[..bytes.len().min(keep)];
                let (first, second) = kept.split_at(kept.len() / 3);
                let chunks = [event_stream::payload_chunk(first), event_stream::payload_chunk(second)];
                (chunks.concat().into(), keep - kept.len())
            }
            Output::Finished(error) => (event_stream::invoke_complete(error), keep),
        };
        Some((Ok(hyper::body::Frame::data(event)), (output, keep)))
    });
    serve::reply(200, "application/vnd.amazon.eventstream", "").map(|_| StreamBody::new(events).boxed_unsync())
}

async fn as_whole(mut output: mpsc::Receiver<Output>, keep: usize) -> Response {
    let mut whole = BytesMut::new();
    while let Some(next) = output.recv().await {
        match next {
            Output::Bytes(bytes) => whole.extend_from_slice(&bytes),
            Output::Finished(None) => {}
            Output::Finished(Some(error)) => {
                let mut response = serve::json(200, &json!({ "errorType": error, "errorMessage": "it failed" }));
                response.headers_mut().insert("x-amz-function-error", http::HeaderValue::from_static("Unhandled"));
                return response;
            }
        }
    }
    whole.truncate(keep);
    serve::reply(200, "application/json", whole)
}
