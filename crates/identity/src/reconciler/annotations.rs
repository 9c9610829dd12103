//! The annotations that override a refusal: `kreach.dev/force` and `kreach.dev/take-over`.
//!
//! They tend to stay on an object, or in Git, long after their purpose. So each counts only until its mapping is in
//! effect, and a condition then records that it is spent. One that has just been put on also covers the next change.
//! One that came with its object was written for some earlier change, so it passes no guard.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::mapping::{FORCE_ANNOTATION, TAKE_OVER_ANNOTATION};

/// How long a newly added annotation stays valid for the edit or deletion that follows it.
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OverrideAnnotation {
    Force,
    TakeOver,
}

pub(super) type OverrideAnnotations = BTreeSet<OverrideAnnotation>;

impl OverrideAnnotation {
    pub(super) const ALL: [Self; 2] = [Self::Force, Self::TakeOver];

    pub(super) fn annotation(self) -> &'static str {
        match self {
            Self::Force => FORCE_ANNOTATION,
            Self::TakeOver => TAKE_OVER_ANNOTATION,
        }
    }

    /// The type of the condition that records it as spent.
    pub(super) fn condition(self) -> &'static str {
        match self {
            Self::Force => "ForceSpent",
            Self::TakeOver => "TakeOverSpent",
        }
    }
}

/// Annotations that this operator saw being put on one object.
#[derive(Debug, Clone)]
pub(super) struct RecentAnnotations {
    annotations: OverrideAnnotations,
    since: Instant,
}

impl RecentAnnotations {
    pub(super) fn added(before: &OverrideAnnotations, after: &OverrideAnnotations) -> Option<Self> {
        let annotations = after - before;
        (!annotations.is_empty()).then(|| Self { annotations, since: Instant::now() })
    }

    pub(super) fn has(&self, annotation: OverrideAnnotation) -> bool {
        self.since.elapsed() < FRESH_FOR && self.annotations.contains(&annotation)
    }
}
