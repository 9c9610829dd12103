//! One step of a plan.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::call::Call;

/// For IAM's changes to reach other services, and for a new ID to be known everywhere.
const USUAL_PATIENCE: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Change,
    Remove,
    Wait,
}

#[derive(Clone)]
pub struct Step {
    pub action: Action,
    /// For people, such as `the IAM role NAME`. No two steps of a plan have the same.
    pub resource: String,
    pub(crate) call: Option<Call>,
    /// How long it may stay the first step.
    pub(crate) patience: Duration,
}

impl Step {
    pub(super) fn create(resource: impl Into<String>, call: Call) -> Self {
        Self { action: Action::Create, resource: resource.into(), call: Some(call), patience: USUAL_PATIENCE }
    }

    pub(super) fn change(resource: impl Into<String>, call: Call) -> Self {
        Self { action: Action::Change, ..Self::create(resource, call) }
    }

    pub(super) fn remove(resource: impl Into<String>, call: Call) -> Self {
        Self { action: Action::Remove, ..Self::create(resource, call) }
    }

    pub(super) fn wait(resource: impl Into<String>, minutes: u64) -> Self {
        Self { action: Action::Wait, resource: resource.into(), call: None, patience: Duration::from_mins(minutes) }
    }

    /// Its call, as IAM names it.
    pub fn iam_action(&self) -> Option<String> {
        self.call.as_ref().map(Call::action)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Create => "create",
            Action::Change => "change",
            Action::Remove => "remove",
            Action::Wait => "wait for",
        };
        write!(f, "{verb} {}", self.resource)
    }
}
