//! The criteria of a `Match` line.

use std::net::IpAddr;

use ipnet::IpNet;
use kreach_net::Failure;

use super::{HostConfig, Line, Machine, matches_host_list, matches_list};
use kreach_os::socket::local_addresses;

const WITHOUT_ARGUMENT: [&str; 3] = ["all", "canonical", "final"];

struct Criterion<'a> {
    name: String,
    is_negated: bool,
    argument: Option<&'a str>,
}

fn parse(line: &Line) -> Vec<Criterion<'_>> {
    let mut criteria = Vec::new();
    let mut words = line.words.iter();
    while let Some(word) = words.next() {
        let bare = word.strip_prefix('!').unwrap_or(word);
        let (name, argument) = match bare.split_once('=') {
            Some((name, argument)) => (name, Some(argument)),
            None if WITHOUT_ARGUMENT.iter().any(|name| bare.eq_ignore_ascii_case(name)) => (bare, Some("")),
            None => (bare, words.next().map(String::as_str)),
        };
        criteria.push(Criterion { name: name.to_lowercase(), is_negated: word.starts_with('!'), argument });
    }
    criteria
}

pub(super) fn asks_for_final_pass(line: &Line) -> bool {
    parse(line).iter().any(|criterion| criterion.name == "final" && !criterion.is_negated)
}

/// Stops at the first criterion that fails, so that a later `exec` is not run.
pub(super) async fn are_met(machine: &dyn Machine, config: &HostConfig, line: &Line) -> Result<bool, Failure> {
    line.check()?;
    for Criterion { name, is_negated, argument } in parse(line) {
        let argument = argument.ok_or_else(|| line.invalid(&format!("has nothing after `{name}`"), "add a pattern"))?;
        let patterns = argument.split(',');
        let holds = match name.as_str() {
            "all" => true,
            "canonical" | "final" => config.final_host.is_some(),
            "host" if config.request.alias.is_none() => matches_host_list(patterns, ""),
            "host" => matches_host_list(patterns, &config.host()),
            "originalhost" => matches_host_list(patterns, config.alias()),
            "user" => matches_list(patterns, config.user()),
            "localuser" => matches_list(patterns, &config.account.name),
            "localnetwork" => is_on_network(line, argument)?,
            "tagged" => match config.line("tag") {
                Some(tag) => matches_list(patterns, tag.value()),
                None => argument.is_empty(),
            },
            // kreach runs no command and opens no session.
            "command" => argument.is_empty(),
            "sessiontype" => matches_list(patterns, "none"),
            "version" => match machine.ssh_version().await {
                Some(version) => matches_list(patterns, &version),
                None => return Err(line.invalid("asks for the version of ssh", "install ssh, or remove the block")),
            },
            "exec" => machine.succeeds(&config.shell_command(line, argument)?).await.map_err(|error| {
                line.invalid(&format!("could not run its command to the end: {error}"), "run it by hand to see why")
            })?,
            _ => return Err(line.unsupported(&format!("has the criterion `{name}`, which kreach does not know"))),
        };
        if holds == is_negated {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_on_network(line: &Line, ranges: &str) -> Result<bool, Failure> {
    let parse = |range: &str| range.parse().ok().or_else(|| range.parse::<IpAddr>().ok().map(IpNet::from));
    let ranges: Option<Vec<IpNet>> = ranges.split(',').map(parse).collect();
    let ranges = ranges.ok_or_else(|| line.invalid("has a bad `localnetwork`", "write ranges such as 192.0.2.0/24"))?;
    Ok(local_addresses()
        .map_err(|error| Failure::unreachable(error.to_string()))?
        .iter()
        .any(|local| ranges.iter().any(|range| range.contains(&local.address))))
}
