//! The wrapper that all hops share. It connects when first needed, lets one attempt serve every caller, moves new
//! streams off a link that has gone quiet, and does not repeat a refused login.
//!
//! A dial fails when the attempt that it waited for fails. Waiting longer is [`Route`](super::Route)'s business.

mod watcher;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use kreach_net::{Dial, Failure, FailureKind, Stream, Target};
use kreach_os::lock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Connect;
use super::member::{Health, Member};
use crate::context::Context;

/// An open that takes longer than this makes the link prove that it is alive.
const DOUBT_AFTER: Duration = Duration::from_millis(200);
/// Rests after each refusal in a row: fewer than fail2ban's five tries in ten minutes.
const LOCKOUT_RESTS: [u64; 4] = [15, 60, 240, 600];
const HARMLESS_REST: Duration = Duration::from_secs(2);
const OWN_LINK_TIMEOUT: Duration = Duration::from_millis(1500);
/// After a link for a burst has failed, bursts share the links that exist for this long.
const BURST_REST: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A hop whose open streams are stalled, with no link to take their place.
#[derive(Debug, Clone)]
pub struct Outage {
    pub last_heard: Instant,
    pub failure: Failure,
}

/// How hops announce that a link has come, gone, fallen quiet or recovered.
#[derive(Clone, Default)]
pub struct Changes {
    pub any: watch::Sender<()>,
    /// Only those that may begin an [`Outage`]. Every open connection listens, so it must not wake for a healthy link.
    pub while_quiet: watch::Sender<()>,
}

type Attempt = Shared<BoxFuture<'static, Result<(), Failure>>>;

#[derive(Clone)]
pub struct Healing(Arc<Hop>);

struct Hop {
    step: String,
    connect: Box<dyn Connect>,
    /// Its streams are the clients' own, and not the links of another hop.
    is_last: bool,
    context: Arc<Context>,
    closing: CancellationToken,
    state: Mutex<State>,
    changes: Changes,
    first_opened: OnceLock<Instant>,
    tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    members: Vec<Arc<Member>>,
    /// The attempt under way, and the target that it was started for.
    attempt: Option<(Attempt, Target)>,
    /// Links being made for a burst.
    for_bursts: usize,
    burst_failed: Option<Instant>,
    last_failure: Option<Failure>,
    refusals: usize,
    rest_until: Option<Instant>,
}

impl Healing {
    pub fn new(
        step: String,
        connect: Box<dyn Connect>,
        is_last: bool,
        context: Arc<Context>,
        changes: Changes,
    ) -> Self {
        let (state, first_opened, closing, tasks) = Default::default();
        Self(Arc::new(Hop { step, connect, is_last, context, closing, state, changes, first_opened, tasks }))
    }

    pub fn step(&self) -> &str {
        &self.0.step
    }

    pub fn runs_a_program(&self) -> bool {
        self.0.connect.runs_a_program()
    }

    pub fn first_opened(&self) -> Option<Instant> {
        self.0.first_opened.get().copied()
    }

    pub async fn connect_ahead(&self) -> Result<(), Failure> {
        if self.0.connect.leads_anywhere() {
            self.0.member_for(&Target::new("anywhere.invalid", 443)?).await?;
        }
        Ok(())
    }

    pub async fn machine(&self) -> Result<Option<String>, Failure> {
        self.0.connect.machine().await.map_err(|failure| failure.in_step(self.step()))
    }

    pub fn outage(&self) -> Option<Outage> {
        let state = lock(&self.0.state);
        let last_heard = state.members.iter().find_map(|member| match *member.health.borrow() {
            Health::Quiet { last_heard } if !state.members.iter().any(|other| other.serves(&member.target)) => {
                Some(last_heard)
            }
            _ => None,
        })?;
        Some(Outage { last_heard, failure: state.last_failure.clone().unwrap_or_else(|| self.0.silence()) })
    }

