//! The pool of links that every hop has. It connects when first needed, lets one attempt serve every caller, moves new
//! streams off a link that is suspect, and does not repeat a refused login.
//!
//! A dial fails when the attempt that it waited for fails. Waiting longer is left to the caller.

mod pooled_link;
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

use self::pooled_link::PooledLink;
use crate::context::Context;
use crate::health::State;
use crate::{AdmittedKey, Connect, Link};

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
pub struct Pool(Arc<Inner>);

struct Inner {
    step: String,
    connect: Box<dyn Connect>,
    /// Its streams are the clients' own, and not the links of another hop.
    is_last: bool,
    context: Arc<Context>,
    closing: CancellationToken,
    state: Mutex<Links>,
    changes: Changes,
    first_opened: OnceLock<Instant>,
    tasks: TaskTracker,
}

#[derive(Default)]
struct Links {
    links: Vec<Arc<PooledLink>>,
    /// The attempt under way, and the target that it was started for.
    attempt: Option<(Attempt, Target)>,
    /// Links being made for a burst.
    for_bursts: usize,
    burst_failed: Option<Instant>,
    last_failure: Option<Failure>,
    refusals: usize,
    rest_until: Option<Instant>,
}

impl Pool {
    pub fn new(
        step: String,
        connect: Box<dyn Connect>,
        is_last: bool,
        context: Arc<Context>,
        changes: Changes,
    ) -> Self {
        Self(Arc::new(Inner {
            step,
            connect,
            is_last,
            context,
            closing: CancellationToken::new(),
            state: Mutex::default(),
            changes,
            first_opened: OnceLock::new(),
            tasks: TaskTracker::new(),
        }))
    }

    pub fn step(&self) -> &str {
        &self.0.step
    }

    pub fn runs_a_program(&self) -> bool {
        self.0.connect.runs_a_program()
    }

    pub fn is_connected(&self) -> bool {
        !lock(&self.0.state).links.is_empty()
    }

    pub fn links(&self) -> Vec<Arc<dyn Link>> {
        lock(&self.0.state).links.iter().map(|pooled| pooled.link.clone()).collect()
    }

    pub fn first_opened(&self) -> Option<Instant> {
        self.0.first_opened.get().copied()
    }

    pub async fn connect_ahead(&self) -> Result<(), Failure> {
        if self.0.connect.leads_anywhere() {
            self.0.link_for(&Target::new("anywhere.invalid", 443)?).await?;
        }
        Ok(())
    }

    /// Waits for a link that carries nothing else, if the hop may have another.
    pub async fn make_room(&self, target: &Target) {
        let in_use = self.0.best_for(target).filter(|best| best.streams() > 0);
        if let Some(spare) = in_use.and_then(|best| self.0.add_spare(&best)) {
            let _ = spare.await;
        }
    }

    pub async fn machine(&self) -> Result<Option<String>, Failure> {
        self.0.connect.machine().await.map_err(|failure| failure.in_step(self.step()))
    }

    pub async fn host_keys(&self) -> Result<Vec<String>, Failure> {
        self.0.connect.host_keys().await.map_err(|failure| failure.in_step(self.step()))
    }

    pub fn installs_keys(&self) -> bool {
        self.0.connect.installs_keys()
    }

    pub fn removes_keys(&self) -> bool {
        self.0.connect.removes_keys()
    }

    pub async fn admit_key(&self, user: Option<&str>, public_key: &str) -> Result<AdmittedKey, Failure> {
        self.0.connect.admit_key(user, public_key).await.map_err(|failure| failure.in_step(self.step()))
    }

    pub fn outage(&self) -> Option<Outage> {
        let state = lock(&self.0.state);
        let has_replacement = |pooled: &PooledLink| state.links.iter().any(|other| other.serves(&pooled.target));
        let stalled = state.links.iter().find(|pooled| !pooled.is_answering() && !has_replacement(pooled))?;
        let last_heard = *lock(&stalled.last_heard);
        Some(Outage { last_heard, failure: state.last_failure.clone().unwrap_or_else(|| self.0.silence()) })
    }

