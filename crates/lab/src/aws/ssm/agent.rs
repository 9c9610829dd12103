//! An SSM agent's port session, with the real one's habits: 1,024 bytes a millisecond, only the oldest message resent,
//! the first data after the handshake dropped, one name look-up for the whole session, and nothing read from the
//! gateway while smux's buffer is full.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep_until};

use super::Settings;
use super::targets::{Counters, FromTarget, Targets};
use super::wire::Packet;

const RESEND_AFTER: Duration = Duration::from_millis(200);

pub(super) struct Destination {
    pub host: Option<String>,
    pub port: u16,
    pub address: Option<Ipv4Addr>,
    pub local_port: Option<String>,
}

#[derive(PartialEq)]
enum Phase {
    Handshake,
    Starting,
    Forwarding,
}

pub(super) struct Agent {
    destination: Destination,
    phase: Phase,
    output: Vec<Packet>,
    next_out: i64,
    unacknowledged: BTreeMap<i64, (Packet, Instant)>,
    next_in: i64,
    early: BTreeMap<i64, Packet>,
    received: Vec<u8>,
    unsent: Vec<u8>,
    next_send: Instant,
    /// What the gateway has sent and the agent has not read yet.
    waiting: VecDeque<Packet>,
    targets: Targets,
    acknowledges_duplicates: bool,
    timer: Interval,
    keep_alive_limit: Option<Duration>,
    last_frame: Instant,
    counters: Arc<Counters>,
}

fn version(text: &str) -> Vec<u32> {
    text.split('.').filter_map(|part| part.parse().ok()).collect()
}

impl Agent {
    pub(super) fn new(settings: &Settings, destination: Destination, counters: Arc<Counters>) -> Self {
        let mut properties = json!({ "portNumber": destination.port.to_string(), "type": "LocalPortForwarding" });
        for (name, value) in [("host", &destination.host), ("localPortNumber", &destination.local_port)] {
            value.iter().for_each(|value| properties[name] = value.as_str().into());
        }
        let action = json!({ "ActionType": "SessionType", "ActionParameters": { "SessionType": "Port", "Properties": properties } });
        let mut timer = tokio::time::interval(Duration::from_millis(100));
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut agent = Self {
            keep_alive_limit: (version(&settings.agent_version) <= vec![3, 1, 1511, 0])
                .then_some(settings.keep_alive_limit),
            phase: Phase::Handshake,
            next_out: 0,
            next_in: 0,
            next_send: Instant::now(),
            last_frame: Instant::now(),
            targets: Targets::new(settings.targets_drop_packets, counters.clone()),
            acknowledges_duplicates: version(&settings.agent_version) >= vec![3, 2, 1041, 0],
            destination,
            output: Vec::new(),
            unacknowledged: BTreeMap::new(),
            early: BTreeMap::new(),
            received: Vec::new(),
            unsent: Vec::new(),
            waiting: VecDeque::new(),
            timer,
            counters,
        };
        agent.send(
            5,
            json!({ "AgentVersion": settings.agent_version, "RequestedClientActions": [action] }).to_string().into(),
        );
        agent
    }

    pub(super) fn take_output(&mut self) -> Vec<Packet> {
        std::mem::take(&mut self.output)
    }

    fn send(&mut self, payload_type: u32, payload: Vec<u8>) {
        let packet = Packet::new("output_stream_data", self.next_out, payload_type, payload);
        self.unacknowledged.insert(self.next_out, (packet.clone(), Instant::now()));
        self.next_out += 1;
        self.output.push(packet);
    }

    /// Does one piece of work when it is due. An error ends the session. May be cancelled.
    pub(super) async fn work(&mut self) -> Result<(), String> {
        if let (Phase::Starting, Some(host), None) = (&self.phase, &self.destination.host, self.destination.address) {
            return Err(format!("lookup {host} on 10.0.0.2:53: no such host"));
        }
        tokio::select! {
            _ = self.timer.tick() => {
                self.read_waiting()?;
                if self.keep_alive_limit.is_some_and(|limit| self.last_frame.elapsed() > limit) {
                    return Err("smux keep-alive timed out".to_owned());
                }
                if let Some((packet, sent)) = self.unacknowledged.values_mut().next().filter(|(_, sent)| sent.elapsed() > RESEND_AFTER) {
                    *sent = Instant::now();
                    self.output.push(packet.clone());
                }
            }
            () = sleep_until(self.next_send), if !self.unsent.is_empty() => {
                let payload: Vec<_> = self.unsent.drain(..self.unsent.len().min(1024)).collect();
                self.counters.bytes_down.fetch_add(payload.len(), Ordering::Relaxed);
                // Timers round up to a millisecond, so the pace is kept on average.
                self.next_send = (self.next_send + Duration::from_micros(1200)).max(Instant::now() - Duration::from_millis(2));
                self.send(1, payload);
            }
            Some(event) = self.targets.events.recv(), if self.unsent.len() < 1024 => match event {
                FromTarget::Frame(frame) => self.unsent.extend(frame),
                FromTarget::DialFailed => self.send(10, 3u32.to_be_bytes().into()),
            },
        }
        Ok(())
    }

