//! The wrapper's timing promises, on a paused clock so that they hold exactly and on any machine.

use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use kreach_input::Ui;
use tokio::io::AsyncWriteExt;

use super::*;
use crate::PoolSizing;

const ROUND_TRIP: Duration = Duration::from_millis(100);
const BULK: [u8; 1000] = [0; _];
const HANDSHAKE: Duration = Duration::from_secs(1);

struct Silent;

impl Ui for Silent {
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}

#[derive(Default)]
struct Network {
    attempts: AtomicUsize,
    is_slow: AtomicBool,
    refusal: Mutex<Option<Failure>>,
    links: Mutex<Vec<Arc<FakeLink>>>,
}

struct FakeLink {
    is_slow: bool,
    opened: AtomicUsize,
    is_backed_up: AtomicBool,
    passes_packets: watch::Sender<bool>,
    refuses_streams: CancellationToken,
    closed: CancellationToken,
}

#[async_trait]
impl Connect for Arc<Network> {
    async fn connect(&self, target: &Target) -> Result<Arc<dyn Link>, Failure> {
        self.attempts.fetch_add(1, Ordering::Relaxed);
        sleep(HANDSHAKE).await;
        if target.host() == "unknown" {
            return Err(Failure::rejected("no such host"));
        }
        lock(&self.refusal).clone().map_or(Ok(()), Err)?;
        let link = Arc::new(FakeLink {
            is_slow: self.is_slow.load(Ordering::Relaxed),
            opened: AtomicUsize::new(0),
            is_backed_up: AtomicBool::new(false),
            passes_packets: watch::Sender::new(true),
            refuses_streams: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        lock(&self.links).push(link.clone());
        Ok(link)
    }
}

#[async_trait]
impl Link for FakeLink {
    async fn open(&self, _: &Target) -> Result<Stream, Failure> {
        self.opened.fetch_add(1, Ordering::Relaxed);
        self.ping().await;
        if self.refuses_streams.is_cancelled() { Err(Failure::denied("no")) } else { Ok(Box::new(tokio::io::empty())) }
    }

    fn is_backed_up(&self) -> bool {
        self.is_backed_up.load(Ordering::Relaxed)
    }

    fn sizing(&self) -> Option<PoolSizing> {
        Some(PoolSizing {
            most_links: if self.is_slow { 4 } else { 2 },
            bulk_bytes: BULK.len(),
            splits_bursts: self.is_slow,
        })
    }

    async fn ping(&self) {
        sleep(ROUND_TRIP).await;
        if self.passes_packets.subscribe().wait_for(|passes| *passes).await.is_err() {
            pending().await
        }
    }

    async fn close(&self) {
        self.closed.cancel();
    }
}

fn hop() -> (Pool, Arc<Network>, Target) {
    let network = Arc::<Network>::default();
    let context = Context::new("/".as_ref(), Arc::new(Silent), Default::default(), Default::default());
    (
        Pool::new("hop".into(), Box::new(network.clone()), true, context, Changes::default()),
        network,
        "api:443".parse().unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn one_attempt_serves_every_waiting_dial() {
    let (pool, network, target) = hop();
    assert!(join_all((0..100).map(|_| pool.dial(&target))).await.iter().all(Result::is_ok));
    assert_eq!(network.attempts.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_flow_delays_a_new_dial_by_less_than_five_seconds_whenever_it_strikes() {
    for (holds_a_stream, tenths) in
        [false, true].into_iter().flat_map(|holds| (0..130).map(move |tenths| (holds, tenths)))
    {
        let (pool, network, target) = hop();
        let _stream = Some(pool.dial(&target).await.unwrap()).filter(|_| holds_a_stream);
        sleep(Duration::from_millis(100 * tenths)).await;
        for link in &*lock(&network.links) {
            link.passes_packets.send_replace(false);
        }
        assert!(timeout(Duration::from_secs(5), pool.dial(&target)).await.unwrap().is_ok());
        pool.close().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_link_is_kept_until_tcp_would_have_recovered_and_then_closed() {
    let (pool, network, target) = hop();
    let _stream = pool.dial(&target).await.unwrap();
    let first = lock(&network.links)[0].clone();
    first.passes_packets.send_replace(false);
    // After a five-second hole, TCP's next retransmission comes at about 6.4 s.
    sleep(Duration::from_secs(10)).await;
    assert!(!first.closed.is_cancelled() && lock(&network.links).len() == 2);
    sleep(Duration::from_secs(10)).await;
    assert!(first.closed.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_closes_nothing_and_is_reported_until_it_ends() {
    let (pool, network, target) = hop();
    let _stream = pool.dial(&target).await.unwrap();
    let first = lock(&network.links)[0].clone();
    *lock(&network.refusal) = Some(Failure::unreachable("no network"));
    first.passes_packets.send_replace(false);
    sleep(Duration::from_secs(120)).await;
    assert_eq!(pool.outage().unwrap().failure.to_string(), "hop: no network");
    first.passes_packets.send_replace(true);
    sleep(ROUND_TRIP).await;
    assert!(pool.outage().is_none() && !first.closed.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_refused_login_is_tried_fewer_than_five_times_in_any_ten_minutes() {
    let (pool, network, target) = hop();
    *lock(&network.refusal) = Some(Failure::denied("no"));
    for _ in 0..600 {
        assert_eq!(pool.dial(&target).await.err().unwrap().kind, FailureKind::Denied);
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(network.attempts.load(Ordering::Relaxed), 4);
}

#[tokio::test(start_paused = true)]
async fn a_refused_stream_cuts_no_open_one_and_the_next_try_uses_a_new_link() {
    let (pool, network, target) = hop();
    let _stream = pool.dial(&target).await.unwrap();
    let first = lock(&network.links)[0].clone();
    first.refuses_streams.cancel();
    assert!(pool.dial(&target).await.is_err());
    sleep(Duration::from_secs(120)).await;
    assert!(pool.dial(&target).await.is_ok() && !first.closed.is_cancelled());
}

async fn carry_bulk(stream: &mut Stream, seconds: u32) {
    for _ in 0..seconds * 10 {
        stream.write_all(&BULK).await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn brief_streams_share_one_link() {
    let (pool, network, target) = hop();
    for _ in 0..10 {
        drop(join_all((0..20).map(|_| pool.dial(&target))).await);
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(network.attempts.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lasting_stream_or_a_bulk_transfer_leaves_the_next_stream_to_a_spare_link_which_later_retires() {
    for is_bulk in [false, true] {
        let (pool, network, target) = hop();
        let mut stream = pool.dial(&target).await.unwrap();
        if is_bulk {
            carry_bulk(&mut stream, 2).await
        } else {
            sleep(Duration::from_secs(4)).await
        }
        let [first, spare] = &lock(&network.links).clone()[..] else { panic!("there should be two links") };
        first.refuses_streams.cancel();
        assert!(pool.dial(&target).await.is_ok());
        drop(stream);
        sleep(Duration::from_secs(90)).await;
        assert!(spare.closed.is_cancelled() && !first.closed.is_cancelled());
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_are_closing_do_not_send_the_next_one_to_the_link_of_a_lasting_stream() {
    let (pool, network, target) = hop();
    let _lasting = pool.dial(&target).await.unwrap();
    sleep(Duration::from_secs(4)).await;
    let mut closing = Vec::new();
    for _ in 0..3 {
        let mut stream = pool.dial(&target).await.unwrap();
        stream.shutdown().await.unwrap();
        closing.push(stream);
    }
    let opened: Vec<_> = lock(&network.links).iter().map(|link| link.opened.load(Ordering::Relaxed)).collect();
    assert_eq!(opened, [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn open_connections_are_woken_for_a_quiet_link_and_not_for_a_new_one() {
    let (pool, network, target) = hop();
    let listener = pool.0.changes.while_quiet.subscribe();
    let _stream = pool.dial(&target).await.unwrap();
    sleep(Duration::from_secs(4)).await;
    assert!(lock(&network.links).len() == 2 && !listener.has_changed().unwrap());
    lock(&network.links)[0].passes_packets.send_replace(false);
    sleep(Duration::from_secs(4)).await;
    assert!(listener.has_changed().unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_idle_spare_does_not_hide_an_outage_or_condemn_the_link_beside_it() {
    for tenths in 0..100 {
        let (pool, network, target) = hop();
        let _stream = pool.dial(&target).await.unwrap();
        sleep(Duration::from_millis(5000 + 100 * tenths)).await;
        let links = lock(&network.links).clone();
        *lock(&network.refusal) = Some(Failure::unreachable("no network"));
        for link in &links {
            link.passes_packets.send_replace(false);
        }
        sleep(Duration::from_secs(5)).await;
        assert!(links.len() == 2 && pool.outage().is_some());
        sleep(Duration::from_secs(100)).await;
        assert!(!links[0].closed.is_cancelled());
        *lock(&network.refusal) = None;
        sleep(Duration::from_secs(8)).await;
        assert!(pool.outage().is_none());
        pool.close().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_spare_is_not_tried_again_however_long_the_transfer() {
    let (pool, network, target) = hop();
    let mut stream = pool.dial(&target).await.unwrap();
    *lock(&network.refusal) = Some(Failure::denied("the certificate has expired"));
    for _ in 0..100 {
        carry_bulk(&mut stream, 5).await;
        assert!(pool.dial(&target).await.is_ok());
    }
    assert_eq!(network.attempts.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn streams_that_arrive_together_get_a_slow_link_each_and_share_one_if_that_fails() {
    for (refusal, expected) in [(None, &[3, 1, 1, 1][..]), (Some(Failure::denied("over the quota")), &[6])] {
        let (pool, network, target) = hop();
        network.is_slow.store(true, Ordering::Relaxed);
        drop([pool.dial(&target).await.unwrap(), pool.dial(&target).await.unwrap()]);
        *lock(&network.refusal) = refusal;
        let burst = async || assert!(join_all((0..4).map(|_| pool.dial(&target))).await.iter().all(Result::is_ok));
        burst().await;
        let opened: Vec<_> = lock(&network.links).iter().map(|link| link.opened.load(Ordering::Relaxed)).collect();
        assert_eq!(opened, expected);
        burst().await;
        assert_eq!(network.attempts.load(Ordering::Relaxed), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn bursts_get_their_links_again_some_time_after_a_failure() {
    let (pool, network, target) = hop();
    network.is_slow.store(true, Ordering::Relaxed);
    drop(pool.dial(&target).await.unwrap());
    for refusal in [Some(Failure::unreachable("throttled")), None] {
        *lock(&network.refusal) = refusal;
        assert!(join_all((0..4).map(|_| pool.dial(&target))).await.iter().all(Result::is_ok));
        sleep(BURST_REST).await;
    }
    assert_eq!(lock(&network.links).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_target_does_not_fail_a_dial_that_waited_beside_it() {
    let (pool, _, target) = hop();
    let unknown = "unknown:443".parse().unwrap();
    let (rejected, other) = tokio::join!(biased; pool.dial(&unknown), pool.dial(&target));
    assert!(rejected.is_err() && other.is_ok());
}

#[tokio::test(start_paused = true)]
async fn new_streams_keep_off_the_link_of_a_client_that_has_stopped_reading() {
    let (pool, network, target) = hop();
    let _stalled = pool.dial(&target).await.unwrap();
    lock(&network.links)[0].is_backed_up.store(true, Ordering::Relaxed);
    sleep(Duration::from_secs(4)).await;
    let _others = join_all((0..3).map(|_| pool.dial(&target))).await;
    let opened: Vec<_> = lock(&network.links).iter().map(|link| link.opened.load(Ordering::Relaxed)).collect();
    assert_eq!(opened, [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_room_was_made_for_does_not_share_a_link_with_one_that_has_only_just_begun() {
    let (pool, network, target) = hop();
    let _download = pool.dial(&target).await.unwrap();
    pool.make_room(&target).await;
    let _beside = pool.dial(&target).await.unwrap();
    pool.make_room(&target).await;
    let opened: Vec<_> = lock(&network.links).iter().map(|link| link.opened.load(Ordering::Relaxed)).collect();
    assert_eq!(opened, [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn making_room_does_not_repeat_a_refused_login() {
    let (pool, network, target) = hop();
    let _download = pool.dial(&target).await.unwrap();
    *lock(&network.refusal) = Some(Failure::denied("the key has expired"));
    for _ in 0..5 {
        pool.make_room(&target).await;
        sleep(Duration::from_secs(700)).await;
    }
    assert_eq!(network.attempts.load(Ordering::Relaxed), 2);
}
