//! A host and port. Names stay unresolved until the last hop, where private DNS works.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::Failure;

/// Where to connect. The host is an IP address or a plain name, so it is safe in a header, a URL or an argument.
#[derive(Debug, Clone, Eq)]
pub struct Target {
    host: String,
    written_host: String,
    port: u16,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port
    }
}

impl Hash for Target {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.host, self.port).hash(state);
    }
}

impl Target {
    /// Errors do not quote the host: a reference to the wrong value makes it a secret.
    pub fn new(host: &str, port: u16) -> Result<Self, Failure> {
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        if port == 0 {
            return Err(Failure::invalid("port 0 cannot be connected to"));
        }
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self { host: address.to_string(), written_host: address.to_string(), port });
        }
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if !(1..=253).contains(&host.len()) || host.starts_with('-') || !host.bytes().all(plain) {
            return Err(Failure::invalid("the host is not a host name or an IP address")
                .with_hint("give up to 253 letters, digits and `-._`, with no scheme, user, port or spaces"));
        }
        Ok(Self { host: host.to_ascii_lowercase(), written_host: host.to_owned(), port })
    }

    /// The server that a URL names. Errors do not quote the URL, which may hold a password.
    pub fn of_url(text: &str) -> Result<Self, Failure> {
        let url = url::Url::parse(text).map_err(|error| Failure::invalid(format!("not a URL: {error}")))?;
        match (url.host_str(), url.port_or_known_default()) {
            (Some(host), Some(port)) => {
                // The URL parser lowers the case, and `Uri` does not.
                let uri = text.parse::<http::Uri>().unwrap_or_default();
                Self::new(uri.host().filter(|written| written.eq_ignore_ascii_case(host)).unwrap_or(host), port)
            }
            _ => Err(Failure::invalid("the URL names no host and port")),
        }
    }

    /// In lower case; an IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// With the capitals that it was given in.
    pub fn written_host(&self) -> &str {
        &self.written_host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse::<Ipv6Addr>() {
            Ok(_) => write!(f, "[{}]:{}", self.host, self.port),
            Err(_) => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl FromStr for Target {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or_else(|| Failure::invalid("expected HOST:PORT"))?;
        Self::new(host, port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_target_are_equal() {
        assert_eq!(Target::of_url("https://API.example/x").unwrap(), "api.example:443".parse().unwrap());
        assert_eq!("[0::1]:6443".parse::<Target>().unwrap().to_string(), "[::1]:6443");
    }

    #[test]
    fn a_host_cannot_carry_an_option_a_header_or_shell_syntax() {
        for host in ["-oProxyCommand=x", "a\r\nb", "a b", "$(id)", "a;b", ""] {
            assert!(Target::new(host, 22).is_err(), "{host}");
        }
    }
}
