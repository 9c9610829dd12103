//! Arithmetic on sets of address ranges.

use std::net::IpAddr;

use ipnet::IpNet;

const PRIVATE: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];
/// The rest of IPv4 that nobody on the internet comes from.
const RESERVED: [&str; 10] = [
    "0.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
];
const INTERNETS: [&str; 2] = ["0.0.0.0/0", "2000::/3"];

/// A CIDR as written, host bits and all, or one address.
pub fn parse(text: &str) -> Option<IpNet> {
    let text = text.trim();
    // The standard parser refuses leading zeros, which other programs read as octal.
    let address: IpAddr = text.split('/').next()?.parse().ok()?;
    if text.contains('/') { text.parse().ok() } else { Some(address.into()) }
}

fn known<const N: usize>(texts: [&'static str; N]) -> impl Iterator<Item = IpNet> {
    texts.into_iter().filter_map(parse)
}

/// A set of addresses.
#[derive(Debug, Clone, Default)]
pub struct Coverage(Vec<IpNet>);

impl FromIterator<IpNet> for Coverage {
    fn from_iter<I: IntoIterator<Item = IpNet>>(ranges: I) -> Self {
        Self(IpNet::aggregate(&ranges.into_iter().collect()))
    }
}

impl Coverage {
    pub(super) fn covers(&self, range: &IpNet) -> bool {
        self.0.iter().any(|held| held.contains(range))
    }

    pub(super) fn overlaps(&self, range: &IpNet) -> bool {
        self.0.iter().any(|held| held.contains(range) || range.contains(held))
    }

    /// Whether it holds the whole IPv4 or IPv6 internet, in however many pieces.
    pub fn admits_everyone(&self) -> bool {
        let padded: Self = self.0.iter().copied().chain(known(PRIVATE)).chain(known(RESERVED)).collect();
        known(INTERNETS).any(|internet| padded.covers(&internet))
    }

    /// Whether it holds as much of the internet as a /8 of IPv4 does, or a vast range of IPv6, in however many pieces.
    pub fn is_vast(&self) -> bool {
        let unrouted: Self = known(PRIVATE).chain(known(RESERVED)).collect();
        let public = self.0.iter().filter(|range| range.addr().is_ipv4() && !unrouted.covers(range));
        let addresses: u64 = public.map(|range| 1 << (32 - range.prefix_len())).sum();
        addresses >= 1 << 24 || self.0.iter().any(|range| range.addr().is_ipv6() && is_vast(range))
    }
}

pub(super) fn is_private(range: &IpNet) -> bool {
    known(PRIVATE).any(|private| private.contains(range))
}

pub(super) fn has_private(range: &IpNet) -> bool {
    known(PRIVATE).collect::<Coverage>().overlaps(range)
}

/// The private block that an address is in.
pub(super) fn private_block(address: IpAddr) -> Option<IpNet> {
    known(PRIVATE).find(|private| private.contains(&address))
}

/// Whether a range holds as much of the internet as the largest organisations have, or more.
pub(super) fn is_vast(range: &IpNet) -> bool {
    let is_unique_local = matches!(range, IpNet::V6(range) if range.network().is_unique_local());
    let is_unrouted = known(PRIVATE).chain(known(RESERVED)).any(|block| block.contains(range));
    range.prefix_len() <= if range.addr().is_ipv4() { 8 } else { 15 } && !is_unique_local && !is_unrouted
}

/// A wide range's size, in words.
pub(super) fn size(range: &IpNet) -> String {
    match range.prefix_len() {
        0 => "the whole internet".to_owned(),
        length if range.addr().is_ipv6() => format!("2^{} addresses", 128 - length),
        length @ ..8 => format!("1/{} of the internet", 1_u32 << length),
        length => format!("{} addresses", 1_u32 << (32 - length)),
    }
}

/// Whether a range as written is one address or a small network whose prefix lost a digit, as /3 for /32 has.
pub(super) fn lacks_a_digit(written: &IpNet) -> bool {
    let is_wide = written.prefix_len() < if written.addr().is_ipv4() { 16 } else { 32 };
    is_wide && *written != written.trunc() && !is_private(&written.trunc())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyone_is_recognised_in_pieces() {
        let open = |texts: &str| texts.split(' ').filter_map(parse).collect::<Coverage>().admits_everyone();
        for texts in ["0.0.0.0/0", "::/0", "2000::/3", "0.0.0.0/1 128.0.0.0/1", "0.0.0.0/1 128.0.0.0/2 192.0.0.0/3"] {
            assert!(open(texts), "{texts}");
        }
        assert!(!open("0.0.0.0/1 8000::/1 10.0.0.0/8"));
    }

    #[test]
    fn a_bare_address_is_a_range_and_octal_is_refused() {
        assert_eq!(parse(" 198.51.100.7 ").unwrap().to_string(), "198.51.100.7/32");
        assert_eq!(parse("2001:DB8::1").unwrap().to_string(), "2001:db8::1/128");
        assert_eq!(parse("010.0.0.0/8"), None);
    }
}
