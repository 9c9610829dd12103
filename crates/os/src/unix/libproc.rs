//! Asks macOS which process holds a socket. It keeps no index of that, so the user's processes are searched.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use libproc::bsd_info::BSDInfo;
use libproc::file_info::{ListFDs, ProcFDType, pidfdinfo};
use libproc::net_info::{InSIAddr, SocketFDInfo, SocketInfoKind};
use libproc::proc_pid::{listpidinfo, pidinfo};
use libproc::processes::{ProcFilter, pids_by_type};
use nix::libc::AF_INET;

use super::user::UserId;
use crate::pid::{Pid, number, pid};
use crate::records::Owner;

/// The IDs of all processes, which is cheap enough to ask many times a second.
pub fn ids() -> io::Result<Vec<Pid>> {
    Ok(pids_by_type(ProcFilter::All)?.into_iter().map(pid).collect())
}

/// Here a socket is known by its holder's ID.
pub fn holds_socket(pid: Pid, inode: u32) -> bool {
    number(pid) == inode
}

/// Another user's socket is not found.
pub(crate) fn look_up(client: SocketAddrV4, server: SocketAddrV4) -> Option<Owner<UserId>> {
    let uid = nix::unistd::geteuid().as_raw();
    let mut processes = pids_by_type(ProcFilter::ByUID { uid }).ok()?;
    // Clients are among the youngest processes.
    processes.sort_unstable_by(|one, other| other.cmp(one));
    let holder = processes.into_iter().find(|id| connections(id.cast_signed()).any(|ends| ends == [client, server]))?;
    Some(Owner { user: UserId(uid), inode: holder })
}

fn connections(process: i32) -> impl Iterator<Item = [SocketAddrV4; 2]> {
    let list = |info: BSDInfo| listpidinfo::<ListFDs>(process, info.pbi_nfiles as usize);
    let files = pidinfo(process, 0).and_then(list).unwrap_or_default();
    let sockets = files.into_iter().filter(|file| matches!(file.proc_fdtype.into(), ProcFDType::Socket));
    sockets.filter_map(move |file| ends(&pidfdinfo(process, file.proc_fd).ok()?))
}

/// The local end, and then the remote one.
#[expect(unsafe_code, reason = "the system describes a socket with unions")]
fn ends(socket: &SocketFDInfo) -> Option<[SocketAddrV4; 2]> {
    if !matches!(socket.psi.soi_kind.into(), SocketInfoKind::Tcp) || socket.psi.soi_family != AF_INET {
        return None;
    }
    // SAFETY: the kind says that this member is the one in use.
    let tcp = unsafe { socket.psi.soi_proto.pri_tcp }.tcpsi_ini;
    let end = |address: InSIAddr, port: i32| {
        // SAFETY: the family says the same of this one.
        let address = unsafe { address.ina_46 }.i46a_addr4.s_addr;
        SocketAddrV4::new(Ipv4Addr::from(u32::from_be(address)), u16::from_be(port as u16))
    };
    Some([end(tcp.insi_laddr, tcp.insi_lport), end(tcp.insi_faddr, tcp.insi_fport)])
}
