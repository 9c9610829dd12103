//! The two annotations that let a held change through. Either may stay in Git for years, so each counts once, and its
//! use is recorded in a condition that outlasts a restart.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kreach_k8s::{CONFIRM_ANNOTATION, confirmation};
use kreach_operator::ready_condition;
use kube::ResourceExt;

use crate::Allowlist;

/// Its value is the generation whose change may pass the guards.
pub(super) const FORCE: &str = "kreach.dev/force-generation";
pub(super) const APPLIED: &str = "Applied";
pub(super) const ADMITS_EVERYONE: &str = "AdmitsEveryone";
const FORCE_SPENT: &str = "ForceSpent";
/// Its message is the digest that was last used, which goes into every later one.
const CONFIRMED: &str = "Confirmed";

pub(super) struct Overrides<'a> {
    list: &'a Allowlist,
    is_force_spent: bool,
    last_confirmed: Option<String>,
    /// The digest of the held change that the status showed when the annotation was added.
    shown: Option<String>,
}

/// What one pass may let through.
#[derive(Default)]
pub(super) struct PassOverrides {
    pub force: bool,
    pub confirmed: Vec<String>,
    pub occasion: String,
}

impl<'a> Overrides<'a> {
    pub(super) fn new(list: &'a Allowlist) -> Self {
        let conditions = list.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let of_type = |name: &str| conditions.iter().find(|condition| condition.type_ == name);
        let is_current = |condition: &&Condition| condition.observed_generation == list.metadata.generation;
        let ready = of_type("Ready").filter(is_current);

        // An object that is created with the annotation got it from a manifest, where it was meant for an earlier
        // change.
        let came_with_the_object = conditions.is_empty();
        // An annotation with nothing to override is spent at once. Otherwise it would override the next refusal.
        let is_needless = ready.is_some_and(|ready| [APPLIED, ADMITS_EVERYONE].contains(&&*ready.reason));
        let was_used = of_type(FORCE_SPENT).is_some_and(|spent| {
            spent.message == spent_message(list) || (is_current(&spent) && !spent.message.contains('='))
        });
        let is_force_spent = list.annotations().contains_key(FORCE)
            && (came_with_the_object || was_used || (is_needless && is_forced(list)));
        Self {
            list,
            is_force_spent,
            last_confirmed: of_type(CONFIRMED).map(|confirmed| confirmed.message.clone()),
            shown: ready.and_then(digest_in),
        }
    }

    /// For the next pass. A pass that may write must call [`Overrides::spend_force`] before it starts.
    pub(super) fn grant(&self) -> PassOverrides {
        let occasion = format!("{:?} {:?} {:?}", self.list.uid(), self.list.metadata.generation, self.last_confirmed);
        let mut confirmed = Vec::from_iter(confirmation(&self.list.metadata).map(str::to_owned));
        let may_force = is_forced(self.list) && !self.is_force_spent;
        confirmed.extend(self.shown.clone().filter(|_| may_force));
        PassOverrides { force: may_force && self.shown.is_none(), confirmed, occasion }
    }

    /// Marks the force annotation as spent. Returns whether an unspent one was there.
    pub(super) fn spend_force(&mut self) -> bool {
        let may_force = is_forced(self.list) && !self.is_force_spent;
        self.is_force_spent |= may_force;
        may_force
    }

    /// For when nothing is held: the change has been made, or no longer needs making.
    pub(super) fn spend_confirmation(&mut self) {
        if let Some(digest) = confirmation(&self.list.metadata) {
            self.last_confirmed = Some(digest.to_owned());
        }
    }

    /// How to let the change with this digest through.
    pub(super) fn advice(&self, digest: &str) -> String {
        let generation = self.list.metadata.generation.unwrap_or_default();
        let first = if self.is_force_spent && is_forced(self.list) { "remove the spent annotation and " } else { "" };
        format!(
            "annotate with {CONFIRM_ANNOTATION}={digest} to allow this one change (or {first}set {FORCE}={generation})"
        )
    }

    /// Those that follow `Ready`.
    pub(super) fn conditions(&self, previous: &[Condition]) -> Vec<Condition> {
        let condition = |name: &str, message: &str| {
            let previous = previous.iter().find(|condition| condition.type_ == name);
            let condition = ready_condition(previous, self.list.metadata.generation, true, name, message);
            Condition { type_: name.to_owned(), ..condition }
        };
        let force = self.is_force_spent.then(|| condition(FORCE_SPENT, &spent_message(self.list)));
        force.into_iter().chain(self.last_confirmed.as_ref().map(|digest| condition(CONFIRMED, digest))).collect()
    }
}

fn is_forced(list: &Allowlist) -> bool {
    list.annotations().get(FORCE).is_some_and(|value| value.parse().ok() == list.metadata.generation)
}

/// An earlier kreach wrote no value here, and meant the condition's own generation.
fn spent_message(list: &Allowlist) -> String {
    format!("{FORCE}={} has been used", list.annotations().get(FORCE).map_or("", String::as_str))
}

/// Reads back what [`Overrides::advice`] wrote.
fn digest_in(ready: &Condition) -> Option<String> {
    let (_, rest) = ready.message.rsplit_once(&format!("{CONFIRM_ANNOTATION}="))?;
    rest.split(' ').next().map(str::to_owned)
}
