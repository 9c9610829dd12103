//! This machine's own addresses.

use std::io;
use std::net::IpAddr;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

use crate::records::LocalAddress;

/// Those of the interfaces that are up.
pub fn local_addresses() -> io::Result<Vec<LocalAddress>> {
    let unlisted = |error| io::Error::other(format!("cannot list this machine's addresses: {error}"));
    let all = getifaddrs().map_err(unlisted)?;
    let read = |entry: InterfaceAddress| {
        let socket = entry.address.filter(|_| entry.flags.contains(InterfaceFlags::IFF_UP))?;
        let v4 = socket.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        let address = v4.or_else(|| socket.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
        Some(LocalAddress { interface: entry.interface_name, address })
    };
    Ok(all.filter_map(read).collect())
}
