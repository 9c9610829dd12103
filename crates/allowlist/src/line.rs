//! One line of a plan: what happens to one source, and why.

use serde::Serialize;

use super::claim::{Claim, Ledger};
use super::observed::Peer;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Keep,
    Add,
    Remove,
    /// Put a claim on an entry that is there already.
    Mark,
    /// Take a claim away, and leave access as it is.
    Unmark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Declared,
    Nat,
    Lease,
    Foreign,
    Stale,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Add => "add",
            Self::Remove => "remove",
            Self::Mark => "mark",
            Self::Unmark => "unmark",
        }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Declared => "declared",
            Self::Nat => "NAT",
            Self::Lease => "lease",
            Self::Foreign => "foreign",
            Self::Stale => "stale",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Line {
    pub action: Action,
    pub source: Peer,
    pub kind: Kind,
    pub why: String,
    /// The claims to put or to take away.
    #[serde(skip)]
    pub(super) claims: Vec<Claim>,
    /// `None` while there is no entry.
    #[serde(skip)]
    pub(super) handle: Option<String>,
    /// A lease that has run out and that nothing wanted overlaps: it goes first, and no guard holds it.
    #[serde(skip)]
    pub(super) sweep: bool,
    /// The entry loses its last claim that says that the nodes come from it.
    #[serde(skip)]
    pub(super) forgets_nodes: bool,
    #[serde(skip)]
    pub(super) has_side_door: bool,
}

impl Line {
    pub(super) fn new(action: Action, source: Peer, kind: Kind, why: String, claims: Vec<Claim>) -> Self {
        Self {
            action,
            source,
            kind,
            why,
            claims,
            handle: None,
            sweep: false,
            forgets_nodes: false,
            has_side_door: false,
        }
    }

    /// Whether a side door admits the whole source, so that removing the entry shuts nobody out.
    pub fn has_side_door(&self) -> bool {
        self.has_side_door
    }

    pub(super) fn is_listed_after(&self) -> bool {
        self.action == Action::Add || (self.handle.is_some() && self.action != Action::Remove)
    }

    /// Whether the entry loses its last lasting claim, and so goes when its leases have ended.
    pub fn is_left_to_a_lease(&self) -> bool {
        let is_list = |claim: &Claim| claim.list_name().is_some();
        self.action == Action::Unmark && self.kind == Kind::Lease && self.claims.iter().any(is_list)
    }

    /// Whether it takes access away: at once, by leaving an entry to a lease, or by forgetting that the nodes need it.
    pub(super) fn withdraws(&self) -> bool {
        match self.action {
            Action::Remove => !self.sweep,
            Action::Unmark => self.is_left_to_a_lease() || self.forgets_nodes,
            _ => false,
        }
    }
}

impl Ledger {
    pub(super) fn record(&mut self, line: &Line) {
        let Some(range) = line.source.range() else { return };
        for claim in &line.claims {
            match line.action {
                Action::Add | Action::Mark => self.put(range, claim),
                Action::Remove | Action::Unmark => self.take(range, claim),
                Action::Keep => {}
            }
        }
    }
}
