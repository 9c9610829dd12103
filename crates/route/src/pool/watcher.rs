//! Watches one link for as long as it lives: pings it, brings up another beside it when it goes quiet, and closes it
//! once it is certainly dead or no longer needed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kreach_net::{Backoff, FailureKind};
use kreach_os::lock;
use tokio::time::{Instant, sleep, timeout};

use super::Inner;
use super::pooled_link::PooledLink;
use crate::health::limits::{PING_WHILE_IDLE, PING_WHILE_USED};
use crate::health::{Health, Limits, State, TICK};

/// A stream that lasts this long is a watch, a shell or a Terraform, and not a single request.
const LASTING: Duration = Duration::from_millis(1500);
const RETIRE_SPARE_AFTER: Duration = Duration::from_secs(60);

pub(super) async fn watch(pool: Arc<Inner>, pooled: Arc<PooledLink>) {
    let mut state = pooled.state.subscribe();
    tokio::select! {
        biased;
        // Whoever closes the hop closes its links.
        () = pool.closing.cancelled() => return,
        reason = pooled.link.ended() => {
            tracing::debug!(step = pool.step, "the link ended: {reason}");
            pool.context.resolver.forget();
        }
        _ = state.wait_for(|state| *state == State::Down) => {}
        () = keep_alive(&pool, &pooled) => {}
    }
    pool.set_state(&pooled, State::Down);
    pooled.link.close().await;
}

/// Returns when the link should be closed.
async fn keep_alive(pool: &Arc<Inner>, pooled: &Arc<PooledLink>) {
    let mut last_used = Instant::now();
    let mut last_idle = Instant::now();
    let mut round_trip = Duration::ZERO;
    loop {
        let doubted = timeout(PING_WHILE_USED, pooled.doubt.notified()).await.is_ok();
        let last_heard = *lock(&pooled.last_heard);
        if pooled.streams() > 0 {
            last_used = Instant::now();
            add_spare_if_loaded(pool, pooled, last_idle.elapsed());
        } else {
            last_idle = Instant::now();
            if last_used.elapsed() > RETIRE_SPARE_AFTER && is_spare(pool, pooled) {
                return;
            } else if !doubted && last_heard.elapsed() < PING_WHILE_IDLE {
                continue;
            }
        }

        let asked = Instant::now();
        let mut answer = pin!(pooled.link.ping());
        let limits = Limits::link(round_trip);
        if Health::new(limits).before(State::Suspect, &mut answer).await.is_some() {
            // A ping that spans a suspension says nothing about the round trip.
            round_trip = (round_trip + asked.elapsed().min(limits.suspect_after())) / 2;
        } else {
            tracing::debug!(step = pool.step, "the link has gone quiet");
            pool.context.resolver.forget();
            pool.set_state(pooled, State::Suspect);
            tokio::select! {
                biased;
                () = answer => pool.set_state(pooled, State::Up),
                () = replace_until_down(pool, pooled, Health::silent_since(limits, last_heard)) => return,
            }
        }
        *lock(&pooled.last_heard) = Instant::now();
    }
}

async fn replace_until_down(pool: &Arc<Inner>, pooled: &Arc<PooledLink>, mut health: Health) {
    let mut replacing = pin!(replace(pool, pooled).fuse());
    let went_quiet = Instant::now();
    while health.state() != State::Down {
        tokio::select! {
            () = &mut replacing => {}
            _ = health.tick() => {}
        }
        if pool.heard_since(went_quiet) {
            health.network_works();
        }
    }
}

/// A route that nobody is using may stay down.
async fn replace(pool: &Arc<Inner>, pooled: &PooledLink) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
    while pooled.streams() > 0 {
        if pool.count_serving(&pooled.target) > 0 {
            sleep(TICK).await;
            continue;
        }
        match pool.attempt(&pooled.target).await {
            Err(failure) if failure.kind != FailureKind::Unreachable => return,
            _ => backoff.wait().await,
        }
    }
}

/// Adds a spare link for the next stream, so that downloads and long-lived streams do not share one.
fn add_spare_if_loaded(pool: &Arc<Inner>, pooled: &PooledLink, used_for: Duration) {
    let is_lasting = pool.is_last && used_for > LASTING;
    let is_loaded = |best: Arc<PooledLink>| best.is_busy() || (is_lasting && best.streams() > 0);
    if pool.best_for(&pooled.target).is_some_and(is_loaded) {
        pool.add_spare(pooled);
    }
}

fn is_spare(pool: &Inner, pooled: &Arc<PooledLink>) -> bool {
    pool.best_for(&pooled.target).is_none_or(|best| !Arc::ptr_eq(&best, pooled))
}
