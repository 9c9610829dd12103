//! A stand-in for Session Manager: its API, its gateway, an agent on each instance, and EC2's list of those instances.

mod agent;
mod api;
mod gateway;
mod instances;
mod targets;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use gateway::Faults;
use gateway::{Command, Session};
pub use instances::Instance;

use super::{Call, Cloud, Service};
use crate::serve::Response;
use crate::{Lab, lock};

/// What a test can change while sessions run.
pub struct Settings {
    pub faults: Faults,
    /// Everything that agents send is lost.
    pub loses_replies: bool,
    /// The acknowledgements that clients send are lost.
    pub loses_acknowledgements: bool,
    /// Targets drop the packets of sessions that start now, as they do without a security group's rule.
    pub targets_drop_packets: bool,
    pub agent_version: String,
    /// Where private names lead, if not to loopback. A session keeps the address that it started with.
    pub moved_to: Option<Ipv4Addr>,
    /// Documents that fix their target and take no parameters, by name.
    pub pinned_documents: BTreeMap<String, (String, u16)>,
    /// How long an old agent waits for a frame before it ends the session.
    pub keep_alive_limit: Duration,
    /// Only the old plugin may leave the upgrade unsigned.
    pub allow_unsigned_upgrade: bool,
    /// Off to leave DescribeInstances to moto.
    pub lists_instances: bool,
}

pub struct Ssm {
    pub instances: Mutex<Vec<Instance>>,
    pub settings: Mutex<Settings>,
    sessions: Mutex<HashMap<String, Session>>,
    url: String,
}

impl Ssm {
    pub fn start(cloud: &Cloud) -> Arc<Self> {
        let settings = Settings {
            faults: Faults::default(),
            loses_replies: false,
            loses_acknowledgements: false,
            targets_drop_packets: false,
            agent_version: "3.3.1142.0".to_owned(),
            moved_to: None,
            pinned_documents: BTreeMap::new(),
            keep_alive_limit: Duration::from_secs(30),
            allow_unsigned_upgrade: false,
            lists_instances: true,
        };
        let url = cloud.url().replace("https:", "wss:");
        let ssm = Arc::new(Self {
            instances: Mutex::default(),
            settings: Mutex::new(settings),
            sessions: Mutex::default(),
            url,
        });
        cloud.serve(ssm.clone());
        ssm
    }

    pub fn sessions_started(&self) -> usize {
        lock(&self.sessions).len()
    }

    pub fn sessions_open(&self) -> usize {
        lock(&self.sessions).values().filter(|session| session.is_open()).count()
    }

    /// For each session, the bytes that its agent has read from targets.
    pub fn bytes_by_session(&self) -> Vec<usize> {
        lock(&self.sessions).values().map(Session::bytes_down).collect()
    }

    /// Whether some agent has stopped reading from the gateway, because its targets have stopped reading from it.
    pub fn has_blocked_agent(&self) -> bool {
        lock(&self.sessions).values().any(Session::is_blocked)
    }

    /// Closes every WebSocket with 1000 `Bye`, as the gateway does about hourly. The sessions can be resumed.
    pub fn recycle_sockets(&self) {
        self.tell_all(|| Command::Recycle);
    }

    /// Ends every session, and tells its client why.
    pub fn close_sessions(&self, reason: &str) {
        self.tell_all(|| Command::Close(reason.to_owned()));
    }

    /// Ends every session without a word, so that the client learns of it only by trying to resume.
    pub fn expire_sessions(&self) {
        self.tell_all(|| Command::Expire);
    }

    /// The agents of the open sessions go silent for good, while the gateway goes on answering pings.
    pub fn freeze_agents(&self) {
        self.tell_all(|| Command::Freeze);
    }

    fn tell_all(&self, command: impl Fn() -> Command) {
        lock(&self.sessions).values().for_each(|session| session.tell(command()));
    }

    fn resolve(&self, host: &str) -> Option<Ipv4Addr> {
        Lab::resolve_private(host).map(|address| lock(&self.settings).moved_to.unwrap_or(address))
    }
}

impl Service for Ssm {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            match (&*call.service, call.action().as_deref(), &call.segments()[..]) {
                ("ssm", Some("StartSession"), []) => Some(api::start(&self, call)),
                ("ssm", Some("ResumeSession"), []) => Some(api::resume(&self, call)),
                ("ssm", Some("TerminateSession"), []) => Some(api::terminate(&self, call)),
                ("ec2", Some("DescribeInstances"), []) if lock(&self.settings).lists_instances => {
                    Some(instances::describe(&lock(&self.instances), call))
                }
                ("ec2", Some("StartInstances"), []) if lock(&self.settings).lists_instances => {
                    Some(instances::start(&mut lock(&self.instances), call))
                }
                ("ssm", Some("DescribeInstanceInformation"), []) => {
                    Some(instances::describe_agents(&lock(&self.instances), call))
                }
                ("ssmmessages" | "", None, [_, channel, id]) if channel == "data-channel" => {
                    Some(api::upgrade(&self, call, id))
                }
                _ => None,
            }
        })
    }
}
