//! Turns the gateway's lossy delivery into an ordered stream: numbering, resending and pacing. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::message::{self, Sequenced, Stamp};

/// The gateway is reported to hang up on more than 1,000 data messages a second.
const SEND_INTERVAL: Duration = Duration::from_micros(1_000_000 / 900);
const BURST: u32 = 40;
/// Half a second's worth, which covers any usual round trip.
const MOST_UNACKNOWLEDGED: usize = 512;
const SHORTEST_RESEND: Duration = Duration::from_millis(200);
const LONGEST_RESEND: Duration = Duration::from_secs(2);
/// An agent that has acknowledged nothing for this long is sent only the oldest message again.
const SILENCE: Duration = Duration::from_secs(3);
/// An agent that ignores duplicates has a message once it has acknowledged newer ones after this many resends of it.
const PASSED_OVER: u32 = 3;
/// How often such an agent is sent a newer message to acknowledge, even when the window is full.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// The agent repairs ten messages a second while it goes on sending a thousand, so a gap can hold up a great many.
const MOST_HELD_BYTES: usize = 24 << 20;

struct Unacknowledged {
    message: Bytes,
    first_sent: Instant,
    resend_at: Instant,
    resends: u32,
    /// The number of the first new message since this one was resent, until that or a later one is acknowledged.
    followed_by: Option<i64>,
    passed_over: u32,
}

pub(super) struct Outbox {
    next: i64,
    unacknowledged: BTreeMap<i64, Unacknowledged>,
    round_trip: Duration,
    /// When the messages sent so far would have gone, at the steady rate.
    paced_until: Instant,
    last_new: Instant,
    last_acknowledged: Instant,
    pub agent_ignores_duplicates: bool,
}

impl Outbox {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            next: 0,
            unacknowledged: BTreeMap::new(),
            round_trip: Duration::ZERO,
            paced_until: now,
            last_new: now,
            last_acknowledged: now,
            agent_ignores_duplicates: false,
        }
    }

    /// No message, new or resent, may go before this.
    pub(super) fn ready_at(&self) -> Instant {
        self.paced_until.checked_sub(SEND_INTERVAL * BURST).unwrap_or(self.paced_until)
    }

    pub(super) fn has_room(&self) -> bool {
        self.unacknowledged.len() < MOST_UNACKNOWLEDGED
    }

    /// When to send a new message, room or not, to learn whether the agent is ignoring those that were resent.
    pub(super) fn probe_at(&self) -> Option<Instant> {
        let in_doubt =
            self.agent_ignores_duplicates && self.unacknowledged.values().any(|sent| sent.followed_by.is_some());
        in_doubt.then(|| self.last_new + PROBE_INTERVAL)
    }

    pub(super) fn unacknowledged_bytes(&self) -> usize {
        self.unacknowledged.values().map(|sent| sent.message.len()).sum()
    }

    pub(super) fn send(&mut self, kind: u32, payload: &[u8], now: Instant) -> Bytes {
        let message = message::input(self.next, kind, payload, Stamp::now());
        let resend_at = self.pace(0, now);
        self.unacknowledged.insert(
            self.next,
            Unacknowledged {
                message: message.clone(),
                first_sent: now,
                resend_at,
                resends: 0,
                followed_by: None,
                passed_over: 0,
            },
        );
        self.last_new = now;
        self.next += 1;
        message
    }

    pub(super) fn resend_at(&self, now: Instant) -> Option<Instant> {
        self.to_resend(now).map(|(_, sent)| sent.resend_at).min()
    }

    /// An agent whose target has stopped reading reads nothing either, and whatever is resent piles up before it.
    fn to_resend(&self, now: Instant) -> impl Iterator<Item = (&i64, &Unacknowledged)> {
        let is_silent = self.waiting_since().is_some_and(|since| now - since.max(self.last_acknowledged) > SILENCE);
        self.unacknowledged.iter().take(if is_silent { 1 } else { usize::MAX })
    }

    /// The oldest message that is overdue. Even a perfect link needs this: a starting agent drops what it gets.
    pub(super) fn resend(&mut self, now: Instant) -> Option<Bytes> {
        let (&sequence, sent) = self.to_resend(now).find(|(_, sent)| sent.resend_at <= now)?;
        let resend_at = self.pace(sent.resends + 1, now);
        let sent = self.unacknowledged.get_mut(&sequence)?;
        sent.resends += 1;
        sent.resend_at = resend_at;
        sent.followed_by.get_or_insert(self.next);
        Some(sent.message.clone())
    }

    /// Counts a message against the rate, and returns when to send it again.
    fn pace(&mut self, resends: u32, now: Instant) -> Instant {
        self.paced_until = self.paced_until.max(now) + SEND_INTERVAL;
        now + ((SHORTEST_RESEND + self.round_trip * 2) * (resends + 1)).min(LONGEST_RESEND)
    }

    pub(super) fn acknowledged(&mut self, sequence: i64, now: Instant) {
        if let Some(sent) = self.unacknowledged.remove(&sequence).filter(|sent| sent.resends == 0) {
            self.round_trip = (self.round_trip * 7 + (now - sent.first_sent)) / 8;
        }
        self.last_acknowledged = now;
        if self.agent_ignores_duplicates {
            self.unacknowledged.retain(|_, sent| {
                sent.passed_over += u32::from(sent.followed_by.take_if(|newer| *newer <= sequence).is_some());
                sent.passed_over < PASSED_OVER
            });
        }
    }

    /// Whatever was on the old socket is lost.
    pub(super) fn resumed(&mut self, now: Instant) {
        for sent in self.unacknowledged.values_mut() {
            sent.resend_at = now;
            sent.followed_by = None;
        }
    }

    pub(super) fn waiting_since(&self) -> Option<Instant> {
        self.unacknowledged.values().next().map(|sent| sent.first_sent)
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    next: i64,
    held: BTreeMap<i64, Sequenced>,
    held_bytes: usize,
}

