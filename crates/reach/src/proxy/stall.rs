//! Notices a connection whose request is stuck, before its client gives up and acts on that.

use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use kreach_net::Failure;
use tokio::time::{Instant, sleep, sleep_until};

use super::pump::{Activity, End, Pump};
use crate::config::DEFAULT_ROUTE_TIMEOUT;
use crate::lock;

const TICK: Duration = Duration::from_millis(500);
/// client-go fails for good when a TLS handshake takes 10 s, but retries after a reset.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(7);
/// client-go retries a read a second after a reset, so a dropped flow still delays it by under 5 s.
const AHEAD_FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(2);
/// A request sent this long before a link was last heard may still have been waiting for its reply.
const IN_FLIGHT: Duration = Duration::from_secs(1);
/// After this long without a reply, the API server is tried on another connection.
const PROBE_AFTER: Duration = Duration::from_secs(4);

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
        while !lock(activity).answered_once {
            if waiting(activity).is_some_and(|(first, _)| first.elapsed() > AHEAD_FIRST_BYTE_TIMEOUT) {
                return End::Broken(self.silence());
            }
            sleep(TICK).await;
        }
        pending().await
    }

    /// A connection that has sent nothing since the hop went quiet does not need it.
    async fn hop_is_down(&self, activity: &Mutex<Activity>) -> End {
        loop {
            let outage = self.cluster.route().next_outage().await;
            if let Some((first, last)) = waiting(activity)
                && last + IN_FLIGHT >= outage.last_heard
                && first.max(outage.last_heard).elapsed() > self.cluster.route_timeout()
            {
                return End::Stalled(self.cluster.overdue(outage.failure));
            }
            sleep(TICK).await;
        }
    }

    /// For hops that cannot be pinged, and for a loss beyond the last hop.
    async fn api_server_is_silent(&self, activity: &Mutex<Activity>) -> End {
        let mut excused = None;
        loop {
            sleep(TICK).await;
            let overdue = |(_, last): &(Instant, Instant)| last.elapsed() > PROBE_AFTER && Some(*last) != excused;
            let Some((first, last)) = waiting(activity).filter(overdue) else { continue };
            let deadline = excused.map_or(first, |_| last) + self.cluster.route_timeout().max(PROBE_AFTER * 2);
            // A watch gives up before the deadline, and then exits 0.
            let answered = async {
                sleep(PROBE_AFTER).await;
                while waiting(activity).is_some_and(|(since, _)| since == first) {
                    if !self.client.terraform {
                        self.alarm.note_cut(self.silence());
                    }
                    sleep(TICK).await;
                }
            };
            tokio::select! {
                () = self.cluster.answers_since(last) => {}
                () = answered => {}
                () = sleep_until(deadline.max(last + PROBE_AFTER * 2)) => {
                    return End::Stalled(self.cluster.overdue(self.silence()));
                }
            }
            if !lock(activity).client_finished {
                self.alarm.clear_cut();
            }
            excused = Some(last);
        }
    }

    /// Terraform retries a read that is reset, but acts on one that times out, which takes 32 s or more.
    /// A connection that is merely idle loses nothing by a reset.
    async fn only_this_connection_hangs(&self, activity: &Mutex<Activity>) -> End {
        sleep(FIRST_BYTE_TIMEOUT).await;
        if lock(activity).answered_once {
            // Later than the deadline, so that a route that is down stops Terraform first.
            let patience = self.cluster.route_timeout().max(DEFAULT_ROUTE_TIMEOUT) + Duration::from_secs(2);
            while waiting(activity).is_none_or(|(_, last)| last.elapsed() < patience) {
                sleep(TICK).await;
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
