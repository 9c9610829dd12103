//! Prints figures and ratios, each with whether it met its goals.

use std::cell::{Cell, RefCell};
use std::fmt::Write;

#[derive(Clone, Copy)]
pub(super) enum Goal {
    Must(Bound),
    Aim(Bound),
}

#[derive(Clone, Copy)]
pub(super) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

pub(super) struct Report {
    judges: bool,
    missed: RefCell<Vec<String>>,
    has_missed_a_must: Cell<bool>,
}

impl Report {
    pub(super) fn new(judges: bool) -> Self {
        Self { judges, missed: RefCell::default(), has_missed_a_must: Cell::new(false) }
    }

    pub(super) fn figure(&self, name: &str, value: f64, goals: &[Goal]) {
        println!("{name:<64} {value:>9.2}{}", self.judge(name, value, goals));
    }

    /// Prints kreach's figure, which is the first, and its ratio to each peer's. The goals are for those ratios.
    pub(super) fn beside(&self, name: &str, figures: &[f64], peers: &[(&str, &[Goal])]) {
        self.figure(name, figures[0], &[]);
        self.peers(name, figures, peers);
    }

    /// The same without kreach's own line.
    pub(super) fn peers(&self, name: &str, figures: &[f64], peers: &[(&str, &[Goal])]) {
        for ((peer, goals), theirs) in peers.iter().zip(&figures[1..]) {
            let ratio = figures[0] / theirs;
            let verdict = self.judge(&format!("{name}, beside {peer}"), ratio, goals);
            println!("    {peer:<60} {theirs:>9.2}   {ratio:.3}x{verdict}");
        }
    }

    pub(super) fn sum_up(&self) {
        println!("\n{} goals were missed", self.missed.borrow().len());
        self.missed.borrow().iter().for_each(|missed| println!("    {missed}"));
    }

    pub(super) fn has_met_every_must(&self) -> bool {
        !self.has_missed_a_must.get()
    }

    fn judge(&self, name: &str, value: f64, goals: &[Goal]) -> String {
        let mut verdicts = String::new();
        for goal in goals.iter().filter(|_| self.judges) {
            let (kind, bound) = match goal {
                Goal::Must(bound) => ("must", bound),
                Goal::Aim(bound) => ("aim", bound),
            };
            let (goal, met) = match *bound {
                Bound::AtMost(limit) => (format!("{kind} <= {limit}"), value <= limit),
                Bound::AtLeast(limit) => (format!("{kind} >= {limit}"), value >= limit),
            };
            self.has_missed_a_must.update(|earlier| earlier || (kind == "must" && !met));
            let _ = write!(verdicts, "   {goal}: {}", if met { "met" } else { "MISSED" });
            self.missed.borrow_mut().extend((!met).then(|| format!("{name}: {value:.3}, {goal}")));
        }
        verdicts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missed_must_fails_the_check() {
        let report = Report::new(true);
        report.figure("a", 2.0, &[Goal::Must(Bound::AtMost(2.0)), Goal::Aim(Bound::AtMost(1.0))]);
        assert!(report.has_met_every_must());
        report.beside("b", &[1.0, 2.0], &[("peer", &[Goal::Must(Bound::AtLeast(0.9))])]);
        report.figure("c", 1.0, &[Goal::Must(Bound::AtMost(2.0))]);
        assert!(!report.has_met_every_must());
    }
}
