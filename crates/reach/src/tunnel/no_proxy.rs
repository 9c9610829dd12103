//! Keeps `NO_PROXY` from taking a client around the route.
//!
//! Python's Kubernetes client applies that variable even to a kubeconfig's `proxy-url`. Other programs need it as it
//! is, so the kubeconfig spells the server in a way that it does not match.

use std::net::IpAddr;

use ipnet::IpNet;
use kreach_cluster::source::ApiServer;
use kreach_net::Target;

/// Another URL for the server, if this process's `NO_PROXY` matches its own.
pub(super) fn unmatched_url(cluster: &str, server: &ApiServer) -> Option<String> {
    let lists = ["no_proxy", "NO_PROXY"].map(|name| std::env::var(name).unwrap_or_default()).join(",");
    if !lists.split(',').any(|entry| matches(&entry.trim().to_lowercase(), &server.target)) {
        return None;
    }
    let host = server.other_spelling(cluster);
    let url: http::Uri = server.url.parse().ok()?;
    Some(format!("https://{host}:{}{}", server.target.port(), url.path().trim_end_matches('/')))
}

fn matches(entry: &str, target: &Target) -> bool {
    if let (Ok(range), Ok(address)) = (entry.parse::<IpNet>(), target.host().parse::<IpAddr>()) {
        return range.contains(&address);
    }
    let name = entry.trim_start_matches('.');
    let is_within = |host: &str| host == name || host.ends_with(&format!(".{name}"));
    !name.is_empty() && (is_within(target.host()) || is_within(&target.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_suffixes_ports_and_ranges_match() {
        let name = "api.corp.internal:6443".parse().unwrap();
        for entry in [".internal", "corp.internal", "api.corp.internal", "api.corp.internal:6443"] {
            assert!(matches(entry, &name), "{entry}");
        }
        for entry in ["", ".", "ternal", "api.corp.internal:443", "10.0.0.0/8"] {
            assert!(!matches(entry, &name), "{entry}");
        }
        let address = "10.1.2.3:443".parse().unwrap();
        assert!(matches("10.0.0.0/8", &address) && matches("10.1.2.3", &address) && !matches("10.2.0.0/16", &address));
    }
}
