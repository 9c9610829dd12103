//! What is said on an on-demand tunnel's private socket, and the asking side of it.
//!
//! An upgrade may replace the plugin while a tunnel runs, so changes here must be additions.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use kreach_net::Failure;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::StateFolder;
use super::login_variables::LoginVariables;
use super::record::{ADDRESS, OWNER, exposed};
use crate::tunnel::control;

/// Longer than the tunnel gives itself for any request, or for closing its route.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Request {
    CredentialV1 {
        stamp: String,
        /// The ID of the process that runs the plugin.
        #[serde(default)]
        client: Option<u32>,
        /// That process is one of Terraform's providers.
        #[serde(default)]
        terraform: bool,
    },
    /// An ExecCredential from a login in the foreground, for later calls.
    KeepV1(#[serde(serialize_with = "exposed")] SecretString),
    StatusV1,
    StopV1,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Reply {
    /// The tunnel holds the port. This is an ExecCredential.
    Credential(#[serde(serialize_with = "exposed")] SecretString),
    /// The tunnel holds the port, but a login needs the caller's terminal or environment.
    LogIn,
    /// The tunnel is from another merge, or too old for this client.
    Outdated,
    Status(Activity),
    Done,
}

/// A running tunnel.
#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    pub pid: u32,
    pub started: Timestamp,
    pub connections: usize,
    /// When it will end unless it is used.
    pub ends: Timestamp,
    /// Why its route is not up, if it is not.
    #[serde(default)]
    pub fault: Option<String>,
}

/// How a start ended: the only thing that a tunnel's process prints to its standard output.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Startup {
    Ready,
    Failed { message: String, hint: Option<String>, at: Timestamp },
}

/// What a tunnel's process tells the plugin that started it.
pub fn startup_report(failure: Option<&Failure>) -> String {
    let failed = |failure: &Failure| Startup::Failed {
        message: failure.to_string(),
        hint: failure.hint.clone(),
        at: Timestamp::now(),
    };
    serde_json::json!(failure.map_or(Startup::Ready, failed)).to_string()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Address {
    pub socket: PathBuf,
    pub pid: u32,
    /// A tunnel of an earlier release lacks this, and lets the helm provider see a lost route.
    #[serde(default, rename = "protects-terraform")]
    pub protects_terraform: bool,
    /// A tunnel of an earlier release lacks this too.
    #[serde(default, rename = "login-variables")]
    pub login_variables: Option<LoginVariables>,
}

impl StateFolder {
    /// `None` if no tunnel of this user's is listening.
    pub(super) async fn ask(&self, request: &Request) -> Result<Option<Reply>, Failure> {
        let Some(address) = self.read::<Address>(ADDRESS)? else { return Ok(None) };
        let reply = timeout(ANSWER_TIMEOUT, control::exchange(&address.socket, request)).await;
        let reply = reply.map(io::Result::ok).map_err(|_| self.stuck())?;
        let is_unsafe = matches!(request, Request::CredentialV1 { terraform: true, .. }) && !address.protects_terraform;
        Ok(reply.map(|reply| if is_unsafe { Reply::Outdated } else { reply }))
    }

    pub(super) fn stuck(&self) -> Failure {
        let serving = self.read(ADDRESS).ok().flatten().map(|Address { pid, .. }| pid);
        no_answer(serving.or_else(|| self.read(OWNER).ok()?))
    }
}

pub(super) fn no_answer(pid: Option<u32>) -> Failure {
    Failure::unreachable("the on-demand tunnel does not answer").with_hint(match pid {
        Some(pid) => format!("end its process, {pid}, and try again"),
        None => "it may be suspended in another terminal".to_owned(),
    })
}
