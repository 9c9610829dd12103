//! The `command` hop: a program, started for each stream, that carries bytes over its standard input and output.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, try_join_all};
use kreach_cloud::helper::tells_of_refusal;
use kreach_net::{Dial, Failure, FailureKind, Stream, Target};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::{Hop, HopContext, Place, shield_from_interrupts};
use crate::paths;
use crate::reference::Value;
use crate::route::{Connect, Link, Stateless};
use crate::spec::Problem;

const STDERR_KEPT: usize = 2000;
/// How long a program gets to exit, after closing its output or after SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct CommandSpec(Vec<Value>);

impl Hop for CommandSpec {
    fn label(&self) -> String {
        format!("command {}", self.0.first().and_then(Value::literal).unwrap_or_default()).trim_end().to_owned()
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if self.0.is_empty() {
            return Err(Problem::new("`command` names no program", "write it as [PROGRAM, ARG, ...]"));
        }
        if place.before.is_some() {
            let hint = "the program makes its own connection from this machine; move it to the top of `via`";
            return Err(Problem::new("`command` can only come first", hint));
        }
        Ok(())
    }

    fn values(&self) -> Vec<&Value> {
        self.0.iter().collect()
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(CommandHop { words: self.0.clone(), hop })
    }
}

struct CommandHop {
    words: Vec<Value>,
    hop: HopContext,
}

#[async_trait]
impl Connect for CommandHop {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let resolver = &self.hop.context.resolver;
        let words = try_join_all(self.words.iter().map(|word| resolver.text(word))).await?;
        Ok(Arc::new(Stateless(Template { words, hop: self.hop.clone(), refusal: Arc::default() })))
    }

    fn runs_a_program(&self) -> bool {
        true
    }
}

struct Template {
    words: Vec<String>,
    hop: HopContext,
    /// Set once the program has said that its login was refused. The next dial fails with it, and the hop then rests.
    refusal: Arc<OnceLock<Failure>>,
}

#[async_trait]
impl Dial for Template {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        if let Some(refusal) = self.refusal.get() {
            return Err(refusal.clone());
        }
        let (port, folder) = (target.port().to_string(), self.hop.context.resolver.root());
        let mut words = self.words.iter().map(|word| fill(word, &[('h', target.host()), ('p', &port)]));
        let mut command = Command::new(paths::program(folder, &words.next().unwrap_or_default()));
        self.hop.context.turn_to_ask().await;
        let refusal = self.refusal.clone();
        start(command.args(words).current_dir(folder), &self.hop.context.programs, move |failure| {
            if failure.kind == FailureKind::Denied {
                refusal.get_or_init(|| failure.clone());
            }
            // To the stream's reader, `Denied` would mean that the target had refused.
            Failure { kind: FailureKind::Unreachable, ..failure }
        })
    }
}

/// Replaces `%x` tokens in one pass. `%%` is a percent sign, and an unknown token stays as it is.
pub(super) fn fill(template: &str, tokens: &[(char, &str)]) -> String {
    let (mut filled, mut rest) = (String::new(), template.chars().peekable());
    while let Some(character) = rest.next() {
        let next = rest.peek().filter(|_| character == '%');
        match [('%', "%")].iter().chain(tokens).find(|(token, _)| Some(token) == next) {
            Some((_, value)) => {
                filled += value;
                rest.next();
            }
            None => filled.push(character),
        }
    }
    filled
}

/// Whether the program reached its target shows only later, as a failed read. Its failure goes through `on_failure` first.
pub(super) fn start(
    command: &mut Command,
    programs: &TaskTracker,
    on_failure: impl FnOnce(Failure) -> Failure + Send + 'static,
) -> Result<Stream, Failure> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    shield_from_interrupts(command);
    let spawned =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child = spawned.map_err(|error| {
        let message = format!("cannot start {name}: {error}");
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                Failure::invalid(message).with_hint("check that it is installed and on PATH")
            }
            _ => Failure::rejected(message).with_hint("this hop starts one process for each connection; open fewer"),
        }
    })?;
    let (stdin, Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(Failure::invalid(format!("{name} has no output")));
    };
    let dropped = CancellationToken::new();
    let supervisor = programs.spawn(supervise(child, name, dropped.clone()).map(|exit| exit.map_err(on_failure)));
    // A program may close its output and go on reading; only an exit with an error breaks the stream.
    let end = async { timeout(EXIT_GRACE, supervisor).await.map_or(Ok(()), |exit| exit.unwrap_or(Ok(()))) };
    Ok(Box::new(Piped { stdin, stdout, end: end.boxed().shared(), _dropped: dropped.drop_guard() }))
}