    /// What to check, if a link that cannot confirm its streams has one that gets no answer.
    pub fn silent_target_hint(&self) -> Option<&'static str> {
        lock(&self.0.state).members.iter().find_map(|member| member.link.silent_target_hint())
    }

    /// Why a dial would have to wait, if a link is being made.
    pub fn delay(&self) -> Option<Failure> {
        let state = lock(&self.0.state);
        state.attempt.as_ref().map(|_| state.last_failure.clone().unwrap_or_else(|| self.0.silence()))
    }

    pub async fn close(&self) {
        let hop = &self.0;
        hop.closing.cancel();
        hop.tasks.close();
        let members = std::mem::take(&mut lock(&hop.state).members);
        let release = async {
            tokio::join!(join_all(members.iter().map(|member| member.link.close())), hop.tasks.wait());
            hop.connect.close().await;
        };
        if timeout(CLOSE_TIMEOUT, release).await.is_err() {
            hop.context.ui.warn(&format!("{}: could not close cleanly; its far end will time out", hop.step));
        }
    }
}

#[async_trait]
impl Dial for Healing {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let hop = &self.0;
        let mut last_link = None;
        // Links that die as fast as they are made must not turn this into a loop of logins.
        for _ in 0..3 {
            let member = hop.member_for(target).await?;
            let member = hop.own_link_in_a_burst(&member, target).await.unwrap_or(member);
            last_link = Some(member.link.clone());
            let (reservation, mut health) = (member.reserve(), member.health.subscribe());
            let in_doubt = async {
                sleep(DOUBT_AFTER).await;
                member.doubt.notify_one();
                std::future::pending().await
            };
            let opened = tokio::select! {
                biased;
                _ = health.wait_for(|health| *health != Health::Answering) => continue,
                opened = member.link.open(target) => opened,
                never = in_doubt => never,
            };
            match opened {
                Ok(stream) => {
                    hop.first_opened.get_or_init(Instant::now);
                    hop.succeeded();
                    return Ok(reservation.hold(stream));
                }
                Err(_) if member.link.ended().now_or_never().is_some() => hop.set_health(&member, Health::Dead),
                Err(failure) => {
                    if failure.kind == FailureKind::Denied {
                        // The link was made from settings that may since have been corrected.
                        member.retire();
                    }
                    return Err(hop.failed(failure));
                }
            }
        }
        let reason = last_link.and_then(|link| link.ended().now_or_never());
        Err(reason.map_or_else(|| hop.silence(), |reason| reason.in_step(&hop.step)))
    }
}

impl Hop {
    async fn member_for(self: &Arc<Self>, target: &Target) -> Result<Arc<Member>, Failure> {
        let mut changes = self.changes.any.subscribe();
        loop {
            if let Some(member) = self.best_for(target) {
                return Ok(member);
            }
            let is_for_another = lock(&self.state).attempt.as_ref().is_some_and(|(_, other)| other != target);
            // A quiet link that answers again ends the wait as well as a new one does.
            tokio::select! {
                attempted = self.attempt(target) => match attempted {
                    Err(failure) if failure.kind == FailureKind::Rejected && is_for_another => {}
                    attempted => attempted?,
                },
                _ = changes.changed() => {}
            }
        }
    }

    /// `None` if the stream should share `best` after all.
    async fn own_link_in_a_burst(self: &Arc<Self>, best: &Member, target: &Target) -> Option<Arc<Member>> {
        let spread = best.link.spread().filter(|spread| spread.splits_bursts && self.is_last)?;
        let links = self.count_serving(target) + lock(&self.state).for_bursts;
        let is_resting = lock(&self.state).burst_failed.is_some_and(|at| at.elapsed() < BURST_REST);
        if is_resting || links >= spread.most_links || !best.has_just_taken_a_stream() {
            return None;
        }
        lock(&self.state).for_bursts += 1;
        let (hop, target) = (self.clone(), target.clone());
        let making = self.tasks.spawn(async move {
            let member = hop.add_member(target).await.ok();
            let mut state = lock(&hop.state);
            state.for_bursts -= 1;
            if member.is_none() {
                state.burst_failed = Some(Instant::now());
            }
            member
        });
        tokio::select! {
            made = timeout(OWN_LINK_TIMEOUT, making) => made.ok()?.ok()?,
            () = best.emptied.notified() => None,
        }
    }

