//! AddressFamily, BindAddress and BindInterface: which of this machine's addresses a first hop connects from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kreach_net::{DirectFrom, Failure};

use super::config::HostConfig;
use kreach_os::socket::local_addresses;

pub(crate) async fn dial_for(config: &HostConfig) -> Result<DirectFrom, Failure> {
    let mut sources = if let Some(line) = config.line("bindaddress") {
        let found = tokio::net::lookup_host((line.value(), 0)).await;
        let found = found.map_err(|_| line.invalid("is not an address", "give one of this machine's addresses"))?;
        found.map(|socket| socket.ip()).collect()
    } else if let Some(line) = config.line("bindinterface") {
        let own = local_addresses()
            .map_err(|error| Failure::unreachable(error.to_string()))?
            .into_iter()
            .filter(|local| local.interface == line.value());
        let mut addresses: Vec<_> = own.map(|local| local.address).collect();
        if addresses.is_empty() {
            // A VPN's interface comes and goes.
            let failure =
                line.invalid("names no interface that is up and has an address", "bring it up, or check the name");
            return Err(Failure { kind: kreach_net::FailureKind::Unreachable, ..failure });
        }
        addresses.sort_by_key(|address| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()));
        addresses
    } else {
        vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
    };
    match config.line("addressfamily").map_or(Ok("any"), |line| line.choice(&["any", "inet", "inet6"]))? {
        "inet" => sources.retain(IpAddr::is_ipv4),
        "inet6" => sources.retain(IpAddr::is_ipv6),
        _ => {}
    }
    Ok(DirectFrom(sources))
}
