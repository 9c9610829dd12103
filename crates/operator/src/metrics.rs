//! Counters and gauges, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Declare one as a constant beside the code that feeds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
    is_counter: bool,
}

impl Metric {
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, help, is_counter: true }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, is_counter: false }
    }
}

/// Each metric's values, by their labels as printed.
type Families = BTreeMap<Metric, BTreeMap<String, f64>>;

#[derive(Default)]
pub struct Metrics(Mutex<Families>);

impl Metrics {
    pub fn add(&self, metric: &Metric, labels: &[(&str, &str)], amount: f64) {
        *self.families().entry(*metric).or_default().entry(printed(labels)).or_default() += amount;
    }

    pub fn set(&self, metric: &Metric, labels: &[(&str, &str)], value: f64) {
        self.families().entry(*metric).or_default().insert(printed(labels), value);
    }

    /// Drops every series of a metric, for one whose labels name things that come and go.
    pub fn clear(&self, metric: &Metric) {
        self.families().remove(metric);
    }

    pub(super) fn clear_gauges(&self) {
        self.families().retain(|metric, _| metric.is_counter);
    }

    fn families(&self) -> MutexGuard<'_, Families> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (Metric { name, help, is_counter }, series) in &*self.families() {
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {}", if *is_counter { "counter" } else { "gauge" })?;
            series.iter().try_for_each(|(labels, value)| writeln!(f, "{name}{labels} {value}"))?;
        }
        Ok(())
    }
}

fn printed(labels: &[(&str, &str)]) -> String {
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_up_and_label_values_stay_text() {
        let metrics = Metrics::default();
        let runs = Metric::counter("runs_total", "Runs.");
        metrics.add(&runs, &[("name", "a\"b\n")], 1.0);
        metrics.add(&runs, &[("name", "a\"b\n")], 2.0);
        let expected = "# HELP runs_total Runs.\n# TYPE runs_total counter\nruns_total{name=\"a\\\"b\\n\"} 3\n";
        assert_eq!(metrics.to_string(), expected);
    }
}
