//! The wire between a laptop's network namespace and the lab's: two TUN devices, with packets carried by hand so that
//! they can really be dropped or delayed.

use std::collections::HashSet;
use std::fs::File;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use tun::Device;

use crate::lock;

pub(crate) const PUBLIC_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 71, 0, 1);
const MTU: u16 = 9000;
const LONGEST_QUEUE: Duration = Duration::from_millis(50);

/// A TCP connection, by its two ports in ascending order.
type Flow = (u16, u16);

#[derive(Default)]
struct Faults {
    black_hole: bool,
    delay: Duration,
    bits_per_second: Option<u32>,
    seen: HashSet<Flow>,
    dropped: HashSet<Flow>,
}

pub struct Wire {
    namespace: File,
    address: Ipv4Addr,
    faults: Arc<Mutex<Faults>>,
}

impl Wire {
    pub(crate) fn new() -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(256);
        let address = Ipv4Addr::from_bits(PUBLIC_ADDRESS.to_bits() + NEXT.fetch_add(1, Ordering::Relaxed));
        let lab_end = device(PUBLIC_ADDRESS, address)?;
        let (namespace, laptop_end) = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            bring_up_loopback()?;
            Ok((File::open("/proc/thread-self/ns/net")?, device(address, PUBLIC_ADDRESS)?))
        })?;
        let faults = Arc::default();
        carry(laptop_end.clone(), lab_end.clone(), Arc::downgrade(&faults));
        carry(lab_end, laptop_end, Arc::downgrade(&faults));
        Ok(Self { namespace, address, faults })
    }

    /// The laptop's address, as servers see it.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// Runs `work` in the laptop's namespace. Sockets and processes that it makes stay there.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// Drops every packet in both directions, or stops doing so.
    pub fn set_black_hole(&self, on: bool) {
        lock(&self.faults).black_hole = on;
    }

    /// Drops every later packet of the connections made so far, as a NAT does when it forgets them.
    pub fn forget_flows(&self) {
        let mut faults = lock(&self.faults);
        faults.dropped = faults.seen.clone();
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        lock(&self.faults).delay = round_trip / 2;
    }

    /// Limits each direction, with a queue of 50 ms that drops what does not fit.
    pub fn set_bits_per_second(&self, rate: Option<u32>) {
        lock(&self.faults).bits_per_second = rate;
    }
}

pub(crate) fn bring_up_lab_side() -> Result<()> {
    bring_up_loopback()?;
    // Servers bind the public address before any wire exists, so an unused device holds it.
    std::mem::forget(device(PUBLIC_ADDRESS, Ipv4Addr::new(10, 71, 0, 2))?);
    Ok(())
}

#[expect(unsafe_code, reason = "no dependency wraps this ioctl")]
fn bring_up_loopback() -> Result<()> {
    use std::os::fd::AsRawFd;

    use nix::libc;
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as _, b'o' as _);
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    let outcome = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
    nix::errno::Errno::result(outcome).map(drop).context("cannot bring up lo")
}

fn device(address: Ipv4Addr, peer: Ipv4Addr) -> Result<Arc<Device>> {
    let mut config = tun::Configuration::default();
    config.address(address).destination(peer).mtu(MTU).up();
    Ok(Arc::new(tun::create(&config).context("cannot make a TUN device")?))
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Carries packets one way until the wire is dropped.
fn carry(from: Arc<Device>, to: Arc<Device>, faults: Weak<Mutex<Faults>>) {
    let (delayed, due) = mpsc::sync_channel::<(Instant, Vec<u8>)>(4096);
    let later = to.clone();
    thread::spawn(move || {
        for (at, packet) in due {
            thread::sleep(at.saturating_duration_since(Instant::now()));
            let _ = later.send(&packet);
        }
    });
    thread::spawn(move || {
        let mut buffer = [0; MTU as usize];
        let mut busy_until = Instant::now();
        while let Some(faults) = faults.upgrade() {
            let Ok(length) = from.recv_timeout(&mut buffer, Duration::from_millis(500)) else { continue };
            let packet = &buffer[..length];
            let delay = lock(&faults).admit(packet, &mut busy_until);
            match delay {
                Some(Duration::ZERO) => drop(to.send(packet)),
                Some(delay) => drop(delayed.try_send((Instant::now() + delay, packet.to_vec()))),
                None => {}
            }
        }
    });
}

impl Faults {
    /// The delay for a packet that gets through.
    fn admit(&mut self, packet: &[u8], busy_until: &mut Instant) -> Option<Duration> {
        let flow = flow_of(packet)?;
        self.seen.insert(flow);
        let queued = busy_until.saturating_duration_since(Instant::now());
        if self.black_hole || self.dropped.contains(&flow) || queued > LONGEST_QUEUE {
            return None;
        }
        let sending =
            self.bits_per_second.map_or(Duration::ZERO, |rate| Duration::from_secs(8 * packet.len() as u64) / rate);
        *busy_until = Instant::now() + queued + sending;
        Some(self.delay + queued + sending)
    }
}

fn flow_of(packet: &[u8]) -> Option<Flow> {
    const TCP: u8 = 6;
    let first = packet.first().filter(|first| *first >> 4 == 4 && packet.get(9) == Some(&TCP))?;
    let [a, b, c, d] = *packet.get(usize::from(first & 15) * 4..)?.first_chunk()?;
    let source = u16::from_be_bytes([a, b]);
    let destination = u16::from_be_bytes([c, d]);
    Some((source.min(destination), source.max(destination)))
}
