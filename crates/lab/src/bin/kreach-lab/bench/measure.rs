//! A server to download from, and ways to time and weigh what talks to it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use kreach_lab::serve::Server;
use kreach_lab::{Lab, Process, Program};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(super) const ROUND_TRIP: Duration = Duration::from_millis(50);
/// What the far side calls the machine of a private [`source`].
pub(super) const SOURCE_HOST: &str = "db.lab.internal";

/// Makes a new connection to a [`source`].
pub(super) type Connect<'a> = &'a (dyn Fn() -> Result<TcpStream> + Sync);

/// A server that sends as many bytes as each 8-byte request asks for.
pub(super) fn source(lab: &Lab, address: Ipv4Addr) -> Result<Server> {
    static BLOCK: [u8; 256 << 10] = [0; _];
    Server::tcp(lab, address, |mut stream| async move {
        loop {
            let mut left = stream.read_u64().await? as usize;
            while left > 0 {
                left -= stream.write(&BLOCK[..left.min(BLOCK.len())]).await?;
            }
        }
    })
}

pub(super) fn ask(mut socket: &TcpStream, bytes: usize) -> Result<()> {
    Ok(socket.write_all(&(bytes as u64).to_be_bytes())?)
}

pub(super) fn receive(mut socket: &TcpStream, bytes: usize) -> Result<()> {
    let mut buffer = vec![0; bytes.min(256 << 10)];
    let mut left = bytes;
    while left > 0 {
        let length = socket.read(&mut buffer)?;
        ensure!(length > 0, "the download was cut short");
        left -= length;
    }
    Ok(())
}

pub(super) fn fetch(socket: &TcpStream, bytes: usize) -> Result<()> {
    ask(socket, bytes).and_then(|()| receive(socket, bytes))
}

/// What the work returns is dropped after the clock has stopped.
pub(super) fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work().map(|_kept| started.elapsed().as_secs_f64() * 1000.0)
}

/// Runs it and requires success. The lab's own waiting polls, which would blur a time by a tenth.
pub(super) fn finish(program: Program) -> Result<()> {
    let piped = program.with(|command| command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()));
    let output = piped.spawn()?.wait_with_output()?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// The total rate of `count` downloads at once, in MB/s.
pub(super) fn rate(connect: Connect<'_>, count: usize, bytes: usize) -> Result<f64> {
    let took = milliseconds(|| {
        std::thread::scope(|scope| {
            let downloads: Vec<_> = (0..count).map(|_| scope.spawn(|| fetch(&connect()?, bytes))).collect();
            downloads
                .into_iter()
                .try_for_each(|download| download.join().map_err(|_| anyhow!("a download panicked"))?)
        })
    })?;
    Ok((count * bytes) as f64 / took / 1000.0)
}

/// Does the work once a download has been running for two seconds, and while it goes on.
pub(super) fn beside_a_download<T>(connect: Connect<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let bulk = connect()?;
    let done = AtomicBool::new(false);
    ask(&bulk, u32::MAX as usize)?;
    std::thread::scope(|scope| {
        let download = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                (&bulk).read_exact(&mut [0; 16384])?;
            }
            anyhow::Ok(())
        });
        std::thread::sleep(Duration::from_secs(2));
        let outcome = work();
        done.store(true, Ordering::Relaxed);
        download.join().map_err(|_| anyhow!("the download panicked"))??;
        outcome
    })
}

/// The CPU time that a running process has used.
pub(super) fn cpu_seconds(process: &Process) -> Result<f64> {
    let clock = nix::time::clock_getcpuclockid(process.pid())?;
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

pub(super) fn peak_mebibytes(process: &Process) -> Result<f64> {
    Ok(process.memory("VmHWM").context("the process has ended")? as f64 / 1024.0)
}
