//! The private socket over which kreach, run as an exec plugin, asks the running kreach for a credential.
//! One JSON request, then one JSON reply.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kreach_cluster::Cluster;
use kreach_cluster::cluster::LocalFront;
use kreach_cluster::source::placeholder_host;
use kreach_net::{Failure, Target};
use kreach_os::ipc;
use kreach_os::{awake, process};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::proxy::{ClientKind, Proxy, RouteEventKind};

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const USUAL_MESSAGE_BYTES: usize = 8 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// An upgrade may replace the plugin while a tunnel runs, so changes here must be additions with defaults.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Request {
    CredentialV1 {
        #[serde(flatten)]
        request: CredentialRequest,
        /// The ID of the process that runs the plugin.
        #[serde(default)]
        client: Option<u32>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CredentialRequest {
    pub cluster: String,
    /// Where the client is about to send the credential, if it said.
    pub server: Option<String>,
    pub api_version: String,
    pub terraform: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Reply {
    Credential(String),
    Refused(String),
}

/// The ExecCredential, as JSON. Fails with `Unreachable` only if that kreach has gone.
pub async fn ask(socket: &Path, request: CredentialRequest) -> Result<SecretString, Failure> {
    let client = Some(process::number(process::parent()));
    match exchange(socket, &Request::CredentialV1 { request, client }).await {
        Ok(Reply::Credential(json)) => Ok(json.into()),
        Ok(Reply::Refused(why)) => Err(Failure::denied(why)),
        Err(error) => Err(Failure::unreachable(format!("the kreach that wrote this kubeconfig has ended: {error}"))
            .with_hint("run the command under `kreach run`, or start `kreach proxy` again")),
    }
}

/// Says nothing to a listener of another user's.
pub(crate) async fn exchange<T: DeserializeOwned>(socket: &Path, request: &impl Serialize) -> std::io::Result<T> {
    let mut stream = ipc::connect(socket).await?;
    ipc::check_peer(&stream)?;
    send(&mut stream, request).await?;
    receive(&mut stream).await
}

/// Refuses a caller who is another user.
pub(crate) async fn read_request<T: DeserializeOwned>(stream: &mut ipc::Stream) -> std::io::Result<T> {
    ipc::check_peer(stream)?;
    awake::timeout(REQUEST_TIMEOUT, receive(stream)).await.ok_or(std::io::ErrorKind::TimedOut)?
}

pub(super) async fn serve(listener: ipc::Listener, proxy: Arc<Proxy>) {
    let mut requests = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(requests.spawn(answer(stream, proxy.clone()))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = requests.join_next() => {}
        }
    }
}

async fn answer(mut stream: ipc::Stream, proxy: Arc<Proxy>) -> std::io::Result<()> {
    let Request::CredentialV1 { request, client } = read_request(&mut stream).await?;
    let reply = match credential(&proxy, &request, client).await {
        Ok(json) => Reply::Credential(json.expose_secret().to_owned()),
        Err(failure) => {
            let why = failure.one_line();
            proxy
                .events
                .send(RouteEventKind::Refused, failure, ClientKind::terraform_if(request.terraform).into(), None)
                .await;
            Reply::Refused(why)
        }
    };
    send(&mut stream, &reply).await
}

async fn credential(proxy: &Proxy, request: &CredentialRequest, client: Option<u32>) -> Result<SecretString, Failure> {
    let name = &request.cluster;
    let cluster = proxy.directory.0.iter().find(|cluster| cluster.name() == name);
    let cluster = cluster.ok_or_else(|| Failure::invalid(format!("this kreach does not serve `{name}`")))?;
    let deadline = Instant::now() + cluster.route_timeout();
    cluster.review_credential(client, request.terraform).await;
    // Terraform's requests time out while they wait here; anyone else may be in the middle of logging in.
    let credential = if request.terraform {
        cluster.proven_credential(deadline).await
    } else {
        cluster.awaited_credential(deadline).await
    };
    let credential = credential?.ok_or_else(|| Failure::invalid(format!("the user of `{name}` has no credential")))?;
    let target = request.server.as_deref().map(server_target).transpose()?;
    // Python's and Node's clients may not say where they will send it, and take the server from the kubeconfig.
    let front = match &target {
        Some(target) => cluster.local_front_at(target),
        None => cluster.local_front().filter(|_| !request.terraform),
    };
    if let Some(secret) = front.and_then(LocalFront::credential) {
        return Ok(secret.to_exec_json(&request.api_version));
    }
    if let Some(target) = target
        && !is_server_of(cluster, &target).await?
    {
        if let Some(refusal) = cluster.refuse_real_name(&target) {
            return Err(refusal);
        }
        return Err(Failure::denied(format!("the credential for `{name}` will not be sent to {target}")).with_hint(
            format!(
                "look for a stale --server or HELM_KUBEAPISERVER; or add that cluster to kreach.yaml, run with \
                 `{name},OTHER`, and choose its context, which in Terraform is config_context"
            ),
        ));
    }
    Ok(credential.to_exec_json(&request.api_version))
}

pub(crate) fn server_target(server: &str) -> Result<Target, Failure> {
    if server.contains("://") { Target::of_url(server) } else { Target::of_url(&format!("https://{server}")) }
}

async fn is_server_of(cluster: &Cluster, target: &Target) -> Result<bool, Failure> {
    Ok(target.host() == placeholder_host(cluster.name())
        || cluster.is_other_spelling(target)
        || cluster.server().await?.target == *target
        || cluster.look_up().await?.target == *target)
}

pub(crate) async fn send(stream: &mut ipc::Stream, message: &impl Serialize) -> std::io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

/// A named pipe cannot be half closed, so a message ends where its JSON does.
async fn receive<T: DeserializeOwned>(stream: &mut ipc::Stream) -> std::io::Result<T> {
    let mut stream = stream.take(MAX_MESSAGE_BYTES);
    let mut message = Vec::with_capacity(USUAL_MESSAGE_BYTES);
    while stream.read_buf(&mut message).await? > 0 {
        match serde_json::from_slice(&message) {
            Ok(whole) => return Ok(whole),
            Err(error) if error.is_eof() => {}
            Err(_) => break,
        }
    }
    Err(std::io::ErrorKind::UnexpectedEof.into())
}
