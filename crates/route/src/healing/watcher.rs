//! Watches one link for as long as it lives: pings it, brings up another beside it when it goes quiet, and closes it
//! once it is certainly dead or no longer needed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kreach_net::{Backoff, FailureKind};
use kreach_os::lock;
use tokio::time::{Instant, sleep, timeout};

use super::{Attempt, Hop};
use crate::member::{Health, Member};

const PING_WHILE_USED: Duration = Duration::from_secs(1);
const PING_WHILE_IDLE: Duration = Duration::from_secs(10);
/// Added to a few round trips, this is how long a ping may take before the link counts as quiet.
const PING_GRACE: Duration = Duration::from_millis(1200);
const TICK: Duration = Duration::from_millis(250);
/// TCP retransmits by doubling, so a link that outlasted an outage of T is heard by 2T. This is the margin on that.
const DEAD_MARGIN: Duration = Duration::from_secs(8);
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// A link that has had a stream for this long has a watch, a shell or a Terraform on it.
const LASTING: Duration = Duration::from_millis(1500);
const RETIRE_SPARE_AFTER: Duration = Duration::from_secs(60);

pub(super) async fn watch(hop: Arc<Hop>, member: Arc<Member>) {
    let mut health = member.health.subscribe();
    tokio::select! {
        biased;
        // Whoever closes the hop closes its links.
        () = hop.closing.cancelled() => return,
        reason = member.link.ended() => {
            tracing::debug!(step = hop.step, "the link ended: {reason}");
            hop.context.resolver.forget();
        }
        _ = health.wait_for(|health| *health == Health::Dead) => {}
        () = keep_alive(&hop, &member) => {}
    }
    hop.set_health(&member, Health::Dead);
    member.link.close().await;
}

/// Returns when the link should be closed.
async fn keep_alive(hop: &Arc<Hop>, member: &Arc<Member>) {
    let (mut last_used, mut last_idle, mut round_trip) = (Instant::now(), Instant::now(), Duration::ZERO);
    let mut spare = None;
    loop {
        let doubted = timeout(PING_WHILE_USED, member.doubt.notified()).await.is_ok();
        let last_heard = *lock(&member.last_heard);
        if member.streams() > 0 {
            last_used = Instant::now();
            add_spare_if_loaded(hop, member, last_idle.elapsed(), &mut spare);
        } else {
            last_idle = Instant::now();
            if last_used.elapsed() > RETIRE_SPARE_AFTER && is_spare(hop, member) {
                return;
            } else if !doubted && last_heard.elapsed() < PING_WHILE_IDLE {
                continue;
            }
        }

        let asked = Instant::now();
        let mut answer = pin!(member.link.ping());
        if timeout(PING_GRACE + round_trip * 3, &mut answer).await.is_ok() {
            round_trip = (round_trip + asked.elapsed()) / 2;
        } else {
            tracing::debug!(step = hop.step, "the link has gone quiet");
            hop.context.resolver.forget();
            hop.set_health(member, Health::Quiet { last_heard });
            tokio::select! {
                biased;
                () = answer => hop.set_health(member, Health::Answering),
                () = replace_until_dead(hop, member, last_heard.elapsed().min(PING_WHILE_USED * 4)) => return,
            }
        }
        *lock(&member.last_heard) = Instant::now();
    }
}

/// Counts ticks and not the clock, so that time for which kreach itself was suspended condemns no link.
async fn replace_until_dead(hop: &Arc<Hop>, member: &Arc<Member>, mut silent: Duration) {
    let mut replacing = pin!(replace(hop, member).fuse());
    let (mut dead_at, went_quiet) = (LONGEST_SILENCE, Instant::now());
    while silent < dead_at {
        tokio::select! {
            () = &mut replacing => {}
            () = sleep(TICK) => silent += TICK,
        }
        if hop.heard_since(went_quiet) {
            dead_at = dead_at.min(silent * 2 + DEAD_MARGIN);
        }
    }
}

/// A route that nobody is using may stay down.
async fn replace(hop: &Arc<Hop>, member: &Member) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
    while member.streams() > 0 {
        if hop.count_serving(&member.target) > 0 {
            sleep(TICK).await;
            continue;
        }
        match hop.attempt(&member.target).await {
            Err(failure) if failure.kind != FailureKind::Unreachable => return,
            _ => backoff.wait().await,
        }
    }
}

/// A spare takes the next stream, which keeps it away from a download, or a download away from a lasting stream.
/// A link outlives the key or the rights that made it, so once its `last` spare has failed it asks for no more.
fn add_spare_if_loaded(hop: &Arc<Hop>, member: &Member, used_for: Duration, last: &mut Option<Attempt>) {
    let Some(spread) = member.link.spread() else { return };
    let last_succeeded = last.clone().is_none_or(|attempt| attempt.now_or_never().is_some_and(|made| made.is_ok()));
    let is_lasting = hop.is_last && used_for > LASTING;
    let is_loaded = |best: Arc<Member>| best.is_busy() || (is_lasting && best.streams() > 0);
    let all_loaded = || hop.best_for(&member.target).is_some_and(is_loaded);
    if last_succeeded && hop.count_serving(&member.target) < spread.most_links && all_loaded() {
        *last = Some(hop.attempt(&member.target));
    }
}

fn is_spare(hop: &Hop, member: &Arc<Member>) -> bool {
    hop.best_for(&member.target).is_none_or(|best| !Arc::ptr_eq(&best, member))
}