    /// What to check, if a link that cannot confirm its streams has one that gets no answer.
    pub fn silent_target_hint(&self) -> Option<&'static str> {
        lock(&self.0.state).links.iter().find_map(|pooled| pooled.link.silent_target_hint())
    }

    /// Why the last attempt failed, while there is no link.
    pub fn fault(&self) -> Option<Failure> {
        let state = lock(&self.0.state);
        state.last_failure.clone().filter(|_| state.links.is_empty())
    }

    /// Why a dial would have to wait, if a link is being made.
    pub fn delay(&self) -> Option<Failure> {
        let state = lock(&self.0.state);
        state.attempt.as_ref().map(|_| state.last_failure.clone().unwrap_or_else(|| self.0.silence()))
    }

    pub async fn close(&self) {
        let pool = &self.0;
        pool.closing.cancel();
        pool.tasks.close();
        let links = std::mem::take(&mut lock(&pool.state).links);
        let release = async {
            tokio::join!(join_all(links.iter().map(|pooled| pooled.link.close())), pool.tasks.wait());
            pool.connect.close().await;
        };
        if timeout(CLOSE_TIMEOUT, release).await.is_err() {
            pool.context.ui.warn(&format!("{}: could not close cleanly; its far end will time out", pool.step));
        }
    }
}

#[async_trait]
impl Dial for Pool {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let pool = &self.0;
        let mut last_link = None;
        // Links that die as fast as they are made must not turn this into a loop of logins.
        for _ in 0..3 {
            let pooled = pool.link_for(target).await?;
            let pooled = pool.own_link_in_a_burst(&pooled, target).await.unwrap_or(pooled);
            last_link = Some(pooled.link.clone());
            let reservation = pooled.reserve();
            let mut link_state = pooled.state.subscribe();
            let in_doubt = async {
                sleep(DOUBT_AFTER).await;
                pooled.doubt.notify_one();
                std::future::pending().await
            };
            let opened = tokio::select! {
                biased;
                _ = link_state.wait_for(|state| *state != State::Up) => continue,
                opened = pooled.link.open(target) => opened,
                never = in_doubt => never,
            };
            match opened {
                Ok(stream) => {
                    pool.first_opened.get_or_init(Instant::now);
                    pool.succeeded();
                    return Ok(reservation.hold(stream));
                }
                Err(_) if pooled.link.ended().now_or_never().is_some() => pool.set_state(&pooled, State::Down),
                Err(failure) => {
                    if failure.kind == FailureKind::Denied {
                        // The link was made from settings that may since have been corrected.
                        pooled.retire();
                    }
                    return Err(pool.failed(failure));
                }
            }
        }
        let reason = last_link.and_then(|link| link.ended().now_or_never());
        Err(reason.map_or_else(|| pool.silence(), |reason| reason.in_step(&pool.step)))
    }
}

