//! Notices a connection whose request is stuck, before its client gives up and acts on that.

use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use kreach_cluster::config::DEFAULT_ROUTE_TIMEOUT;
use kreach_net::Failure;
use kreach_os::{awake, lock};
use tokio::time::{Instant, sleep};

use super::pump::{Activity, End, Pump};

const TICK: Duration = Duration::from_millis(500);
/// client-go fails for good when a TLS handshake takes 10 s, but retries after a reset.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(7);
/// client-go retries a read a second after a reset, so a dropped flow still delays it by under 5 s.
const AHEAD_FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(2);
/// A request sent this long before a link was last heard may still have been waiting for its reply.
const IN_FLIGHT: Duration = Duration::from_secs(1);
/// After this long without a reply, the API server is tried on another connection.
const PROBE_AFTER: Duration = Duration::from_secs(4);
/// A link that has gone quiet is known to have within this time, unless kreach was suspended.
const OUTAGE_NOTICED_WITHIN: Duration = Duration::from_secs(4);

impl Pump<'_> {
    pub(super) async fn stall(&self, activity: &Mutex<Activity>) -> End {
        tokio::select! {
            end = self.hop_is_down(activity) => end,
            end = self.api_server_is_silent(activity), if self.to_api_server => end,
            end = self.only_this_connection_hangs(activity), if self.to_api_server && self.client.terraform => end,
            end = self.was_dead_already(activity), if self.opened_ahead => end,
        }
    }

    async fn was_dead_already(&self, activity: &Mutex<Activity>) -> End {
        let mut silent = Duration::ZERO;
        while !lock(activity).answered_once {
            if silent > AHEAD_FIRST_BYTE_TIMEOUT {
                return End::Broken(self.silence());
            }
            sleep(TICK).await;
            silent += waiting(activity).map_or(Duration::ZERO, |_| TICK);
        }
        pending().await
    }

    /// A connection that has sent nothing since the hop went quiet does not need it.
    async fn hop_is_down(&self, activity: &Mutex<Activity>) -> End {
        let route = self.cluster.route();
        loop {
            route.next_outage().await;
            // Counted in ticks, so that time for which kreach was suspended is not held against the route.
            let mut stalled_for = None;
            while let Some(outage) = route.outage() {
                let stalled = waiting(activity).filter(|(_, last)| *last + IN_FLIGHT >= outage.last_heard);
                if stalled.is_some() && stalled_for.is_some_and(|time| time > self.cluster.route_timeout()) {
                    return End::Stalled(self.cluster.overdue(outage.failure));
                }
                let unnoticed = |first: Instant| first.max(outage.last_heard).elapsed().min(OUTAGE_NOTICED_WITHIN);
                stalled_for = stalled.map(|(first, _)| stalled_for.unwrap_or_else(|| unnoticed(first)) + TICK);
                sleep(TICK).await;
            }
        }
    }

    /// For hops that cannot be pinged, and for a loss beyond the last hop.
    async fn api_server_is_silent(&self, activity: &Mutex<Activity>) -> End {
        let mut excused = None;
        loop {
            sleep(TICK).await;
            let overdue = |(_, last): &(Instant, Instant)| last.elapsed() > PROBE_AFTER && Some(*last) != excused;
            let Some((first, last)) = waiting(activity).filter(overdue) else { continue };
            let suspended = last.elapsed().saturating_sub(PROBE_AFTER + TICK);
            let deadline = excused.map_or(first, |_| last) + self.cluster.route_timeout();
            let deadline = deadline.max(last + PROBE_AFTER * 2) + suspended;
            // A watch gives up before the deadline, and then exits 0.
            let answered = async {
                awake::sleep(PROBE_AFTER).await;
                while waiting(activity).is_some_and(|(since, _)| since == first) {
                    if !self.client.terraform {
                        self.cut.note(self.silence());
                    }
                    sleep(TICK).await;
                }
            };
            tokio::select! {
                () = self.cluster.answers_since(last) => {}
                () = answered => {}
                () = awake::sleep_until(deadline) => return End::Stalled(self.cluster.overdue(self.silence())),
            }
            if !lock(activity).client_finished {
                self.cut.withdraw();
            }
            excused = Some(last);
        }
    }

    /// Terraform retries a read that is reset, but acts on one that times out, which takes 32 s or more.
    /// A connection that is merely idle loses nothing by a reset.
    async fn only_this_connection_hangs(&self, activity: &Mutex<Activity>) -> End {
        awake::sleep(FIRST_BYTE_TIMEOUT).await;
        if lock(activity).answered_once {
            // Later than the deadline, so that a route that is down stops Terraform first.
            let patience = self.cluster.route_timeout().max(DEFAULT_ROUTE_TIMEOUT) + Duration::from_secs(2);
            let mut silent = Duration::ZERO;
            while silent < patience {
                sleep(TICK).await;
                silent = waiting(activity).map_or(Duration::ZERO, |(_, last)| last.elapsed().min(silent + TICK));
            }
        }
        if lock(activity).client_finished { pending().await } else { End::Broken(self.silence()) }
    }

    fn silence(&self) -> Failure {
        let unexplained = || self.cluster.blame(Failure::unreachable("the API server does not answer"));
        self.cluster.route().delay().or_else(|| self.cluster.probe_refusal()).unwrap_or_else(unexplained)
    }
}

fn waiting(activity: &Mutex<Activity>) -> Option<(Instant, Instant)> {
    let seen = *lock(activity);
    seen.unanswered.filter(|_| !seen.client_finished)
}
