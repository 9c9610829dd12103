//! The exec plugin of an on-demand context: it finds or starts the tunnel, and only then gives out the credential.

use std::fs::File;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use kreach_cluster::source::Credential;
use kreach_input::Ui;
use kreach_net::Failure;
use kreach_os::process;
use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::record::{ADDRESS, LAST_FAILURE, Record, STARTING};
use super::wire::{Address, Reply, Request, Startup};
use super::{StateFolder, local};
use crate::tunnel::control::server_target;
use crate::tunnel::lend_route_to_plugin;

/// client-go runs its plugin again only when the credential expires, and that is what restarts a tunnel that has gone.
const LONGEST_LOAN: Duration = Duration::from_secs(30);
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(10);

/// `stamp` comes from the context, and `server` from the client. `tunnel` is the command that runs a
/// [`Service`](super::Service) for this folder and prints its [`startup_report`](super::startup_report).
pub async fn credential(
    state: &StateFolder,
    stamp: &str,
    server: Option<&str>,
    tunnel: Command,
    ui: Arc<dyn Ui>,
) -> Result<Credential, Failure> {
    credential_for(false, state, stamp, server, tunnel, ui).await
}

/// The same. With `terraform`, the client is one of its providers, so a plugin's credential is tried before it is given.
pub async fn credential_for(
    terraform: bool,
    state: &StateFolder,
    stamp: &str,
    server: Option<&str>,
    tunnel: Command,
    ui: Arc<dyn Ui>,
) -> Result<Credential, Failure> {
    let record = state.record()?;
    let secret = admit(&record, stamp, server)?;
    let request =
        Request::CredentialV1 { stamp: stamp.to_owned(), client: Some(process::number(process::parent())), terraform };
    let reply = match state.ask(&request).await? {
        Some(reply @ (Reply::Credential(_) | Reply::LogIn)) => {
            other_login(state, &record).iter().for_each(|warning| ui.warn(warning));
            Some(reply)
        }
        _ => start(state, &record, &request, tunnel, &*ui).await?,
    };
    let mut credential = match reply {
        Some(Reply::Credential(json)) => Credential::from_exec_json(json.expose_secret().as_bytes())?,
        Some(Reply::LogIn) => log_in(state, &record, &request, ui).await?,
        _ => return Err(ended(state)),
    };
    // The tunnel now holds the cluster's credential, and a client of the local front does not need it.
    credential = secret.unwrap_or(credential);
    // Shorter than the idle time, so that the port is still held for as long as the client uses the credential.
    let loan = SystemTime::now() + LONGEST_LOAN.min(record.idle() / 2);
    credential.expires = Some(credential.expires.map_or(loan, |expires| expires.min(loan)));
    Ok(credential)
}

/// The warning for a call that means another login than the running tunnel has.
fn other_login(state: &StateFolder, record: &Record) -> Option<String> {
    let variable = state.read::<Address>(ADDRESS).ok()??.login_variables?.changed(&record.pin.entry().ok()?.spec)?;
    let name = &record.pin.cluster;
    Some(format!("{variable} has changed since the tunnel started, which keeps its login until `kreach stop {name}`"))
}

/// Gives the secret for a client of the local front.
fn admit(record: &Record, stamp: &str, server: Option<&str>) -> Result<Option<Credential>, Failure> {
    let name = &record.pin.cluster;
    if stamp != record.stamp() {
        return Err(record.pin.outdated(format!("a later `kreach kubeconfig` has replaced this context for `{name}`")));
    }
    let has_local_front = record.pin.entry()?.spec.has_local_front();
    if record.certificate.as_ref().is_some_and(|certificate| certificate.has_expired()) {
        return Err(record.pin.outdated(format!("the local certificate of `{name}` has expired")));
    }
    match server.map(server_target).transpose()? {
        Some(target) if has_local_front && Some(&target) == record.real_server.parse().ok().as_ref() => Ok(None),
        Some(target) if target != server_target(&record.url)? => {
            Err(Failure::denied(format!("the credential for `{name}` will not be sent to {target}"))
                .with_hint("use a context of that cluster's own"))
        }
        _ => Ok(Credential::new(record.identity().filter(|_| has_local_front).map(|it| it.secret()), None, None)),
    }
}

/// Of many calls at once, one starts the tunnel. The others share its outcome, so that a refused login is tried once.
async fn start(
    state: &StateFolder,
    record: &Record,
    request: &Request,
    mut tunnel: Command,
    ui: &dyn Ui,
) -> Result<Option<Reply>, Failure> {
    let arrived = Timestamp::now();
    let _starting = take_turn(state, record, ui).await?;
    match state.ask(request).await? {
        Some(Reply::Outdated) => drop(state.stop().await?),
        Some(reply) => return Ok(Some(reply)),
        None => {}
    }
    let startup = match state.read(LAST_FAILURE)? {
        Some(failed @ Startup::Failed { at, .. }) if (arrived..Timestamp::now()).contains(&at) => failed,
        _ => {
            record.pin.config.parent().into_iter().for_each(|root| _ = tunnel.current_dir(root));
            let mut child = tunnel.stdout(Stdio::piped()).spawn().map_err(local)?;
            let mut report = String::new();
            if let Some(stdout) = child.stdout.take() {
                BufReader::new(stdout).read_line(&mut report).await.map_err(local)?;
            }
            let startup = serde_json::from_str(&report);
            if !matches!(startup, Ok(Startup::Ready)) {
                // The failed tunnel must close its route and clear any prompt before the error is printed.
                let _ = child.wait().await;
            }
            startup.map_err(|_| ended(state))?
        }
    };
    match startup.clone() {
        Startup::Ready => state.ask(request).await,
        Startup::Failed { message, hint, .. } => {
            state.write(LAST_FAILURE, &startup)?;
            Err(Failure { hint, ..Failure::unreachable(message).in_step(&record.pin.cluster) })
        }
    }
}

/// Logs in here, where there may be a terminal.
async fn log_in(
    state: &StateFolder,
    record: &Record,
    request: &Request,
    ui: Arc<dyn Ui>,
) -> Result<Credential, Failure> {
    let _one_prompt_at_a_time = take_turn(state, record, &*ui).await?;
    if let Some(Reply::Credential(json)) = state.ask(request).await? {
        return Credential::from_exec_json(json.expose_secret().as_bytes());
    }
    let cluster = record.pin.cluster(ui, record.identity()).await?;
    lend_route_to_plugin(&cluster);
    let credential = cluster.credential().await;
    cluster.close().await;
    let credential = credential?
        .ok_or_else(|| Failure::invalid(format!("the user of `{}` has no credential", record.pin.cluster)))?;
    // A login can take minutes, so this also confirms again that the tunnel holds the port.
    state.ask(&Request::KeepV1(credential.to_exec_json(""))).await?.map(|_| credential).ok_or_else(|| ended(state))
}

async fn take_turn(state: &StateFolder, record: &Record, ui: &dyn Ui) -> Result<File, Failure> {
    if let Ok(turn) = tokio::time::timeout(EXPLAIN_WAIT_AFTER, state.lock(STARTING)).await {
        return turn;
    }
    let name = &record.pin.cluster;
    ui.note(&format!("waiting for another call to connect to `{name}`; it may be at a prompt in another terminal"));
    state.lock(STARTING).await
}

fn ended(state: &StateFolder) -> Failure {
    Failure::unreachable("the on-demand tunnel ended before it could be used")
        .with_hint(format!("try again, or read {}", state.log().display()))
}