impl Inner {
    async fn link_for(self: &Arc<Self>, target: &Target) -> Result<Arc<PooledLink>, Failure> {
        let mut changes = self.changes.any.subscribe();
        loop {
            if let Some(pooled) = self.best_for(target) {
                return Ok(pooled);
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
    async fn own_link_in_a_burst(self: &Arc<Self>, best: &PooledLink, target: &Target) -> Option<Arc<PooledLink>> {
        let sizing = best.link.sizing().filter(|sizing| sizing.splits_bursts && self.is_last)?;
        let links = self.count_serving(target) + lock(&self.state).for_bursts;
        let is_resting = lock(&self.state).burst_failed.is_some_and(|at| at.elapsed() < BURST_REST);
        if is_resting || links >= sizing.most_links || !best.has_just_taken_a_stream() {
            return None;
        }
        lock(&self.state).for_bursts += 1;
        let pool = self.clone();
        let target = target.clone();
        let making = self.tasks.spawn(async move {
            let pooled = pool.add_link(target).await.ok();
            let mut state = lock(&pool.state);
            state.for_bursts -= 1;
            if pooled.is_none() {
                state.burst_failed = Some(Instant::now());
            }
            pooled
        });
        tokio::select! {
            made = timeout(OWN_LINK_TIMEOUT, making) => made.ok()?.ok()?,
            () = best.emptied.notified() => None,
        }
    }

    /// Gives the attempt at another link beside `pooled`, unless the hop has enough. A link outlives the key or the
    /// rights that made it, so once its last spare has failed it asks for no more.
    fn add_spare(self: &Arc<Self>, pooled: &PooledLink) -> Option<Attempt> {
        let has_enough = self.count_serving(&pooled.target) >= pooled.link.sizing()?.most_links;
        let mut last = lock(&pooled.last_spare);
        let has_failed = last.clone().and_then(FutureExt::now_or_never).is_some_and(|made| made.is_err());
        (!has_enough && !has_failed).then(|| last.insert(self.attempt(&pooled.target)).clone())
    }

    /// The least loaded link that is answering; of equals, the oldest, so that spares can retire.
    fn best_for(&self, target: &Target) -> Option<Arc<PooledLink>> {
        let state = lock(&self.state);
        state.links.iter().filter(|pooled| pooled.serves(target)).min_by_key(|pooled| pooled.load()).cloned()
    }

    fn count_serving(&self, target: &Target) -> usize {
        lock(&self.state).links.iter().filter(|pooled| pooled.serves(target)).count()
    }

    /// Whether some link has shown since then that the network is there.
    fn heard_since(&self, since: Instant) -> bool {
        lock(&self.state).links.iter().any(|pooled| pooled.is_answering() && *lock(&pooled.last_heard) > since)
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
            let pool = self.clone();
            let target = target.clone();
            let task = self.tasks.spawn(async move {
                let added = pool.add_link(target).await;
                lock(&pool.state).attempt = None;
                added.map(drop)
            });
            task.map(|joined| joined.unwrap_or_else(|error| Err(Failure::unreachable(error.to_string()))))
                .boxed()
                .shared()
        };
        state.attempt.get_or_insert_with(|| (start(), target.clone())).0.clone()
    }

    async fn add_link(self: &Arc<Self>, target: Target) -> Result<Arc<PooledLink>, Failure> {
        let started = Instant::now();
        let connected = {
            let _progress = self.context.ui.progress(&format!("connecting {}", self.step));
            self.closing.run_until_cancelled(self.connect.connect(&target)).await.unwrap_or_else(|| Err(self.silence()))
        };
        let pooled = PooledLink::new(connected.map_err(|failure| self.failed(failure))?, target);
        tracing::debug!(step = self.step, took = ?started.elapsed(), "connected");
        lock(&self.state).links.push(pooled.clone());
        self.tasks.spawn(watcher::watch(self.clone(), pooled.clone()));
        self.announce();
        Ok(pooled)
    }

    fn set_state(&self, pooled: &Arc<PooledLink>, state: State) {
        if *pooled.state.borrow() == State::Down {
            return;
        }
        pooled.state.send_replace(state);
        match state {
            State::Down => lock(&self.state).links.retain(|other| !Arc::ptr_eq(other, pooled)),
            // An idle link beside it has most likely suffered the same.
            State::Suspect => lock(&self.state).links.iter().for_each(|other| other.doubt.notify_one()),
            State::Up => {}
        }
        self.announce();
    }

    fn announce(&self) {
        self.changes.any.send_replace(());
        if lock(&self.state).links.iter().any(|pooled| !pooled.is_answering()) {
            self.changes.while_quiet.send_replace(());
        }
    }

    fn succeeded(&self) {
        let mut state = lock(&self.state);
        state.last_failure = None;
        state.refusals = 0;
        state.rest_until = None;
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
