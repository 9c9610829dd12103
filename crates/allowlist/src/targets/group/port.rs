//! Which of a group's ports is the API's.

use std::collections::BTreeSet;

use kreach_net::Failure;

use crate::clouds::{Balancer, Rule, Span};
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

/// Holds the guess of [`USUAL_PORT`] against the group's rules. A wrong one would guard a port that nothing uses, and
/// report the API as closed.
pub(super) fn question_guess(rules: &[Rule], observed: &mut Observed) {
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

/// Holds a port that no load balancer listens on against those that the API is likelier to have. A mistyped one is
/// closed, whatever the API's own admits.
pub(super) fn question_choice(rules: &[Rule], observed: &mut Observed) {
    let own = observed.port;
    if observed.balancers.ports.contains(&own) {
        return;
    }
    let mut rivals: BTreeSet<_> = observed.balancers.ports.iter().copied().chain([USUAL_PORT]).collect();
    rivals.retain(|port| *port != own && is_open(rules, |span| span.admitting(*port).is_some()));
    // Open HTTPS is as often a web site's, so it is no finding.
    let is_unusual = ![USUAL_PORT, HTTPS_PORT].contains(&own);
    if is_unusual && !rivals.contains(&HTTPS_PORT) && is_open(rules, |span| span.is_only(HTTPS_PORT)) {
        observed.warnings.push(format!("port {HTTPS_PORT} admits everyone, and this allowlist guards only {own}"));
    }
    observed.open_rivals = rivals.into_iter().collect();
}

fn is_open(rules: &[Rule], is_chosen: impl Fn(Span) -> bool) -> bool {
    let chosen = rules.iter().filter(|rule| is_chosen(rule.span));
    chosen.filter_map(|rule| rule.entry.peer.range()).collect::<Coverage>().admits_everyone()
}

/// The ports of a rule that could be the API's, and that leaves the usual one out.
fn other_ports(span: Span) -> Option<String> {
    match span {
        _ if span.is_only(SSH_PORT) || span.admitting(USUAL_PORT).is_some() => None,
        Span::Tcp(from, to) if from == to => Some(from.to_string()),
        Span::Tcp(from, to) => Some(format!("{from}-{to}")),
        Span::Everything | Span::NotTcp => None,
    }
}