    /// The least loaded link that is answering; of equals, the oldest, so that spares can retire.
    fn best_for(&self, target: &Target) -> Option<Arc<Member>> {
        let state = lock(&self.state);
        state.members.iter().filter(|member| member.serves(target)).min_by_key(|member| member.load()).cloned()
    }

    fn count_serving(&self, target: &Target) -> usize {
        lock(&self.state).members.iter().filter(|member| member.serves(target)).count()
    }

    /// Whether some link has shown since then that the network is there.
    fn heard_since(&self, since: Instant) -> bool {
        lock(&self.state).members.iter().any(|member| member.is_answering() && *lock(&member.last_heard) > since)
    }

    /// Joins the attempt under way, or starts one. It runs on even if its callers leave.
    fn attempt(self: &Arc<Self>, target: &Target) -> Attempt {
        let mut state = lock(&self.state);
        let resting = state.rest_until.is_some_and(|until| Instant::now() < until);
        let refusal = state.last_failure.clone().filter(|_| resting);
        if let Some(failure) = refusal.or_else(|| self.closing.is_cancelled().then(|| self.silence())) {
            return std::future::ready(Err(failure)).boxed().shared();
        }
        let start = || {
            let (hop, target) = (self.clone(), target.clone());
            let task = self.tasks.spawn(async move {
                let added = hop.add_member(target).await;
                lock(&hop.state).attempt = None;
                added.map(drop)
            });
            task.map(|joined| joined.unwrap_or_else(|error| Err(Failure::unreachable(error.to_string()))))
                .boxed()
                .shared()
        };
        state.attempt.get_or_insert_with(|| (start(), target.clone())).0.clone()
    }

    async fn add_member(self: &Arc<Self>, target: Target) -> Result<Arc<Member>, Failure> {
        let started = Instant::now();
        let connected = {
            let _progress = self.context.ui.progress(&format!("connecting {}", self.step));
            self.closing.run_until_cancelled(self.connect.connect(&target)).await.unwrap_or_else(|| Err(self.silence()))
        };
        let member = Member::new(connected.map_err(|failure| self.failed(failure))?, target);
        tracing::debug!(step = self.step, took = ?started.elapsed(), "connected");
        lock(&self.state).members.push(member.clone());
        self.tasks.spawn(watcher::watch(self.clone(), member.clone()));
        self.announce();
        Ok(member)
    }

    fn set_health(&self, member: &Arc<Member>, health: Health) {
        if *member.health.borrow() == Health::Dead {
            return;
        }
        member.health.send_replace(health);
        match health {
            Health::Dead => lock(&self.state).members.retain(|other| !Arc::ptr_eq(other, member)),
            // An idle link beside it has most likely suffered the same.
            Health::Quiet { .. } => lock(&self.state).members.iter().for_each(|other| other.doubt.notify_one()),
            Health::Answering => {}
        }
        self.announce();
    }

    fn announce(&self) {
        self.changes.any.send_replace(());
        if lock(&self.state).members.iter().any(|member| !member.is_answering()) {
            self.changes.while_quiet.send_replace(());
        }
    }

    fn succeeded(&self) {
        let mut state = lock(&self.state);
        (state.last_failure, state.refusals, state.rest_until) = (None, 0, None);
    }

    fn failed(&self, failure: Failure) -> Failure {
        let own_refusal = failure.kind == FailureKind::Denied && failure.step.is_none();
        let failure = failure.in_step(&self.step);
        tracing::debug!("{failure}");
        if failure.kind == FailureKind::Rejected {
            return failure;
        }
        self.context.resolver.forget();
        let mut state = lock(&self.state);
        let resting = state.rest_until.is_some_and(|until| Instant::now() < until);
        if !resting {
            state.last_failure = Some(failure.clone());
        }
        if own_refusal && !resting {
            let rest = Duration::from_secs(LOCKOUT_RESTS[state.refusals.min(LOCKOUT_RESTS.len() - 1)]);
            state.rest_until =
                Some(Instant::now() + if self.connect.refusals_can_lock_out() { rest } else { HARMLESS_REST });
            state.refusals += 1;
        }
        failure
    }

    fn silence(&self) -> Failure {
        Failure::unreachable("it does not answer").with_hint("check this machine's network").in_step(&self.step)
    }
}

#[cfg(test)]
mod tests;
