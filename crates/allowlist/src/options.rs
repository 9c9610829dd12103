//! What the caller of a run chooses, and what it is told along the way.

use std::time::Duration;

use super::caller::Caller;
use super::line::Line;

pub struct Options<'a> {
    pub caller: Caller,
    /// Let what the first plan removes past the lock-out guards.
    pub force: bool,
    /// How long to wait for any one thing: a gateway, an update, a provider.
    pub patience: Duration,
    /// Other allowlists that are known to be in use, and whose entries even `exclusive` leaves.
    pub companions: Vec<String>,
    pub progress: &'a dyn Fn(Progress<'_>),
}

pub enum Progress<'a> {
    /// Completes "waiting for …".
    Waiting(&'a str),
    Wrote(&'a Line),
}