impl Inbox {
    /// Whether to acknowledge it. Duplicates are acknowledged too: the agent resends only its oldest message, so one
    /// lost acknowledgement would otherwise stop it from ever repairing a later loss.
    pub(super) fn accept(&mut self, message: &Sequenced) -> bool {
        if message.sequence < self.next || self.held.contains_key(&message.sequence) {
            return true;
        }
        let fits = self.is_next(message) || self.held_bytes < MOST_HELD_BYTES;
        if fits {
            self.held_bytes += cost(message);
            self.held.insert(message.sequence, message.clone());
        }
        fits
    }

    pub(super) fn is_next(&self, message: &Sequenced) -> bool {
        message.sequence == self.next
    }

    /// How many messages the agent must send again before the newest can be delivered.
    pub(super) fn missing(&self) -> u64 {
        let span = self.held.last_key_value().map_or(0, |(newest, _)| newest.abs_diff(self.next).saturating_add(1));
        span.saturating_sub(self.held.len() as u64)
    }

    pub(super) fn pop(&mut self) -> Option<Sequenced> {
        let message = self.held.remove(&self.next)?;
        self.next += 1;
        self.held_bytes -= cost(&message);
        Some(message)
    }
}

fn cost(message: &Sequenced) -> usize {
    message.payload.len() + 256
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_duplication_and_reordering_change_nothing_and_the_rate_holds() {
        let mut random = fastrand::Rng::with_seed(19);
        let mut now = Instant::now();
        let mut outbox = Outbox::new(now);
        let mut inbox = Inbox::default();
        let mut flying = Vec::<Bytes>::new();
        let mut sent_at = Vec::new();
        let mut delivered = Vec::new();
        while delivered.len() < 3000 {
            now += Duration::from_micros(300);
            let fresh =
                |outbox: &mut Outbox| outbox.has_room().then(|| outbox.send(1, &outbox.next.to_be_bytes(), now));
            if let Some(message) =
                (outbox.ready_at() <= now).then(|| outbox.resend(now).or_else(|| fresh(&mut outbox))).flatten()
            {
                sent_at.push(now);
                flying.extend(std::iter::repeat_n(message, [0, 1, 1, 1, 1, 2][random.usize(..6)]));
            }
            if flying.len() > 5 || (!flying.is_empty() && random.bool()) {
                let message = flying.swap_remove(random.usize(..flying.len()));
                let sequence = i64::from_be_bytes(message[48..56].try_into().unwrap());
                let received = Sequenced {
                    sequence,
                    id: Default::default(),
                    created_millis: 1,
                    kind: 1,
                    payload: message.slice(120..),
                };
                if inbox.accept(&received) && random.u8(..10) > 0 {
                    outbox.acknowledged(sequence, now);
                }
                delivered.extend(std::iter::from_fn(|| inbox.pop()).map(|message| message.payload));
            }
        }
        assert!((0i64..).zip(&delivered).all(|(sequence, payload)| payload[..] == sequence.to_be_bytes()));
        assert!(sent_at.windows(1000).all(|run| run[999] - run[0] > Duration::from_secs(1)));
    }
}
