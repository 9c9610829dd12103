//! How long each part of a route may be silent, and why.
//!
//! | What is silent | Suspect after | Down after | What happens when it is down |
//! |---|---|---|---|
//! | [a link or a warm connection](Limits::link) | 1.2 s and three round trips | 300 s, or 2T + 8 s | it is closed |
//! | [a Bastion socket](Limits::bastion_socket) | at once | 2T + 15 s, or 2T + 300 s if full | it is closed |
//! | [a dial](Limits::dial) | at once | the route timeout | the route is lost |
//! | [a request](Limits::request) | 4 s | the route timeout, and at least 8 s | the route is lost |
//! | [a request in an outage](Limits::request_in_outage) | at once | the route timeout | the route is lost |
//! | [a carried request](Limits::carried_request) | 4 s | the route timeout and 1 s | the route is lost |
//! | [a pre-opened connection](Limits::PRE_OPENED) | at once | 2 s | it is reset |
//! | [Terraform's handshake](Limits::TERRAFORM_HANDSHAKE) | at once | 7 s | it is reset |
//! | [Terraform's connection](Limits::terraform_connection) | at once | the route timeout and 2 s | it is reset |
//!
//! T is how long the network itself was out.

use std::time::Duration;

use tokio::time::Instant;

/// Below the 32 s after which client-go gives up on discovery.
pub const DEFAULT_ROUTE_TIMEOUT: Duration = Duration::from_secs(25);
/// Terraform's providers give up on a connection at about 60 s, and then forget releases.
pub const LONGEST_ROUTE_TIMEOUT: Duration = Duration::from_secs(45);
pub const PING_WHILE_USED: Duration = Duration::from_secs(1);
/// For a warm connection to the API server whose replies have all begun.
pub const PING_WHILE_WATCHING: Duration = Duration::from_secs(3);
pub const PING_WHILE_IDLE: Duration = Duration::from_secs(10);
/// After this long without a reply, the API server is tried on another connection. That try gets as long again.
pub const PROBE_AFTER: Duration = Duration::from_secs(4);
/// An IAP socket that answers no ping is given up after this long, which costs nothing but a resume.
pub(crate) const IAP_SOCKET_SILENCE: Duration = Duration::from_secs(6);
/// As long as gcloud tries to resume a tunnel. The hop after it usually gives up sooner.
pub(crate) const IAP_RESUME_FOR: Duration = Duration::from_mins(15);
/// A silence is noticed within this time. If it seems to have lasted longer by then, kreach was suspended.
pub(super) const LONGEST_UNNOTICED: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub(super) suspect_after: Duration,
    pub(super) down_after: Duration,
    /// For a TCP connection: how long after its next retransmission was due it counts as down.
    pub(super) margin_after_outage: Option<Duration>,
}

impl Limits {
    /// client-go retries a read a second after a reset, so a dropped flow still delays it by under 5 s.
    pub const PRE_OPENED: Self = Self::down_after(Duration::from_secs(2));
    /// client-go fails for good when a TLS handshake takes 10 s, but retries after a reset.
    pub const TERRAFORM_HANDSHAKE: Self = Self::down_after(Duration::from_secs(7));

    /// A hop's connection to its server, from the moment that it is pinged.
    pub fn link(round_trip: Duration) -> Self {
        Self {
            suspect_after: Duration::from_millis(1200) + round_trip * 3,
            down_after: Duration::from_secs(300),
            margin_after_outage: Some(Duration::from_secs(8)),
        }
    }

    /// A target that stops reading holds pings up too, so a socket that is full gets much longer.
    pub fn bastion_socket(is_full: bool) -> Self {
        let margin = Duration::from_secs(if is_full { 300 } else { 15 });
        Self { margin_after_outage: Some(margin), ..Self::down_after(Duration::MAX) }
    }

    /// A client that waits for a connection or a credential. Its deadline is the route timeout after it arrived.
    pub fn dial(deadline: Instant) -> Self {
        Self::down_after(deadline.saturating_duration_since(Instant::now()))
    }

    /// Bytes that the API server has not answered, on a route whose hops all seem to be up.
    pub fn request(route_timeout: Duration) -> Self {
        Self { suspect_after: PROBE_AFTER, ..Self::down_after(route_timeout.max(PROBE_AFTER * 2)) }
    }

    /// Bytes that were sent into a link that is suspect, with no other link to take its place.
    pub fn request_in_outage(route_timeout: Duration) -> Self {
        Self::down_after(route_timeout)
    }

    /// A request that kreach sends on a client's behalf. The extra second lets the retries give up first, since they
    /// know better what became of the request.
    pub fn carried_request(route_timeout: Duration) -> Self {
        let suspect_after = PROBE_AFTER.min(route_timeout / 2);
        Self { suspect_after, ..Self::down_after(route_timeout + Duration::from_secs(1)) }
    }

    /// Terraform retries a read that is reset, but acts on one that times out, which takes 32 s or more. The reset
    /// comes after the route timeout, so that on a route that is down Terraform is stopped first.
    pub fn terraform_connection(route_timeout: Duration) -> Self {
        Self::down_after(route_timeout.max(DEFAULT_ROUTE_TIMEOUT) + Duration::from_secs(2))
    }

    pub fn suspect_after(&self) -> Duration {
        self.suspect_after
    }

    const fn down_after(down_after: Duration) -> Self {
        Self { suspect_after: Duration::ZERO, down_after, margin_after_outage: None }
    }
}
