//! Which of a group's ports is the API's.

use std::collections::BTreeSet;

use kreach_net::Failure;

use crate::clouds::{Balancer, Rule, RuleScope};
use crate::observed::Observed;
use crate::ranges::Coverage;

pub(crate) const USUAL_PORT: u16 = 6443;
const HTTPS_PORT: u16 = 443;
const SSH_PORT: u16 = 22;

pub(super) fn choose_port(given: Option<u16>, balancers: &[Balancer]) -> u16 {
    match (given, balancers) {
        (Some(port), _) => port,
        (None, [Balancer { ports, .. }]) if ports.len() == 1 => ports[0],
        (None, _) => USUAL_PORT,
    }
}

pub(super) fn listens(balancer: &Balancer, port: u16) -> bool {
    balancer.ports.is_empty() || balancer.ports.contains(&port)
}

pub(super) fn no_listener(Balancer { name, ports, .. }: &Balancer, port: u16) -> Failure {
    Failure::invalid(format!("the load balancer {name} listens on {ports:?}, not on port {port}"))
        .with_hint("set `port` to the API's listener")
}

/// Checks the guess of [`USUAL_PORT`] against the group's rules. A wrong guess would guard an unused port, and report
/// the API as closed.
pub(super) fn check_guessed_port(rules: &[Rule], observed: &mut Observed) {
    let others: BTreeSet<_> = rules.iter().filter_map(|rule| other_ports(rule.span)).collect();
    if !others.is_empty() && !rules.iter().any(|rule| rule.span.is_only(USUAL_PORT)) {
        let others = Vec::from_iter(others).join(", ");
        let message = format!("which port is the API's? The group has rules for {others}, and none for {USUAL_PORT}");
        observed.unclear_port = Some(Failure::invalid(message).with_hint("set `port` in the allowlist's spec"));
    }
    if is_open(rules, |span| span.is_only(HTTPS_PORT)) {
        observed.warnings.push(format!(
            "port {HTTPS_PORT} admits everyone; the allowlist gives no `port`, so kreach looks only at {USUAL_PORT}"
        ));
    }
}

/// If no load balancer listens on the chosen port, looks for open ports that are more likely the API's. A mistyped port
/// always looks closed, even when the API is open.
pub(super) fn check_chosen_port(rules: &[Rule], observed: &mut Observed) {
    let own = observed.port;
    if observed.balancers.ports.contains(&own) {
        return;
    }
    let mut rivals: BTreeSet<_> = observed.balancers.ports.iter().copied().chain([USUAL_PORT]).collect();
    rivals.retain(|port| *port != own && is_open(rules, |span| span.admitting(*port).is_some()));
    // An open HTTPS port may well be a web site, so it gets a warning and not a finding.
    let is_unusual = ![USUAL_PORT, HTTPS_PORT].contains(&own);
    if is_unusual && !rivals.contains(&HTTPS_PORT) && is_open(rules, |span| span.is_only(HTTPS_PORT)) {
        observed.warnings.push(format!("port {HTTPS_PORT} admits everyone, and this allowlist guards only {own}"));
    }
    observed.open_rivals = rivals.into_iter().collect();
}

fn is_open(rules: &[Rule], is_chosen: impl Fn(RuleScope) -> bool) -> bool {
    let chosen = rules.iter().filter(|rule| is_chosen(rule.span));
    chosen.filter_map(|rule| rule.entry.peer.range()).collect::<Coverage>().admits_everyone()
}

/// The ports of a rule that could be the API's, and that leaves the usual one out.
fn other_ports(span: RuleScope) -> Option<String> {
    match span {
        _ if span.is_only(SSH_PORT) || span.admitting(USUAL_PORT).is_some() => None,
        RuleScope::Tcp(from, to) if from == to => Some(from.to_string()),
        RuleScope::Tcp(from, to) => Some(format!("{from}-{to}")),
        RuleScope::Everything | RuleScope::NotTcp => None,
    }
}
