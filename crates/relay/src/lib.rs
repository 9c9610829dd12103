//! The Lambda function that carries requests to a private API server, and the [`wire`] format that it speaks.
//!
//! It talks only to the server named in its own environment, and has no credentials: the caller's pass through.
//! It knows nothing of Kubernetes, never sends a request twice, and logs no path, header or body.

mod api_server;
mod padding;
mod runtime;
mod websocket;
pub mod wire;

use std::process::ExitCode;

use bytes::Bytes;
use kreach_net::Failure;
use tokio::sync::mpsc;

use crate::api_server::ApiServer;
use crate::runtime::{Invocation, RuntimeApi};
use crate::wire::{Exchange, Frame, Problem, ProblemKind, Request};

/// Frames on their way out. Few, so that a slow caller slows the API server instead of filling memory.
const QUEUED_FRAMES: usize = 4;

/// Serves invocations until Lambda ends the process.
pub fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::invalid(error.to_string()));
    let Err(failure) = runtime.and_then(|runtime| runtime.block_on(serve()));
    eprintln!("kreach-relay: {}", failure.one_line());
    ExitCode::FAILURE
}

async fn serve() -> Result<std::convert::Infallible, Failure> {
    let lambda = RuntimeApi::from_environment()?;
    // Bad settings are reported in each reply, where the user sees them, rather than by failing to start.
    let mut server = ApiServer::from_environment();
    loop {
        let (invocation, payload) = lambda.next().await?;
        let (request, messages) = match Exchange::decode(&payload) {
            Some(exchange) => (Ok(exchange.request), Some(exchange.messages)),
            None => (Request::decode(&payload), None),
        };
        drop(payload);
        if let Err(failure) = answer(&lambda, &invocation, server.as_mut(), request, messages).await {
            eprintln!("kreach-relay: {failure}");
        }
    }
}

async fn answer(
    lambda: &RuntimeApi,
    invocation: &Invocation,
    server: Result<&mut ApiServer, &mut Failure>,
    request: Result<Request, Problem>,
    messages: Option<Vec<Bytes>>,
) -> Result<(), Failure> {
    let stream = request.as_ref().is_ok_and(|request| request.stream);
    let (frames, reply) = mpsc::channel(QUEUED_FRAMES);
    let carry = async move {
        let outcome = match (server, request) {
            (Ok(server), Ok(request)) => match messages {
                Some(messages) => server.exchange(request, messages, invocation.deadline, &frames).await,
                None => server.carry(request, invocation.deadline, &frames).await,
            },
            (_, Err(problem)) => Err(problem),
            (Err(failure), _) => Err(Problem::new(ProblemKind::Misconfigured, &*failure)),
        };
        if let Err(problem) = &outcome {
            eprintln!("kreach-relay: {}", problem.message);
        }
        let _ = frames.send(outcome.map_or_else(Frame::Failed, Frame::End)).await;
    };
    let respond = async {
        if stream {
            lambda.stream(invocation, padding::padded(reply)).await
        } else {
            lambda.respond(invocation, reply).await
        }
    };
    tokio::join!(carry, respond).1
}
