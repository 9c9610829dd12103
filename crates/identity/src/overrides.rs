//! Turns an objection into a refusal with a digest, and decides whether someone has let that very change through.

use kreach_k8s::digest;
use serde::Serialize;

use super::grants::Grants;
use super::guards::Objection;
use super::{Reason, Refusal};

pub(super) struct Overrides<'a> {
    /// Lets everything through.
    pub force: bool,
    pub confirmed: &'a [String],
    /// Digests that were used. The same change gets a new one the next time.
    pub spent: &'a [String],
}

impl Overrides<'_> {
    pub(super) fn digest(&self, change: &impl Serialize) -> String {
        let mut digests = (0..=self.spent.len()).map(|repeat| digest(&(change, repeat)));
        digests.find(|digest| !self.spent.contains(digest)).unwrap_or_default()
    }

    /// `occasion` goes into the digest, so that the same change made at another time needs a new confirmation.
    pub(super) fn refusal(&self, objection: &Objection, before: &Grants, after: &Grants, occasion: &str) -> Refusal {
        let Objection { principal, code, why } = objection;
        let change = (principal.key(), code, before.access(principal), after.access(principal), occasion);
        Refusal::of(principal, Reason::Guarded, why).with_digest(self.digest(&change))
    }

    pub(super) fn lets_through(&self, refusal: &Refusal) -> bool {
        self.force || self.is_confirmed(refusal)
    }

    pub(super) fn is_confirmed(&self, refusal: &Refusal) -> bool {
        refusal.digest.as_ref().is_some_and(|digest| self.confirmed.contains(digest))
    }
}
