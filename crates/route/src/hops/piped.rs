//! A program as a stream: its standard input and output carry the bytes, and its stderr explains a failure.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use kreach_cloud::helper::tells_of_refusal;
use kreach_net::{Failure, FailureKind, Stream};
use kreach_os::signal::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

const STDERR_KEPT: usize = 2000;
const SHOW_STDERR_AFTER: Duration = Duration::from_secs(1);
/// How long a program gets to exit, after closing its output or after SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Whether the program reached its target shows only later, as a failed read. Its failure goes through `on_failure` first.
/// If it is slow to connect, what it writes to stderr until then is shown to `audience`: it may be a sign-in link.
pub fn start(
    command: &mut Command,
    programs: &TaskTracker,
    audience: Option<Arc<crate::context::Context>>,
    on_failure: impl FnOnce(Failure) -> Failure + Send + 'static,
) -> Result<Stream, Failure> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    kreach_os::child::shield_from_interrupts(command.as_std_mut());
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
    kreach_os::child::track_descendants(&child);
    let (stdin, Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(Failure::invalid(format!("{name} has no output")));
    };
    let dropped = CancellationToken::new();
    let connected = CancellationToken::new();
    let stderr = Stderr { pipe: child.stderr.take(), said: Vec::new(), audience, connected: connected.clone() };
    let supervisor =
        programs.spawn(supervise(child, stderr, name, dropped.clone()).map(|exit| exit.map_err(on_failure)));
    // A program may close its output and go on reading; only an exit with an error breaks the stream.
    let end = async { timeout(EXIT_GRACE, supervisor).await.map_or(Ok(()), |exit| exit.unwrap_or(Ok(()))) };
    Ok(Box::new(Piped { stdin, stdout, connected, end: end.boxed().shared(), _dropped: dropped.drop_guard() }))
}

struct Stderr {
    pipe: Option<ChildStderr>,
    /// The end of what it has written.
    said: Vec<u8>,
    audience: Option<Arc<crate::context::Context>>,
    /// Cancelled once the program has carried a byte from its target.
    connected: CancellationToken,
}

impl Stderr {
    /// Returns when the program closes it.
    async fn listen(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let show_from = Instant::now() + SHOW_STDERR_AFTER;
        let mut unshown = 0;
        loop {
            let audience = self.audience.as_ref().filter(|_| unshown > 0 && !self.connected.is_cancelled());
            tokio::select! {
                read = pipe.read_buf(&mut self.said) => match read {
                    Ok(0) | Err(_) => return,
                    Ok(length) => {
                        self.said.drain(..self.said.len().saturating_sub(STDERR_KEPT));
                        unshown = self.said.len().min(unshown + length);
                    }
                },
                () = sleep_until(show_from), if audience.is_some() => {
                    if let Some(context) = audience.filter(|_| !self.connected.is_cancelled()) {
                        context.ui.relay(&String::from_utf8_lossy(&self.said[self.said.len() - unshown..]));
                        context.program_messages.fetch_add(1, Ordering::Relaxed);
                    }
                    unshown = 0;
                }
            }
        }
    }
}

async fn supervise(
    mut child: Child,
    mut stderr: Stderr,
    name: String,
    dropped: CancellationToken,
) -> Result<(), Failure> {
    let status = tokio::select! {
        status = child.wait() => status,
        never = stderr.listen().then(|()| std::future::pending()) => never,
        () = dropped.cancelled() => {
            // SIGTERM first, so that it can end its own session.
            if let Some(pid) = kreach_os::child::pid(&child)
                && !Signal::TERMINATE.send_to_group(pid)
            {
                Signal::TERMINATE.send(pid);
            }
            let _ = timeout(EXIT_GRACE, child.wait()).await;
            return Ok(());
        }
    };
    let _ = timeout(Duration::from_millis(100), stderr.listen()).await;
    match status {
        Ok(status) if status.success() => Ok(()),
        status => {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let said = String::from_utf8_lossy(&stderr.said);
            let kind = if tells_of_refusal(&said) { FailureKind::Denied } else { FailureKind::Unreachable };
            Err(Failure::new(kind, format!("{name} ended ({status}): {}", said.trim()))
                .with_hint("run the command by hand to see why"))
        }
    }
}

struct Piped {
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    connected: CancellationToken,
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
        if buf.filled().len() == before && buf.remaining() > 0 {
            return self.poll_end(cx);
        }
        self.connected.cancel();
        Poll::Ready(Ok(()))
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

    #[tokio::test]
    async fn a_half_close_reaches_the_program_and_its_reply_comes_back() {
        let mut stream = start(Command::new("wc").arg("-c"), &TaskTracker::new(), None, identity).unwrap();
        stream.write_all(b"hello").await.unwrap();
        stream.shutdown().await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert_eq!(reply.trim(), "5");
    }

    #[tokio::test]
    async fn a_failed_program_is_an_error_that_quotes_it() {
        let mut stream =
            start(Command::new("sh").args(["-c", "echo no route >&2; exit 3"]), &TaskTracker::new(), None, identity)
                .unwrap();
        let error = stream.read_to_end(&mut Vec::new()).await.unwrap_err();
        assert!(error.to_string().contains("(exit status: 3): no route"), "{error}");
    }
}
