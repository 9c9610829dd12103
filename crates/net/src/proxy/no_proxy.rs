//! `NO_PROXY`, by the rules of Go's httpproxy package, which kubectl, helm and Terraform follow.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::Target;

/// Entries that make no sense are ignored.
pub(super) fn exempts(list: &str, target: &Target) -> bool {
    list.split(',').any(|entry| matches(&entry.trim().to_lowercase(), target))
}

fn matches(entry: &str, target: &Target) -> bool {
    let address = target.host().parse::<IpAddr>().ok().map(|address| address.to_canonical());
    if entry == "*" {
        return true;
    }
    if let Ok(range) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| range.contains(&address));
    }
    let (host, port) = split_port(entry);
    if !port.is_empty() && port != target.port().to_string() {
        return false;
    }
    match (host.parse::<IpAddr>(), address) {
        (Ok(listed), address) => Some(listed.to_canonical()) == address,
        (Err(_), Some(_)) => false,
        (Err(_), None) => covers(host, target.host()),
    }
}

/// An IPv6 address can have a port only if it is in brackets.
fn split_port(entry: &str) -> (&str, &str) {
    let bracketed = entry.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
    bracketed.or(entry.split_once(':').filter(|(_, port)| !port.contains(':'))).unwrap_or((entry, ""))
}

/// A name covers itself and the names under it. With `.` or `*.` in front, it covers only those under it.
fn covers(entry: &str, host: &str) -> bool {
    let parent = entry.strip_prefix("*.").or(entry.strip_prefix('.'));
    // This turns an international name into the form that a target has.
    let Ok(url::Host::Domain(domain)) = url::Host::parse(parent.unwrap_or(entry)) else { return false };
    host.ends_with(&format!(".{domain}")) || (parent.is_none() && host == domain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_address_takes_a_port_only_in_brackets() {
        let target = "[2001:db8::1]:6443".parse().unwrap();
        for list in ["2001:DB8::1", "[2001:db8::1]:6443", "2001:db8::/32", "x, *"] {
            assert!(exempts(list, &target), "{list}");
        }
        for list in ["", ",", ":6443", "[2001:db8::1]:443", "2001:db8::1:6443", "0.0.0.0/0"] {
            assert!(!exempts(list, &target), "{list}");
        }
    }
}
