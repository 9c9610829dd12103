//! StartSession, ResumeSession, TerminateSession, and the upgrade to a data channel.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::Ssm;
use super::agent::Destination;
use super::gateway::{Command, Session};
use crate::aws::Call;
use crate::lock;
use crate::serve::{self, Response};

pub(super) fn start(ssm: &Arc<Ssm>, call: &Call) -> Response {
    let input = call.json();
    let destination = match destination(ssm, &input) {
        Ok(destination) => destination,
        Err((code, message)) => return call.error(400, code, message),
    };
    let target = input["Target"].as_str().unwrap_or_default();
    if !lock(&ssm.instances).iter().any(|instance| instance.id == target && instance.connected) {
        return call.error(400, "TargetNotConnected", &format!("{target} is not connected."));
    }
    let id = format!("lab-{}", uuid::Uuid::new_v4().simple());
    let session = Session::start(Arc::downgrade(ssm), id.clone(), destination);
    let response = ticket(ssm, &id, &session);
    lock(&ssm.sessions).insert(id, session);
    response
}

fn destination(ssm: &Ssm, input: &Value) -> Result<Destination, (&'static str, &'static str)> {
    let document = input["DocumentName"].as_str().unwrap_or_default();
    let pinned = lock(&ssm.settings).pinned_documents.get(document).cloned();
    let allowed: &[&str] = match document {
        "AWS-StartPortForwardingSessionToRemoteHost" => &["host", "portNumber", "localPortNumber"],
        "AWS-StartPortForwardingSession" => &["portNumber", "localPortNumber"],
        _ if pinned.is_some() => &[],
        _ => return Err(("InvalidDocument", "The document does not exist.")),
    };
    let given = input["Parameters"].as_object().cloned().unwrap_or_default();
    if given.iter().any(|(name, values)| !allowed.contains(&&**name) || !values[0].is_string()) {
        return Err(("InvalidParameters", "The parameters do not fit the document."));
    }
    let parameter = |name: &str| given.get(name).and_then(|values| values[0].as_str()).map(str::to_owned);
    let (host, port) = match pinned {
        Some((host, port)) => (Some(host), port),
        None => (parameter("host"), parameter("portNumber").and_then(|port| port.parse().ok()).unwrap_or(80)),
    };
    let address = ssm.resolve(host.as_deref().unwrap_or("localhost"));
    Ok(Destination { host, port, address, local_port: parameter("localPortNumber") })
}

fn ticket(ssm: &Ssm, id: &str, session: &Session) -> Response {
    let url = format!("{}/v1/data-channel/{id}?role=publish_subscribe&cell-number=AAEAAa%2Fb%2Bc%3D", ssm.url);
    serve::json(200, &json!({ "SessionId": id, "TokenValue": session.new_token(), "StreamUrl": url }))
}

pub(super) fn resume(ssm: &Ssm, call: &Call) -> Response {
    let id = call.json()["SessionId"].as_str().unwrap_or_default().to_owned();
    match lock(&ssm.sessions).get(&id) {
        Some(session) if session.is_open() => ticket(ssm, &id, session),
        Some(_) => serve::json(200, &json!({ "SessionId": id })),
        None => call.error(400, "DoesNotExistException", "The session does not exist."),
    }
}

pub(super) fn terminate(ssm: &Ssm, call: &Call) -> Response {
    let id = &call.json()["SessionId"];
    if let Some(session) = lock(&ssm.sessions).get(id.as_str().unwrap_or_default()) {
        session.tell(Command::Close(String::new()));
    }
    serve::json(200, &json!({ "SessionId": id }))
}

pub(super) fn upgrade(ssm: &Ssm, call: &Call, id: &str) -> Response {
    if call.caller.is_none() && !lock(&ssm.settings).allow_unsigned_upgrade {
        return serve::reply(403, "text/plain", "the upgrade is not signed");
    }
    if let Some(refusal) = call.authorize("OpenDataChannel", id) {
        return refusal;
    }
    let session = lock(&ssm.sessions).get(id).cloned();
    let (Some(session), Ok(accepted)) = (session, create_response(&call.request.clone().map(drop))) else {
        return serve::reply(400, "text/plain", "not a WebSocket upgrade for a known session");
    };
    let upgraded = hyper::upgrade::on(call.request.clone());
    tokio::spawn(async move {
        let socket = WebSocketStream::from_raw_socket(TokioIo::new(upgraded.await.ok()?), Role::Server, None).await;
        session.admit(socket).await
    });
    accepted.map(|()| serve::reply(101, "text/plain", "").into_body())
}