    pub(super) fn receive(&mut self, packet: Packet) -> Result<(), String> {
        self.waiting.push_back(packet);
        self.read_waiting()
    }

    fn read_waiting(&mut self) -> Result<(), String> {
        while !self.counters.is_buffer_full()
            && let Some(packet) = self.waiting.pop_front()
        {
            self.read(packet)?;
        }
        Ok(())
    }

    fn read(&mut self, packet: Packet) -> Result<(), String> {
        if packet.name == "acknowledge" {
            let ack: Value = serde_json::from_slice(&packet.payload).map_err(|error| error.to_string())?;
            let acknowledged = ack["AcknowledgedMessageSequenceNumber"]
                .as_i64()
                .and_then(|number| self.unacknowledged.remove(&number));
            let mismatched = acknowledged.is_some_and(|(sent, _)| ack["AcknowledgedMessageId"] != sent.id.to_string());
            return if mismatched { Err("an acknowledgement has the wrong id".to_owned()) } else { Ok(()) };
        }
        if self.phase == Phase::Starting && packet.payload_type == 1 {
            self.phase = if self.destination.address.is_some() { Phase::Forwarding } else { Phase::Starting };
            return Ok(());
        }
        if packet.sequence < self.next_in && !self.acknowledges_duplicates {
            return Ok(());
        }
        let ack = json!({
            "AcknowledgedMessageType": packet.name,
            "AcknowledgedMessageId": packet.id.to_string(),
            "AcknowledgedMessageSequenceNumber": packet.sequence,
            "IsSequentialMessage": true,
        });
        self.output.push(Packet::new("acknowledge", 0, 0, ack.to_string().into()));
        if packet.sequence >= self.next_in {
            self.early.insert(packet.sequence, packet);
        }
        while let Some(packet) = self.early.remove(&self.next_in) {
            self.next_in += 1;
            match (packet.payload_type, &self.phase) {
                (6, Phase::Handshake) => self.finish_handshake(&packet.payload)?,
                (1, Phase::Forwarding) => self.read_frames(&packet.payload)?,
                (10, _) if packet.payload == 2u32.to_be_bytes() => return Err(String::new()),
                _ => {}
            }
        }
        Ok(())
    }

    fn finish_handshake(&mut self, payload: &[u8]) -> Result<(), String> {
        let response: Value = serde_json::from_slice(payload).map_err(|error| error.to_string())?;
        let client = version(response["ClientVersion"].as_str().unwrap_or_default());
        if response["ProcessedClientActions"][0]["ActionStatus"] != 1 || client < vec![1, 1, 70] {
            return Err("the handshake failed, or the client does not speak smux".to_owned());
        }
        self.phase = Phase::Starting;
        self.send(7, json!({ "HandshakeTimeToComplete": 1_000_000, "CustomerMessage": "" }).to_string().into());
        Ok(())
    }

    fn read_frames(&mut self, payload: &[u8]) -> Result<(), String> {
        self.received.extend(payload);
        while let Some(&[version, command, a, b, c, d, e, f]) = self.received.first_chunk() {
            let end = 8 + usize::from(u16::from_le_bytes([a, b]));
            let stream = u32::from_le_bytes([c, d, e, f]);
            if self.received.len() < end {
                break;
            }
            let data = self.received.drain(..end).skip(8).collect();
            self.last_frame = Instant::now();
            match (version, command) {
                (1, 0) => {
                    let address = self.destination.address.ok_or("missing address")?;
                    self.targets.dial(stream, (address, self.destination.port).into());
                }
                (1, 1) => self.targets.close(stream),
                (1, 2) => self.targets.write(stream, data),
                (1, 3) => {}
                _ => return Err("invalid smux frame".to_owned()),
            }
        }
        Ok(())
    }
}
