//! The table in `limits`, on a paused clock.

use tokio::time::{advance, sleep};

use super::limits::{DEFAULT_ROUTE_TIMEOUT, LONGEST_ROUTE_TIMEOUT};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

async fn millis_until(health: &mut Health, state: State) -> u128 {
    let started = Instant::now();
    health.until(state).await;
    started.elapsed().as_millis()
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_silence_is_suspect_and_then_down_at_its_documented_time() {
    let timeout = DEFAULT_ROUTE_TIMEOUT;
    for (limits, suspect, down) in [
        (Limits::dial(Instant::now() + timeout), 0, 25_000),
        (Limits::link(SECOND / 10), 1500, 300_000),
        (Limits::request(timeout), 4000, 25_000),
        (Limits::request(SECOND), 4000, 8000),
        (Limits::request_in_outage(SECOND), 0, 1000),
        (Limits::carried_request(timeout), 4000, 26_000),
        (Limits::carried_request(SECOND), 500, 2000),
        (Limits::PRE_OPENED, 0, 2000),
        (Limits::TERRAFORM_HANDSHAKE, 0, 7000),
        (Limits::terraform_connection(SECOND), 0, 27_000),
    ] {
        assert_eq!(millis_until(&mut Health::new(limits), State::Suspect).await, suspect, "{limits:?}");
        assert_eq!(millis_until(&mut Health::new(limits), State::Down).await, down, "{limits:?}");
    }
}

#[test]
fn a_lost_route_stops_terraform_before_its_connection_is_reset_and_both_before_it_gives_up() {
    for timeout in (1..=LONGEST_ROUTE_TIMEOUT.as_secs()).map(Duration::from_secs) {
        let reset = Limits::terraform_connection(timeout).down_after;
        for limits in [Limits::request, Limits::request_in_outage, Limits::carried_request] {
            assert!(limits(timeout).down_after < reset, "{timeout:?}");
        }
        assert!(reset < SECOND * 60);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_brings_it_up_and_starts_the_count_again() {
    let mut health = Health::new(Limits::request(SECOND * 25));
    assert_eq!(health.before(State::Down, sleep(SECOND * 24)).await, Some(()));
    assert_eq!(health.state(), State::Suspect);
    health.heard();
    assert_eq!(health.state(), State::Up);
    assert_eq!(millis_until(&mut health, State::Down).await, 25_000);
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_down_only_once_tcp_would_have_recovered_from_the_outage() {
    for (limits, margin) in
        [(Limits::link(Duration::ZERO), 8), (Limits::bastion_socket(false), 15), (Limits::bastion_socket(true), 300)]
    {
        let started = Instant::now();
        let mut health = Health::new(limits);
        while started.elapsed() < SECOND * 20 {
            health.tick().await;
        }
        let outage = started.elapsed();
        health.network_works();
        health.tick().await;
        health.network_works();
        health.until(State::Down).await;
        assert_eq!(started.elapsed(), outage * 2 + SECOND * margin);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspension_is_not_silence() {
    let mut health = Health::new(Limits::request(SECOND * 25));
    let suspension = async {
        sleep(SECOND * 2 + TICK / 2).await;
        advance(SECOND * 600).await;
    };
    let (waited, ()) = tokio::join!(millis_until(&mut health, State::Down), suspension);
    assert_eq!(waited / 1000, 625);

    let before_suspension = Instant::now();
    advance(SECOND * 600).await;
    let mut health = Health::silent_since(Limits::request(SECOND * 25), before_suspension);
    assert_eq!(health.state(), State::Suspect);
    assert_eq!(millis_until(&mut health, State::Down).await, 21_000);
}

#[test]
fn only_a_failure_that_cannot_pass_is_down_at_once() {
    for (failure, state) in [
        (Failure::denied("login"), State::Down),
        (Failure::invalid("setting"), State::Down),
        (Failure::unreachable("network"), State::Suspect),
        (Failure::missing("cluster"), State::Suspect),
        (Failure::rejected("target"), State::Suspect),
    ] {
        assert_eq!(State::after(&failure), state, "{failure}");
    }
}
