//! What the benchmarks of routes share: servers to talk to, ways to time them, and interleaved medians.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use kreach_lab::Lab;
use kreach_lab::serve::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(super) const ROUND_TRIP: Duration = Duration::from_millis(50);

/// Makes a new connection to a [`source`].
pub(super) type Connect<'a> = &'a (dyn Fn() -> Result<TcpStream> + Sync);

/// A server that sends as many bytes as each 8-byte request asks for.
pub(super) fn source(lab: &Lab, address: Ipv4Addr) -> Result<Server> {
    Server::tcp(lab, address, |mut stream| async move {
        let block = vec![0; 256 << 10];
        loop {
            let mut left = stream.read_u64().await? as usize;
            while left > 0 {
                left -= stream.write(&block[..left.min(block.len())]).await?;
            }
        }
    })
}

pub(super) fn fetch(mut socket: &TcpStream, bytes: usize) -> Result<()> {
    socket.write_all(&(bytes as u64).to_be_bytes())?;
    let (mut buffer, mut left) = (vec![0; bytes.min(256 << 10)], bytes);
    while left > 0 {
        let length = socket.read(&mut buffer)?;
        ensure!(length > 0, "the download was cut short");
        left -= length;
    }
    Ok(())
}

pub(super) fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64() * 1000.0)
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

/// The median time for a new connection to fetch 100 bytes, in ms: alone, and beside a download.
pub(super) fn small_request(connect: Connect<'_>) -> Result<[f64; 2]> {
    let sample = || interleaved(9, [&mut || milliseconds(|| fetch(&connect()?, 100))]).map(|[median]| median);
    let (alone, mut bulk, done) = (sample()?, connect()?, AtomicBool::new(false));
    bulk.write_all(&u64::from(u32::MAX).to_be_bytes())?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                if bulk.read_exact(&mut [0; 16384]).is_err() {
                    break;
                }
            }
        });
        std::thread::sleep(Duration::from_secs(2));
        let beside = sample();
        done.store(true, Ordering::Relaxed);
        Ok([alone, beside?])
    })
}

/// Runs each in turn, round after round, so that a busy moment hits all alike. Returns each one's median.
pub(super) fn interleaved<const N: usize>(
    rounds: usize,
    mut runs: [&mut dyn FnMut() -> Result<f64>; N],
) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (run, samples) in runs.iter_mut().zip(&mut samples) {
            samples.push(run()?);
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    }))
}
