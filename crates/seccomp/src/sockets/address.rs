//! Socket addresses, as the bytes that a process gives.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::{Errno, Result};
use taint_system::process::Process;
use taint_system::syscall::field;

use crate::sys::socket::ADDRESS_BYTES;

pub fn read(task: Process, at: u64, length: i32) -> Result<Vec<u8>> {
    match usize::try_from(length) {
        Ok(length @ ..=ADDRESS_BYTES) => task.read(at, length),
        _ => Err(Errno::INVAL),
    }
}

/// Fills a caller's address buffer and its length, as accept(2) does.
pub fn write(task: Process, at: u64, length_at: u64, address: &[u8]) -> Result<()> {
    let room = u32::from_ne_bytes(field(&task.read(length_at, 4)?, 0)?) as usize;
    task.write(at, &address[..room.min(address.len())])?;
    task.write(length_at, &(address.len() as u32).to_ne_bytes())
}

pub fn family(address: &[u8]) -> Result<i32> {
    Ok(u16::from_ne_bytes(field(address, 0)?).into())
}

pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Where a packet to this address goes. To the kernel, no address means this machine.
pub fn inet(address: &[u8]) -> Result<SocketAddr> {
    let ip = match family(address)? {
        libc::AF_INET => IpAddr::from(field::<4>(address, 4)?),
        libc::AF_INET6 => Ipv6Addr::from(field::<16>(address, 8)?).to_canonical(),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    let ip = match ip {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes(field(address, 2)?)))
}

/// `address`, for a socket of the family `domain`.
pub fn bytes(domain: i32, address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    let ip = match address.ip() {
        IpAddr::V4(ip) if domain == libc::AF_INET => {
            return [&(libc::AF_INET as u16).to_ne_bytes()[..], &port, &ip.octets(), &[0; 8]].concat();
        }
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    [&(libc::AF_INET6 as u16).to_ne_bytes()[..], &port, &[0; 4], &ip.octets(), &[0; 4]].concat()
}

/// The other end of the socket with this inode, in a table such as `/proc/net/udp`.
pub fn listed_peer(table: &str, inode: u64) -> Option<SocketAddr> {
    const UNCONNECTED: &str = "07";
    let inode = inode.to_string();
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = rows.find(|row| row.get(9) == Some(&&*inode)).filter(|row| row[3] != UNCONNECTED)?;
    let (words, port) = row[2].split_once(':')?;
    let word = |at| Some(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let octets = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match field::<16>(&octets, 0) {
        Ok(octets) => Ipv6Addr::from(octets).to_canonical(),
        Err(_) => field::<4>(&octets, 0).ok()?.into(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

pub fn is_this_machine(ip: IpAddr) -> bool {
    let is_it = |address: nix::sys::socket::SockaddrStorage| {
        address.as_sockaddr_in().is_some_and(|own| own.ip() == ip)
            || address.as_sockaddr_in6().is_some_and(|own| own.ip() == ip)
    };
    ip.is_loopback() || nix::ifaddrs::getifaddrs().is_ok_and(|all| all.filter_map(|it| it.address).any(is_it))
}
