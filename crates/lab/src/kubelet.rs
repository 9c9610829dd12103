//! A stand-in kubelet with one pod, behind the real API server: enough for logs, exec, cp and port-forward.
//! It runs commands as local processes, so it serves only the API server's client certificate.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use jiff::Timestamp;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::serve::{self, Request, Response, Server};
use crate::spdy::{Connection, Event};
use crate::{Cluster, Lab};

#[derive(Default)]
struct Log {
    lines: Vec<(Timestamp, String)>,
    ended: bool,
}

struct Pod {
    folder: PathBuf,
    log: watch::Sender<Log>,
}

/// The pod is called `app`. Each of its ports echoes.
pub struct Kubelet {
    pod: Arc<Pod>,
    server: Server,
}

impl Kubelet {
    pub fn start(lab: &Lab, cluster: &Cluster, namespace: &str) -> Result<Self> {
        let pod = Arc::new(Pod { folder: lab.new_folder("pod")?, log: watch::Sender::default() });
        let tls = cluster.authority.server(&["127.0.0.1"])?.server_config(Some(&cluster.kubelet_client_authority))?;
        let served = pod.clone();
        let server = Server::http(lab, Ipv4Addr::LOCALHOST, Some(tls), move |request| {
            std::future::ready(answer(&served, request))
        })?;
        let node = lab.unique("node");
        let objects = json!({ "apiVersion": "v1", "kind": "List", "items": [
            { "apiVersion": "v1", "kind": "Node", "metadata": { "name": node }, "status": {
                "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
                "daemonEndpoints": { "kubeletEndpoint": { "Port": server.address.port() } },
            }},
            { "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "app", "namespace": namespace },
              "spec": { "nodeName": node, "containers": [{ "name": "app", "image": "app" }] } },
        ]});
        cluster.kubectl("create --validate=false -f -").input(objects.to_string()).ok()?;
        let running = r#"{"status":{"phase":"Running"}}"#;
        cluster.kubectl(&format!("-n {namespace} patch pod app --subresource status -p {running}")).ok()?;
        Ok(Self { pod, server })
    }

    pub fn url(&self) -> String {
        self.server.https_url()
    }

    /// Where the pod's commands run.
    pub fn folder(&self) -> &std::path::Path {
        &self.pod.folder
    }

    pub fn log(&self, line: &str) {
        self.pod.log.send_modify(|log| log.lines.push((Timestamp::now(), line.to_owned())));
    }

    /// Ends every `logs -f`, as the container's exit would.
    pub fn end_log(&self) {
        self.pod.log.send_modify(|log| log.ended = true);
    }
}

fn answer(pod: &Arc<Pod>, request: Request) -> Response {
    let query: Vec<_> =
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
    let folder = pod.folder.clone();
    match request.uri().path().split('/').nth(1) {
        Some("containerLogs") => logs(pod, &query.into_iter().collect()),
        Some("exec") => upgrade(request, "v4.channel.k8s.io", |connection| exec(connection, query, folder)),
        Some("portForward") => upgrade(request, "portforward.k8s.io", echo),
        _ => serve::reply(404, "text/plain", "not served"),
    }
}

fn logs(pod: &Pod, query: &HashMap<String, String>) -> Response {
    let is_set = |name: &str| query.get(name).is_some_and(|value| value == "true");
    let follow = is_set("follow");
    let timestamps = is_set("timestamps");
    let log = pod.log.subscribe();
    let since: Option<Timestamp> = query.get("sinceTime").and_then(|time| time.parse().ok());
    let tail = query.get("tailLines").and_then(|count| count.parse().ok()).unwrap_or(usize::MAX);
    let first = log.borrow().lines.len().saturating_sub(tail);
    let lines = futures_util::stream::unfold((log, first), move |(mut log, next)| async move {
        let line =
            log.wait_for(|log| log.lines.len() > next || log.ended || !follow).await.ok()?.lines.get(next)?.clone();
        Some((line, (log, next + 1)))
    });
    let frames = lines.filter(move |(at, _)| std::future::ready(since.is_none_or(|since| *at >= since))).map(
        move |(at, line)| {
            Ok(hyper::body::Frame::data(
                if timestamps { format!("{at:.9} {line}\n") } else { format!("{line}\n") }.into(),
            ))
        },
    );
    Response::new(StreamBody::new(frames).boxed_unsync())
}

