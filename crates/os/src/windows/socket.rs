//! TCP sockets.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::windows::io::{AsRawSocket, BorrowedHandle, OwnedHandle, RawHandle};

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use windows_sys::Win32::Foundation::{ERROR_INSUFFICIENT_BUFFER, NO_ERROR};
use windows_sys::Win32::NetworkManagement::IpHelper::{GetExtendedTcpTable, TCP_TABLE_OWNER_PID_CONNECTIONS};
use windows_sys::Win32::Networking::WinSock::AF_INET;

use super::security;
use super::user::UserId;
use crate::pid;
use crate::records::{LocalAddress, Owner};

/// Keeps a port open, and can be given to another process.
pub type SharedListener = OwnedHandle;

pub fn share(listener: &TcpListener) -> io::Result<SharedListener> {
    // SAFETY: a socket is a handle, and this one is open. The copy is only ever held and closed.
    unsafe { BorrowedHandle::borrow_raw(listener.as_raw_socket() as RawHandle) }.try_clone_to_owned()
}

/// Windows allows that by itself. Its SO_REUSEADDR would let two programs listen on one port.
pub fn allow_rebinding(_: &TcpSocket) -> io::Result<()> {
    Ok(())
}

pub fn acknowledge_now(_: &TcpStream) {}

/// Those of the interfaces that are up.
pub fn local_addresses() -> io::Result<Vec<LocalAddress>> {
    let interfaces = if_addrs::get_if_addrs()?.into_iter().filter(if_addrs::Interface::is_oper_up);
    Ok(interfaces.map(|interface| LocalAddress { address: interface.ip(), interface: interface.name }).collect())
}

pub(crate) fn look_up(client: SocketAddrV4, server: SocketAddrV4) -> Option<Owner<UserId>> {
    let table = connections()?;
    let (count, rows) = table.split_first()?;
    let end =
        |address: u32, port: u32| SocketAddrV4::new(Ipv4Addr::from(u32::from_be(address)), u16::from_be(port as u16));
    // Each row is a MIB_TCPROW_OWNER_PID. A closed socket belongs to process 0, which cannot be opened.
    let holder = rows.as_chunks().0.iter().take(*count as usize).find_map(|row| {
        let [_state, local_address, local_port, remote_address, remote_port, pid] = *row;
        (end(local_address, local_port) == client && end(remote_address, remote_port) == server).then_some(pid)
    })?;
    Some(Owner { user: UserId(security::user_of(pid::pid(holder)).ok()?), inode: holder })
}

/// A MIB_TCPTABLE_OWNER_PID, which is made of nothing but words.
fn connections() -> Option<Vec<u32>> {
    let mut table = vec![0_u32; 4096];
    loop {
        let mut bytes = size_of_val(&table[..]) as u32;
        let class = TCP_TABLE_OWNER_PID_CONNECTIONS;
        // SAFETY: `table` is as large as stated.
        match unsafe { GetExtendedTcpTable(table.as_mut_ptr().cast(), &mut bytes, 0, AF_INET.into(), class, 0) } {
            NO_ERROR => return Some(table),
            ERROR_INSUFFICIENT_BUFFER => table.resize(table.len() * 2, 0),
            _ => return None,
        }
    }
}
