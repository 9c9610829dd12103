//! Who holds which keys, what they are refused, and what they have called.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::lock;

pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "eu-west-1";

#[derive(Debug, Clone)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
    /// As GetCallerIdentity gives it.
    pub arn: String,
    pub expires: Option<Timestamp>,
}

#[derive(Default)]
pub struct Account {
    keys: Mutex<HashMap<String, Keys>>,
    denied: Mutex<HashSet<String>>,
    throttled: Mutex<HashMap<String, u32>>,
    unanswered: Mutex<HashMap<String, u32>>,
    calls: Mutex<Vec<String>>,
    /// By role: the parameters that AssumeRole must have, with their values.
    conditions: Mutex<HashMap<String, Vec<(String, String)>>>,
    clock_ahead: Mutex<SignedDuration>,
    /// The other accounts of its organisation.
    pub(super) siblings: Mutex<HashSet<String>>,
}

pub(crate) enum Verdict {
    Allowed,
    Denied,
    Throttled,
}

impl Account {
    /// Keys for a principal; with a lifetime they are temporary and come with a session token.
    pub fn issue_keys(&self, arn: &str, lifetime: Option<Duration>) -> Keys {
        let random = || uuid::Uuid::new_v4().simple().to_string();
        let keys = Keys {
            id: format!("{}{}", if lifetime.is_some() { "ASIA" } else { "AKIA" }, random()[..16].to_uppercase()),
            secret: format!("secret/{}", random()),
            token: lifetime.map(|_| format!("session+{}==", random())),
            arn: arn.to_owned(),
            expires: lifetime.map(|lifetime| Timestamp::now() + lifetime),
        };
        lock(&self.keys).insert(keys.id.clone(), keys.clone());
        keys
    }

    /// The account that a principal is in.
    pub(super) fn id_in(&self, arn: &str) -> String {
        arn.split(':').nth(4).filter(|id| lock(&self.siblings).contains(*id)).unwrap_or(ACCOUNT).to_owned()
    }

    pub(super) fn keys(&self, id: &str) -> Option<Keys> {
        lock(&self.keys).get(id).cloned()
    }

    /// Refuses an IAM action, such as `eks:DescribeCluster`, to everyone.
    pub fn deny(&self, action: &str) {
        lock(&self.denied).insert(action.to_owned());
    }

    pub fn allow(&self, action: &str) {
        lock(&self.denied).remove(action);
    }

    /// Lets the role of this name be assumed only with these parameters, as conditions in its trust policy would.
    pub fn require_for_role(&self, role: &str, parameters: &[(&str, &str)]) {
        let owned = parameters.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        lock(&self.conditions).insert(role.to_owned(), owned.collect());
    }

    pub(super) fn conditions(&self, role: &str) -> Vec<(String, String)> {
        lock(&self.conditions).get(role).cloned().unwrap_or_default()
    }

    /// Throttles the next `times` calls of an action.
    pub fn throttle(&self, action: &str, times: u32) {
        lock(&self.throttled).insert(action.to_owned(), times);
    }

    /// Carries out the next `times` calls of an action, and then answers that they failed.
    pub fn lose_replies(&self, action: &str, times: u32) {
        lock(&self.unanswered).insert(action.to_owned(), times);
    }

    pub(super) fn loses_reply(&self, action: &str) -> bool {
        use_one(&self.unanswered, action)
    }

    /// Puts the cloud's clock ahead of every client's.
    pub fn set_clock_ahead(&self, minutes: i64) {
        *lock(&self.clock_ahead) = SignedDuration::from_mins(minutes);
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp::now() + *lock(&self.clock_ahead)
    }

    /// Every action called so far, refused ones too.
    pub fn calls(&self) -> Vec<String> {
        lock(&self.calls).clone()
    }

    pub fn count(&self, action: &str) -> usize {
        lock(&self.calls).iter().filter(|called| *called == action).count()
    }

    pub(crate) fn judge(&self, action: &str) -> Verdict {
        lock(&self.calls).push(action.to_owned());
        if use_one(&self.throttled, action) {
            return Verdict::Throttled;
        }
        if lock(&self.denied).contains(action) { Verdict::Denied } else { Verdict::Allowed }
    }
}

fn use_one(faults: &Mutex<HashMap<String, u32>>, action: &str) -> bool {
    lock(faults).get_mut(action).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
}
