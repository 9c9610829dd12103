//! A pattern under `destinations`: what the proxy may reach besides the API server.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use kreach_net::{Failure, Target};
use wildmatch::WildMatch;

pub(crate) struct Destination {
    hosts: Hosts,
    /// `None` is any port.
    port: Option<u16>,
}

enum Hosts {
    Named(WildMatch),
    Range(IpNet),
}

impl Destination {
    pub(crate) fn admits(&self, target: &Target) -> bool {
        self.port.is_none_or(|port| port == target.port())
            && match &self.hosts {
                Hosts::Named(pattern) => pattern.matches(target.host()),
                Hosts::Range(range) => target.host().parse().is_ok_and(|address: IpAddr| range.contains(&address)),
            }
    }
}

impl FromStr for Destination {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let port = if port == "*" { None } else { Some(port.parse().ok()?) };
            let host = host.trim_matches(['[', ']']);
            if let Ok(range) = host.parse().or_else(|_| host.parse::<IpAddr>().map(IpNet::from)) {
                return Some(Self { hosts: Hosts::Range(range), port });
            }
            Target::new(&host.replace('*', "x"), 1).ok()?;
            // `10.0.*` would also admit the name 10.0.evil.example.
            let is_numeric = host != "*" && host.bytes().all(|byte| byte.is_ascii_digit() || b".*".contains(&byte));
            (!is_numeric).then(|| Self { hosts: Hosts::Named(WildMatch::new_case_insensitive(host)), port })
        };
        parse().ok_or_else(|| {
            Failure::invalid("a destination is not HOST:PORT")
                .with_hint("write it as db.internal:5432, \"*.internal:443\" or 10.0.0.0/16:5432; the port may be *")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_admit_only_what_they_name() {
        for (pattern, target, admitted) in [
            ("*.db.example:5432", "A.DB.example:5432", true),
            ("*.db.example:5432", "a.db.example:5433", false),
            ("*.db.example:5432", "evildb.example:5432", false),
            ("*.db.example:5432", "a.db.example.evil:5432", false),
            ("10.0.0.0/24:*", "10.0.0.7:22", true),
            ("10.0.0.0/24:*", "10.0.1.7:22", false),
            ("[fd00::1]:443", "[fd00:0::1]:443", true),
        ] {
            assert_eq!(pattern.parse::<Destination>().unwrap().admits(&target.parse().unwrap()), admitted, "{target}");
        }
        assert!("10.0.*:22".parse::<Destination>().is_err());
    }
}
