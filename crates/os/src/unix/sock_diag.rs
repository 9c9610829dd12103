//! Asks Linux who owns the other end of a loopback connection, through sock_diag(7). Any doubt means "not us".

use std::io::Read;
use std::net::SocketAddrV4;

use nix::libc::{AF_INET, AF_NETLINK, IPPROTO_TCP, NETLINK_SOCK_DIAG, NLM_F_REQUEST};
use socket2::{Socket, Type};

use super::user::UserId;
use crate::records::Owner;

pub(crate) fn look_up(client: SocketAddrV4, server: SocketAddrV4) -> Option<Owner<UserId>> {
    match Socket::new(AF_NETLINK.into(), Type::DGRAM.nonblocking(), Some(NETLINK_SOCK_DIAG.into())) {
        Ok(netlink) => ask(&netlink, client, server),
        // Emulators and sandboxes, such as qemu-user and gVisor, lack it.
        Err(_) => search_procfs(client, server),
    }
}

/// Slow, since it lists every socket.
fn search_procfs(client: SocketAddrV4, server: SocketAddrV4) -> Option<Owner<UserId>> {
    let written = |end: SocketAddrV4| format!("{:08X}:{:04X}", u32::from_ne_bytes(end.ip().octets()), end.port());
    let ends = [written(client), written(server)];
    std::fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|line| {
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let owner = Owner { user: UserId(user.parse().ok()?), inode: inode.parse().ok()? };
        (ends == [local, remote] && owner.inode != 0).then_some(owner)
    })
}

fn ask(mut netlink: &Socket, client: SocketAddrV4, server: SocketAddrV4) -> Option<Owner<UserId>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;

    let ports = [client.port().to_be_bytes(), server.port().to_be_bytes()].concat();
    let request = [
        // nlmsghdr. Without NLM_F_DUMP the kernel finds one socket by its four-tuple.
        &72u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2, in any state.
        &[AF_INET as u8, IPPROTO_TCP as u8, 0, 0, 0xff, 0xff, 0xff, 0xff],
        // inet_diag_sockid, on any interface and with no cookie.
        &ports,
        &client.ip().octets(),
        &[0; 12],
        &server.ip().octets(),
        &[0; 16],
        &[0xff; 8],
    ];
    netlink.send(&request.concat()).ok()?;
    let mut reply = [0; 1024];
    let length = netlink.read(&mut reply).ok()?;
    let reply = reply.get(..length)?;
    let word = |at: usize| Some(u32::from_ne_bytes(*reply.get(at..)?.first_chunk()?));
    let owner = Owner { user: UserId(word(80)?), inode: word(84)? };
    // The kernel falls back to a listener on the same port, and reports a closed socket as root's with inode 0.
    (reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && reply[20..24] == ports && owner.inode != 0).then_some(owner)
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    fn v4(address: std::io::Result<SocketAddr>) -> SocketAddrV4 {
        let Ok(SocketAddr::V4(address)) = address else { panic!("not IPv4") };
        address
    }

    #[test]
    fn only_the_exact_open_socket_has_an_owner() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let from = v4(client.local_addr());
        let to = v4(listener.local_addr());
        assert_eq!(look_up(from, to).unwrap().user.0, nix::unistd::geteuid().as_raw());
        assert_eq!(search_procfs(from, to).unwrap().inode, look_up(from, to).unwrap().inode);
        assert!(look_up(to, SocketAddrV4::new(*to.ip(), 1)).is_none(), "a listener is not a client");
        drop(client);
        // A child that another test is starting may hold the socket for an instant.
        let closed = (0..100).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            look_up(from, to).is_none() && search_procfs(from, to).is_none()
        });
        assert!(closed, "a closed socket belongs to nobody");
    }
}