fn upgrade<F>(
    request: Request,
    protocol: &'static str,
    serve: impl FnOnce(Connection) -> F + Send + 'static,
) -> Response
where
    F: Future<Output = Result<()>> + Send,
{
    if !serve::header(&request, "upgrade").is_some_and(|wanted| wanted.eq_ignore_ascii_case("SPDY/3.1")) {
        return serve::reply(400, "text/plain", "only SPDY is served");
    }
    tokio::spawn(async move { serve(Connection::new(hyper::upgrade::on(request).await?)).await });
    let mut response = serve::reply(101, "text/plain", "");
    for (name, value) in [("connection", "Upgrade"), ("upgrade", "SPDY/3.1"), ("x-stream-protocol-version", protocol)] {
        response.headers_mut().insert(name, http::HeaderValue::from_static(value));
    }
    response
}

async fn exec(mut connection: Connection, query: Vec<(String, String)>, folder: PathBuf) -> Result<()> {
    let mut streams = HashMap::new();
    let wanted = |name: &&str| *name == "status" || query.iter().any(|(key, value)| key == name && value == "1");
    for name in ["status", "input", "output", "error"].into_iter().filter(wanted) {
        let Event::Opened(stream) = connection.next().await? else { anyhow::bail!("data came before the streams") };
        streams.insert(name, stream);
    }
    let words: Vec<_> = query.iter().filter(|(key, _)| key == "command").map(|(_, word)| word).collect();
    let (program, arguments) = words.split_first().context("no command")?;
    let piped = |name| if streams.contains_key(name) { Stdio::piped() } else { Stdio::null() };
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).current_dir(folder).stdin(piped("input")).stdout(piped("output")).stderr(piped("error"));
    let mut child = command.kill_on_drop(true).spawn()?;

    let sender = connection.sender.clone();
    let mut stdin = child.stdin.take();
    let input = streams.get("input").copied();
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let output = async { sender.send(*streams.get("output")?, stdout?).await.ok() };
        let error = async { sender.send(*streams.get("error")?, stderr?).await.ok() };
        tokio::join!(output, error);
        let status = match child.wait().await?.code().unwrap_or(137) {
            0 => json!({ "status": "Success" }),
            code => json!({ "status": "Failure", "reason": "NonZeroExitCode",
                "details": { "causes": [{ "reason": "ExitCode", "message": code.to_string() }] } }),
        };
        sender.send(streams["status"], status.to_string().as_bytes()).await
    });
    loop {
        if let Event::Data { stream, bytes, last } = connection.next().await?
            && let Some(pipe) = stdin.as_mut().filter(|_| Some(stream) == input)
            && (pipe.write_all(&bytes).await.is_err() || last)
        {
            stdin = None;
        }
    }
}

/// Each forwarded connection is a pair of streams: one for errors, then one for data.
async fn echo(mut connection: Connection) -> Result<()> {
    let mut errors = None;
    let mut pipes = HashMap::new();
    let mut tasks = JoinSet::new();
    loop {
        match connection.next().await? {
            Event::Opened(stream) => match errors.take() {
                None => errors = Some(stream),
                Some(errors) => {
                    let (near, far) = tokio::io::duplex(1 << 20);
                    let sender = connection.sender.clone();
                    pipes.insert(stream, near);
                    tasks.spawn(async move { sender.send(stream, far).await.and(sender.send(errors, &[][..]).await) });
                }
            },
            Event::Data { stream, bytes, last } => {
                if let Some(pipe) = pipes.get_mut(&stream) {
                    pipe.write_all(&bytes).await?;
                }
                pipes.retain(|open, _| *open != stream || !last);
            }
        }
    }
}
