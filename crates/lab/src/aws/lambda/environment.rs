//! One execution environment: a `bootstrap` process and the Runtime API that it calls. It is frozen while idle.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::serve::{self, Response};

const PREFIX: &str = "/2018-06-01/runtime/invocation";
const INVOCATION_ID: &str = "lambda-runtime-invocation-id";

/// A call from the process, and where its answer goes.
type RuntimeCall = (http::Request<Incoming>, oneshot::Sender<Response>);

pub(super) struct Environment {
    process: Child,
    calls: mpsc::Receiver<RuntimeCall>,
    /// Where to answer the process's latest call.
    waiting: Option<oneshot::Sender<Response>>,
    _server: AbortOnDropHandle<()>,
}

/// What a function posts as its response.
pub(super) struct Posted {
    pub streaming: bool,
    pub body: Incoming,
}

/// A static program ignores the library that gives the far side its private names, so it gets them as /etc/hosts.
fn command_for(bootstrap: &Path) -> Result<Command> {
    const WITH_HOSTS: &str =
        r#"[ -z "$NSS_WRAPPER_HOSTS" ] || mount --bind "$NSS_WRAPPER_HOSTS" /etc/hosts; exec "$0""#;
    let mut start = Vec::new();
    fs_err::File::open(bootstrap)?.take(4096).read_to_end(&mut start)?;
    let is_static = start.starts_with(b"\x7fELF") && !start.windows(8).any(|bytes| bytes == b"ld-linux");
    let mut command = Command::new(if is_static { Path::new("unshare") } else { bootstrap });
    if is_static {
        command.args(["--mount", "sh", "-c", WITH_HOSTS]).arg(bootstrap);
    }
    Ok(command)
}

impl Environment {
    /// Returns once the process has asked for its first invocation.
    pub(super) async fn start(code: &Path, variables: &[(OsString, OsString)]) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let log = std::fs::File::options().create(true).append(true).open(code.join("log"))?;
        let mut command = command_for(&code.join("bootstrap"))?;
        command.env_clear().envs(variables.iter().cloned());
        command.env("AWS_LAMBDA_RUNTIME_API", listener.local_addr()?.to_string()).current_dir(code);
        let process = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).kill_on_drop(true).spawn()?;
        let (sender, calls) = mpsc::channel(1);
        let server = AbortOnDropHandle::new(tokio::spawn(serve_runtime_api(listener, sender)));
        let mut environment = Self { process, calls, waiting: None, _server: server };
        environment.freeze_when_idle().await?;
        Ok(environment)
    }

    /// Thaws the process, hands it an invocation, and waits for the start of its response.
    pub(super) async fn invoke(&mut self, payload: Bytes, timeout: Duration) -> Result<Posted> {
        let request_id = uuid::Uuid::new_v4().to_string();
        let invocation_id = uuid::Uuid::new_v4().to_string();
        let deadline = (jiff::Timestamp::now() + timeout).as_millisecond();
        let mut next = serve::reply(200, "application/json", payload);
        next.headers_mut().insert("lambda-runtime-aws-request-id", request_id.parse()?);
        next.headers_mut().insert("lambda-runtime-deadline-ms", deadline.into());
        next.headers_mut().insert(INVOCATION_ID, invocation_id.parse()?);
        kill(self.pid()?, Signal::SIGCONT)?;
        self.answer(next);

        let (head, body) = self.expect("POST", &format!("{PREFIX}/{request_id}/response")).await?.into_parts();
        let has = |name: &str, value: &str| head.headers.get(name).is_some_and(|found| found == value);
        ensure!(has(INVOCATION_ID, &invocation_id), "the invocation's id was not echoed");
        let streaming = has("lambda-runtime-function-response-mode", "streaming");
        ensure!(!streaming || has("transfer-encoding", "chunked"), "a streamed response must be chunked");
        Ok(Posted { streaming, body })
    }

    /// Accepts the response that has been read, and freezes the process once it asks for more work.
    pub(super) async fn finish(&mut self) -> Result<()> {
        self.answer(serve::json(202, &serde_json::json!({ "status": "OK" })));
        self.freeze_when_idle().await
    }

    pub(super) fn peak_memory_bytes(&self) -> Option<u64> {
        let status = fs_err::read_to_string(format!("/proc/{}/status", self.process.id()?)).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    }

    async fn freeze_when_idle(&mut self) -> Result<()> {
        self.expect("GET", &format!("{PREFIX}/next")).await?;
        Ok(kill(self.pid()?, Signal::SIGSTOP)?)
    }

    async fn expect(&mut self, method: &str, path: &str) -> Result<http::Request<Incoming>> {
        let (request, answer) = tokio::select! {
            call = self.calls.recv() => call.context("the Runtime API has stopped")?,
            status = self.process.wait() => bail!("the process ended: {}", status?),
        };
        ensure!(request.method() == method && request.uri().path() == path, "expected {method} {path}");
        self.waiting = Some(answer);
        Ok(request)
    }

    fn answer(&mut self, response: Response) {
        let _ = self.waiting.take().map(|waiting| waiting.send(response));
    }

    fn pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.process.id().context("the process has ended")?.cast_signed()))
    }
}

async fn serve_runtime_api(listener: TcpListener, calls: mpsc::Sender<RuntimeCall>) {
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let calls = calls.clone();
        let service = hyper::service::service_fn(move |request| {
            let calls = calls.clone();
            async move {
                let (answer, answered) = oneshot::channel();
                let _ = calls.send((request, answer)).await;
                Ok::<_, Infallible>(answered.await.unwrap_or_else(|_| serve::reply(500, "text/plain", "")))
            }
        });
        // The connection ends with the process.
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
