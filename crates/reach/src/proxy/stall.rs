//! Notices a connection whose request is stuck, before its client gives up and acts on that.

use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::{awake, lock};
use kreach_route::health::limits::PROBE_AFTER;
use kreach_route::health::{Health, Limits, State, TICK};
use tokio::time::sleep;

use super::pump::{Activity, End, Pump, Unanswered};

/// A request sent this long before a link was last heard may still have been waiting for its reply.
const IN_FLIGHT: Duration = Duration::from_secs(1);

impl Pump<'_> {
    pub(super) async fn stall(&self, activity: &Mutex<Activity>) -> End {
        tokio::select! {
            end = self.hop_is_down(activity) => end,
            end = self.api_server_is_silent(activity), if self.to_api_server => end,
            end = self.only_this_connection_hangs(activity), if self.to_api_server && self.client.is_terraform() => end,
            end = self.was_dead_already(activity), if self.opened_ahead => end,
        }
    }

    async fn was_dead_already(&self, activity: &Mutex<Activity>) -> End {
        let mut health = Health::new(Limits::PRE_OPENED);
        while !lock(activity).answered_once {
            if unanswered(activity).is_none() {
                health.heard();
            } else if health.state() == State::Down {
                return End::Broken(self.silence());
            }
            health.tick().await;
        }
        pending().await
    }

    /// A connection that has sent nothing since the hop went quiet does not need it.
    async fn hop_is_down(&self, activity: &Mutex<Activity>) -> End {
        let route = self.cluster.route();
        let limits = Limits::request_in_outage(self.cluster.route_timeout());
        loop {
            route.next_outage().await;
            let mut stalled = None;
            while let Some(outage) = route.outage() {
                let request = unanswered(activity).filter(|request| request.last_sent + IN_FLIGHT >= outage.last_heard);
                let Some(request) = request else {
                    stalled = None;
                    sleep(TICK).await;
                    continue;
                };
                if stalled.as_ref().map(Health::state) == Some(State::Down) {
                    return End::Stalled(self.cluster.overdue(outage.failure));
                }
                let since = request.first_sent.max(outage.last_heard);
                stalled.get_or_insert_with(|| Health::silent_since(limits, since)).tick().await;
            }
        }
    }

    /// For hops that cannot be pinged, and for a loss beyond the last hop.
    async fn api_server_is_silent(&self, activity: &Mutex<Activity>) -> End {
        // The time of the last bytes whose silence turned out to be harmless.
        let mut excused = None;
        loop {
            sleep(TICK).await;
            let Some(request) = unanswered(activity).filter(|request| Some(request.last_sent) != excused) else {
                continue;
            };
            let spent = if excused.is_none() { request.last_sent - request.first_sent } else { Duration::ZERO };
            let limits = Limits::request(self.cluster.route_timeout().saturating_sub(spent));
            let mut health = Health::silent_since(limits, request.last_sent);
            if health.state() == State::Up {
                continue;
            }
            let recovered = async {
                tokio::select! {
                    // Boxed, or every idle connection would have room for a probe.
                    () = Box::pin(self.cluster.answers_since(request.last_sent)) => {}
                    () = self.note_cut_until_answered(request, activity) => {}
                }
            };
            if health.before(State::Down, recovered).await.is_none() {
                return End::Stalled(self.cluster.overdue(self.silence()));
            }
            if !lock(activity).client_finished {
                self.cut.withdraw();
            }
            excused = Some(request.last_sent);
        }
    }

    /// `kubectl get --watch` gives up before the route timeout, and then exits 0.
    async fn note_cut_until_answered(&self, request: Unanswered, activity: &Mutex<Activity>) {
        awake::sleep(PROBE_AFTER).await;
        while unanswered(activity).is_some_and(|now| now.first_sent == request.first_sent) {
            if !self.client.is_terraform() {
                self.cut.note(self.silence());
            }
            sleep(TICK).await;
        }
    }

    /// Terraform retries after a reset, and a connection that is merely idle loses nothing by one.
    async fn only_this_connection_hangs(&self, activity: &Mutex<Activity>) -> End {
        Health::new(Limits::TERRAFORM_HANDSHAKE).until(State::Down).await;
        if lock(activity).answered_once {
            let mut health = Health::new(Limits::terraform_connection(self.cluster.route_timeout()));
            let mut last_seen = unanswered(activity);
            while health.state() != State::Down {
                health.tick().await;
                let now = unanswered(activity);
                if now.is_none() || now != last_seen {
                    health.heard();
                }
                last_seen = now;
            }
        }
        if lock(activity).client_finished { pending().await } else { End::Broken(self.silence()) }
    }

    fn silence(&self) -> Failure {
        let unexplained = || self.cluster.blame(Failure::unreachable("the API server does not answer"));
        self.cluster.route().delay().or_else(|| self.cluster.probe_refusal()).unwrap_or_else(unexplained)
    }
}

fn unanswered(activity: &Mutex<Activity>) -> Option<Unanswered> {
    let seen = *lock(activity);
    seen.unanswered.filter(|_| !seen.client_finished)
}
