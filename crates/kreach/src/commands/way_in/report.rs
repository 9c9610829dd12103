//! Shows a plan, and what is left of one that could not be finished.

use kreach_provision::existing::Existing;
use kreach_provision::plan::{Action, Step};
use kreach_provision::{Cost, Unfinished};
use serde_json::{Value, json};

use kreach_console::error::{Error, Result};
use kreach_console::output;

#[derive(Default)]
pub(super) struct Report<'a> {
    pub cluster_arn: &'a str,
    pub existing: &'a [Existing],
    pub steps: &'a [Step],
    pub cost: Option<Cost>,
    /// The hops that kreach.yaml will have.
    pub via: Option<&'a Value>,
}

impl Report<'_> {
    pub(super) fn show(&self, as_json: bool) -> Result<()> {
        if as_json {
            return Ok(output::json(&self.to_json())?);
        }
        let mut lines = vec![match self.steps {
            [] => format!("Nothing needs to change in AWS for {}.", self.cluster_arn),
            _ => format!("Plan for {}:", self.cluster_arn),
        }];
        lines.extend(self.steps.iter().map(|step| format!("  {} {step}", sign(step.action))));
        if let Some(Cost { idle_usd, explanation }) = self.cost.as_ref().filter(|_| !self.steps.is_empty()) {
            lines.push(format!(
                "Monthly cost when idle, at us-east-1's list prices: about ${idle_usd:.2} {explanation}."
            ));
        }
        lines.extend(
            self.existing
                .iter()
                .map(|way| format!("Before it makes anything, `up` offers to try {}.", way.description)),
        );
        Ok(lines.into_iter().map(output::printable).try_for_each(output::data)?)
    }

    fn to_json(&self) -> Value {
        let step = |step: &Step| json!({ "action": step.action, "resource": step.resource, "call": step.iam_action() });
        let existing = |way: &Existing| json!({ "description": way.description, "via": without_secrets(&way.via) });
        json!({
            "cluster": self.cluster_arn,
            "existing": self.existing.iter().map(existing).collect::<Vec<_>>(),
            "steps": self.steps.iter().map(step).collect::<Vec<_>>(),
            "monthly-cost": self.cost,
            "via": self.via.map(without_secrets),
        })
    }
}

/// Plans end up in logs. A hop of a kind that `up` never writes may hold a password, so only its kind is shown.
fn without_secrets(via: &Value) -> Value {
    if via.is_string() {
        return json!([{ "route": via }]);
    }
    let hops = via.as_array().into_iter().flatten().filter_map(Value::as_object).flatten();
    let shown = hops.map(|(kind, keys)| (kind, ["lambda", "route", "ssm"].contains(&kind.as_str()).then_some(keys)));
    shown.map(|(kind, keys)| json!({ kind: keys })).collect()
}

fn sign(action: Action) -> char {
    match action {
        Action::Create => '+',
        Action::Change => '~',
        Action::Remove => '-',
        Action::Wait => '.',
    }
}

/// `next` says how to go on from here.
pub(super) fn unfinished(Unfinished { failure, steps }: Unfinished, next: &str) -> Error {
    for step in steps {
        output::warning(format!("not done: {step}"));
    }
    let hints: Vec<_> = failure.hint.as_deref().into_iter().chain([next]).collect();
    Error::failed(&failure).with_hint(hints.join("; "))
}

/// A signal may have cut the work short anywhere.
pub(super) fn with_next_if_stopped(error: Error, next: &str) -> Error {
    if error.is_from_signal() { error.with_hint(next) } else { error }
}