async fn supervise(mut child: Child, name: String, dropped: CancellationToken) -> Result<(), Failure> {
    let (mut stderr, mut said) = (child.stderr.take(), Vec::new());
    let mut listen = async || {
        while let Some(stderr) = &mut stderr
            && stderr.read_buf(&mut said).await.is_ok_and(|length| length > 0)
        {
            said.drain(..said.len().saturating_sub(STDERR_KEPT));
        }
    };
    let status = tokio::select! {
        status = child.wait() => status,
        never = listen().then(|()| std::future::pending()) => never,
        () = dropped.cancelled() => {
            // SIGTERM first, so that it can end its own session.
            let pid = child.id().map(|id| Pid::from_raw(id.cast_signed()));
            let _ = pid.map(|pid| killpg(pid, Signal::SIGTERM).or_else(|_| kill(pid, Signal::SIGTERM)));
            let _ = timeout(EXIT_GRACE, child.wait()).await;
            return Ok(());
        }
    };
    let _ = timeout(Duration::from_millis(100), listen()).await;
    match status {
        Ok(status) if status.success() => Ok(()),
        status => {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let said = String::from_utf8_lossy(&said);
            let kind = if tells_of_refusal(&said) { FailureKind::Denied } else { FailureKind::Unreachable };
            Err(Failure::new(kind, format!("{name} ended ({status}): {}", said.trim()))
                .with_hint("run the command by hand to see why"))
        }
    }
}

struct Piped {
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    end: Shared<BoxFuture<'static, Result<(), Failure>>>,
    _dropped: DropGuard,
}

impl Piped {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let spare = self.end.clone();
        let end = ready!(self.end.poll_unpin(cx));
        self.end = spare;
        Poll::Ready(end.map_err(|failure| io::Error::new(io::ErrorKind::ConnectionReset, failure)))
    }
}

impl AsyncRead for Piped {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stdout).poll_read(cx, buf))?;
        if buf.filled().len() > before || buf.remaining() == 0 { Poll::Ready(Ok(())) } else { self.poll_end(cx) }
    }
}

impl AsyncWrite for Piped {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let Some(stdin) = &mut self.stdin else { return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())) };
        match ready!(Pin::new(stdin).poll_write(cx, buf)) {
            // The program's own complaint says more than "broken pipe".
            Err(error) => self.poll_end(cx).map(|end| end.and(Err(error))),
            written => Poll::Ready(written),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stdin = None;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::identity;

    use tokio::io::AsyncWriteExt;

    use super::*;

    #[test]
    fn tokens_are_filled_once() {
        assert_eq!(fill("%h:%p 100%% %%h %x %", &[('h', "%p"), ('p', "22")]), "%p:22 100% %h %x %");
    }

    #[tokio::test]
    async fn a_half_close_reaches_the_program_and_its_reply_comes_back() {
        let mut stream = start(Command::new("wc").arg("-c"), &TaskTracker::new(), identity).unwrap();
        stream.write_all(b"hello").await.unwrap();
        stream.shutdown().await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert_eq!(reply.trim(), "5");
    }

    #[tokio::test]
    async fn a_failed_program_is_an_error_that_quotes_it() {
        let mut stream =
            start(Command::new("sh").args(["-c", "echo no route >&2; exit 3"]), &TaskTracker::new(), identity).unwrap();
        let error = stream.read_to_end(&mut Vec::new()).await.unwrap_err();
        assert!(error.to_string().contains("(exit status: 3): no route"), "{error}");
    }
}
