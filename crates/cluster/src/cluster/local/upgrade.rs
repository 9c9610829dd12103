//! exec, attach and port-forward: each gets an HTTP/1.1 connection of its own, and then its bytes are copied.

use std::io::ErrorKind;

use futures_util::FutureExt;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use kreach_front::{Body, LossNotifier, Request, SendError};
use kreach_net::{Failure, causes};
use kreach_upstream::to_origin_form;
use tokio::io::{AsyncWriteExt, BufReader, copy, copy_buf, sink, split};
use tokio::time::Instant;

use super::headers::{self, Login};
use crate::cluster::Cluster;

const CHUNK_BYTES: usize = 64 << 10;

/// Sends the request once, since even a GET here can run a command.
pub(super) async fn ask(cluster: &Cluster, request: &Request, login: &Login) -> Result<Response<Incoming>, SendError> {
    let deadline = Instant::now() + cluster.route_timeout();
    let server = cluster.awaited_server(deadline).boxed().await.map_err(SendError::not_sent)?;
    let addressed = headers::address(request, &server, login).map_err(SendError::not_sent)?;
    let opened = cluster.open(login.credential(), Vec::new(), deadline).boxed().await.map_err(SendError::not_sent)?;
    let interrupted = |error| SendError::unknown(cluster.blame(broken(&error)));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(opened.stream)).await.map_err(interrupted)?;
    // It ends with the upgrade, or when the reply has been read or dropped.
    tokio::spawn(connection.with_upgrades());
    sender.send_request(to_origin_form(addressed).map(Full::new)).await.map_err(interrupted)
}

/// Gives the client the API server's answer and, if that agrees to the upgrade, joins their connections.
pub(super) fn pass_on(mut answer: Response<Incoming>, client: OnUpgrade, notifier: LossNotifier) -> Response<Body> {
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = hyper::upgrade::on(&mut answer);
        tokio::spawn(async move {
            tokio::select! {
                () = notifier.client_left() => {}
                Err(failure) = join(client, server) => notifier.break_off(failure).await,
            }
        });
    }
    answer.map(|body| body.map_err(|error| broken(&error)).boxed_unsync())
}

async fn join(client: OnUpgrade, server: OnUpgrade) -> Result<(), Failure> {
    let Ok(client) = client.await else { return Ok(()) };
    let (mut from_client, mut to_client) = split(TokioIo::new(client));
    let (from_server, mut to_server) = split(TokioIo::new(server.await.map_err(|error| broken(&error))?));
    let up = async {
        // If the API server has gone, reading from it tells how.
        let _ = copy_buf(&mut BufReader::with_capacity(CHUNK_BYTES, &mut from_client), &mut to_server).await;
        let _ = to_server.shutdown().await;
        let _ = copy(&mut from_client, &mut sink()).await;
        std::future::pending().await
    };
    let down = async {
        match copy_buf(&mut BufReader::with_capacity(CHUNK_BYTES, from_server), &mut to_client).await {
            // The route gives an end only when its target has closed, which some do without ending TLS first.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(broken(&error)),
            _ => to_client.shutdown().await.or(Ok(())),
        }
    };
    tokio::select! {
        never = up => never,
        outcome = down => outcome,
    }
}

fn broken(error: &(dyn std::error::Error + 'static)) -> Failure {
    let unexplained = || Failure::unreachable(format!("the connection broke: {}", causes(error)));
    Failure::within(error).cloned().unwrap_or_else(unexplained)
}
