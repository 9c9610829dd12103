//! A shell or a command on an `ssh` hop's server, over the login that the hop has made.

use std::any::Any;
use std::future::pending;
use std::io;
use std::sync::Arc;

use kreach_net::Failure;
use kreach_route::Pool;
use kreach_route::backlog::{self, Backlog, Feed};
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use super::link::{SshLink, lost};

/// The status of a command whose reader has gone: 128 and SIGPIPE.
const READER_LEFT: u8 = 141;

pub struct Request {
    /// A line for the server's shell. With none, that shell reads the input.
    pub command: Option<String>,
    pub terminal: Option<Terminal>,
}

pub struct Terminal {
    /// As in `TERM`.
    pub name: String,
    pub size: watch::Receiver<Size>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

/// Gives the command's exit status. `hop` is an `ssh` hop that is connected.
pub async fn run(
    hop: &Pool,
    request: Request,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    errors: impl AsyncWrite + Unpin,
) -> Result<u8, Failure> {
    let link = hop.links().into_iter().find_map(|link| (link as Arc<dyn Any + Send + Sync>).downcast::<SshLink>().ok());
    let link = link.ok_or_else(lost)?;
    let (incoming, outgoing) = link.session.handle.channel_open_session().await.map_err(|_| refused())?.split();
    start(&outgoing, &request).await.map_err(|_| lost())?;

    // A pager that has stopped reading must not look like a dead link.
    let (output_feed, output_backlog) = backlog::channel(&link.pressure);
    let (error_feed, error_backlog) = backlog::channel(&link.pressure);
    let received = async { Ok(receive(incoming, output_feed, error_feed).await) };
    let ended = async { tokio::try_join!(received, print(output_backlog, output), print(error_backlog, errors)) };
    let sent = async {
        tokio::try_join!(send_input(&outgoing, input), follow_size(&outgoing, request.terminal))?;
        pending().await
    };
    match tokio::select! { ended = ended => ended, failed = sent => failed } {
        Ok((status, (), ())) => status,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(READER_LEFT),
        Err(error) => Err(Failure::rejected(format!("cannot pass on the command's input or output: {error}"))),
    }
}

async fn start(channel: &ChannelWriteHalf<Msg>, request: &Request) -> Result<(), russh::Error> {
    if let Some(Terminal { name, size }) = &request.terminal {
        let Size { columns, rows } = *size.borrow();
        channel.request_pty(true, name, columns.into(), rows.into(), 0, 0, &[]).await?;
    }
    match &request.command {
        Some(line) => channel.exec(true, line.as_str()).await,
        None => channel.request_shell(true).await,
    }
}

async fn receive(mut channel: ChannelReadHalf, output: Feed, errors: Feed) -> Result<u8, Failure> {
    let mut status = Err(Failure::unreachable("the command gave no exit status"));
    let outcome = loop {
        match channel.wait().await {
            Some(ChannelMsg::Data { data }) => output.push(data).await,
            Some(ChannelMsg::ExtendedData { data, .. }) => errors.push(data).await,
            Some(ChannelMsg::ExitStatus { exit_status }) => status = Ok(exit_status.try_into().unwrap_or(u8::MAX)),
            Some(ChannelMsg::ExitSignal { signal_name, .. }) => status = Ok(status_after(&signal_name)),
            Some(ChannelMsg::Failure) => break Err(refused()),
            Some(ChannelMsg::Close) => break status,
            // Even after a status, since output may still have been on its way.
            None => break Err(lost().with_hint("the command may still be running on the server")),
            Some(_) => {}
        }
    };
    output.finish(Ok(()));
    errors.finish(Ok(()));
    outcome
}

async fn print(mut from: Backlog, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut from, &mut to).await?;
    to.flush().await
}

/// Fails only if the input cannot be read. A command need not read all of it.
async fn send_input(channel: &ChannelWriteHalf<Msg>, input: impl AsyncRead + Unpin) -> io::Result<()> {
    let mut input = tokio::io::BufReader::new(input);
    let mut writer = Box::pin(channel.make_writer());
    while let bytes @ [_, ..] = input.fill_buf().await? {
        let Ok(written) = writer.write(bytes).await else { return Ok(()) };
        input.consume(written);
    }
    let _ = channel.eof().await;
    Ok(())
}

async fn follow_size(channel: &ChannelWriteHalf<Msg>, terminal: Option<Terminal>) -> io::Result<()> {
    let Some(Terminal { mut size, .. }) = terminal else { return Ok(()) };
    while size.changed().await.is_ok() {
        let Size { columns, rows } = *size.borrow();
        let _ = channel.window_change(columns.into(), rows.into(), 0, 0).await;
    }
    Ok(())
}

/// As a shell reports it, for the signals whose numbers are the same on every system.
fn status_after(signal: &Sig) -> u8 {
    match signal {
        Sig::HUP => 129,
        Sig::INT => 130,
        Sig::QUIT => 131,
        Sig::ABRT => 134,
        Sig::KILL => 137,
        Sig::SEGV => 139,
        Sig::PIPE => READER_LEFT,
        Sig::TERM => 143,
        _ => u8::MAX,
    }
}

fn refused() -> Failure {
    Failure::rejected("the server does not give this user a shell or a terminal")
        .with_hint("it may only forward: check MaxSessions and PermitTTY in its sshd_config, and the key's options")
}
