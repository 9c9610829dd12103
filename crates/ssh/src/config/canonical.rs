//! CanonicalizeHostname: completes a short name with the first of CanonicalDomains under which it resolves.

use std::net::IpAddr;

use kreach_net::Failure;

use super::{HostConfig, Machine};

fn mode(config: &HostConfig) -> Result<&'static str, Failure> {
    config.line("canonicalizehostname").map_or(Ok("no"), |line| line.choice(&["yes", "no", "always"]))
}

pub(super) fn is_asked_for(config: &HostConfig) -> Result<bool, Failure> {
    Ok(mode(config)? != "no")
}

/// The name that the first pass leads to.
pub(super) async fn final_host(machine: &dyn Machine, config: &HostConfig) -> Result<String, Failure> {
    let host = config.host().to_lowercase();
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    // A proxy resolves the name in its own network.
    let applies = match mode(config)? {
        "always" => config.request.alias.is_some(),
        "yes" => config.is_direct(),
        _ => false,
    };
    if !applies {
        return Ok(host);
    }
    if let Some(line) = config.setting("canonicalizepermittedcnames") {
        return Err(line.unsupported("needs the CNAME records of the host, which kreach cannot read"));
    }
    let candidates = if host.ends_with('.') {
        vec![host.clone()]
    } else if host.matches('.').count() > config.number("canonicalizemaxdots", 1)? {
        return Ok(host);
    } else {
        let domains = config.setting("canonicaldomains").into_iter().flat_map(|line| &line.words);
        domains.map(|domain| format!("{host}.{}.", domain.trim_end_matches('.').to_lowercase())).collect()
    };
    for candidate in candidates {
        if machine.resolves(&candidate).await {
            return Ok(candidate.trim_end_matches('.').to_owned());
        }
    }
    if config.flag("canonicalizefallbacklocal", true)? {
        return Ok(host);
    }
    Err(Failure::unreachable("the host is in none of the CanonicalDomains, and CanonicalizeFallbackLocal is off")
        .with_hint("check the name, and that this machine's DNS knows it"))
}
