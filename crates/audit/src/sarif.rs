//! A report in SARIF 2.1.0, which code-scanning dashboards read.

use kreach_cloud::path_segment;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::finding::{Finding, Rule};
use crate::report::{Report, Scope, State};

/// Dashboards show results and little else, so what is unknown is a result too.
const UNKNOWN: &str = "unknown-scope";

impl Report {
    pub fn sarif(&self) -> Value {
        let unknown_rule = rule(UNKNOWN, "A scope could not be read whole.", "Give the login access, or leave it out.");
        let rules = Rule::ALL.map(|known| rule(&known.to_string(), known.message(), known.fix()));
        let findings = self.findings().map(|(cluster, finding)| result(cluster, finding));
        let unknown = self.scopes_in(State::Unknown).map(unknown_result);
        let skipped = self.scopes_in(State::Skipped).map(|scope| json!({ "level": "note", "message": message(scope) }));
        json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": {
                    "name": "kreach",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": rules.into_iter().chain([unknown_rule]).collect::<Vec<_>>(),
                } },
                "invocations": [{
                    "executionSuccessful": self.is_whole(),
                    "toolExecutionNotifications": skipped.collect::<Vec<_>>(),
                }],
                "results": findings.chain(unknown).collect::<Vec<_>>(),
            }],
        })
    }
}

fn rule(id: &str, description: &str, fix: &str) -> Value {
    json!({ "id": id, "shortDescription": { "text": description }, "help": { "text": fix } })
}

fn result(cluster: &Cluster, finding: &Finding) -> Value {
    let suppressions = finding.accepted.iter().map(|reason| json!({ "kind": "external", "justification": reason }));
    json!({
        "ruleId": finding.rule,
        "level": if finding.rule.is_severe() { "error" } else { "warning" },
        "message": { "text": format!("{}: {}", cluster.id, finding.message) },
        "locations": [location(&cluster.id)],
        "partialFingerprints": { "kreach/v1": format!("{} {}", cluster.id, finding.rule) },
        "suppressions": suppressions.collect::<Vec<_>>(),
    })
}

fn unknown_result(scope: &Scope) -> Value {
    let name = format!("{}/{}", scope.cloud, scope.name);
    json!({
        "ruleId": UNKNOWN,
        "level": "warning",
        "message": message(scope),
        "locations": [location(&name)],
        "partialFingerprints": { "kreach/v1": format!("{name} {UNKNOWN}") },
    })
}

fn message(Scope { cloud, name, reason, .. }: &Scope) -> Value {
    json!({ "text": format!("{cloud} {name}: {}", reason.as_deref().unwrap_or_default()) })
}

/// GitHub drops a result that has no file, so the name stands for one.
fn location(name: &str) -> Value {
    let uri: Vec<_> = name.split(['/', ':']).filter(|part| !part.is_empty()).map(path_segment).collect();
    json!({
        "physicalLocation": { "artifactLocation": { "uri": uri.join("/") }, "region": { "startLine": 1 } },
        "logicalLocations": [{ "fullyQualifiedName": name, "kind": "resource" }],
    })
}
