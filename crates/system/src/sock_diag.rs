//! Asks the kernel which sockets are at an address, and has it reset a connection: sock_diag(7).

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netlink};

use crate::syscall::field;

const BY_FAMILY: u16 = 20;
const DESTROY: u16 = 21;
const ANY_COOKIE: [u8; 8] = [0xff; 8];
const HEADER_BYTES: usize = 16;
const LISTENING: u32 = 1 << 10;
const ANY_STATE: u32 = u32::MAX;

pub struct InetSocket {
    pub local: SocketAddr,
    /// 0 when no process holds it: not accepted yet, or closed.
    pub inode: u64,
    pub is_listening: bool,
    cookie: [u8; 8],
}

#[derive(Default)]
pub struct UnixSocket {
    pub inode: u64,
    pub peer: u64,
    pub name: Vec<u8>,
    /// The file that it is bound to: its filesystem's major and minor, and its inode's low half.
    pub file: Option<(u32, u32, u32)>,
    /// Whether new connections or datagrams to its name reach it.
    pub receives: bool,
}

fn send(kind: u16, flags: i32, request: &[u8]) -> Result<std::os::fd::OwnedFd> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    let length = ((HEADER_BYTES + request.len()) as u32).to_ne_bytes();
    let message = [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], request];
    rustix::io::write(&socket, &message.concat())?;
    Ok(socket)
}

fn query(request: &[u8], dump: bool, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let netlink = send(BY_FAMILY, if dump { libc::NLM_F_DUMP } else { 0 }, request)?;
    let mut buffer = vec![0; 32 << 10];
    loop {
        let received = rustix::io::read(&netlink, &mut buffer[..])?;
        let mut rest = &buffer[..received];
        while !rest.is_empty() {
            let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
            let body = rest.get(HEADER_BYTES..length).ok_or(Errno::PROTO)?;
            if u16::from_ne_bytes(field(rest, 4)?) != BY_FAMILY {
                return match i32::from_ne_bytes(field(body, 0)?) {
                    0 => Ok(()),
                    negated => Err(Errno::from_raw_os_error(-negated)),
                };
            }
            each(body)?;
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        if !dump {
            return Ok(());
        }
    }
}

fn inet_request(
    protocol: i32,
    states: u32,
    local: SocketAddr,
    remote: SocketAddr,
    cookie: [u8; 8],
) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let ports = [local.port().to_be_bytes(), remote.port().to_be_bytes()].concat();
    let any_interface = [0; 4];
    let head = [family as u8, protocol as u8, 0, 0];
    let (local, remote) = (octets(local), octets(remote));
    [&head[..], &states.to_ne_bytes(), &ports, &local, &remote, &any_interface, &cookie].concat()
}

fn inet_socket(body: &[u8]) -> Result<InetSocket> {
    let ip = match i32::from(body[0]) {
        libc::AF_INET => IpAddr::from(field::<4>(body, 8)?),
        _ => Ipv6Addr::from(field::<16>(body, 8)?).to_canonical(),
    };
    Ok(InetSocket {
        local: SocketAddr::new(ip, u16::from_be_bytes(field(body, 4)?)),
        inode: u32::from_ne_bytes(field(body, 68)?).into(),
        is_listening: 1 << body[1] == LISTENING,
        cookie: field(body, 44)?,
    })
}

/// Every TCP listener or UDP socket that something sent to `address` could reach.
pub fn receivers(protocol: i32, address: SocketAddr) -> Result<Vec<InetSocket>> {
    let states = if protocol == libc::IPPROTO_TCP { LISTENING } else { ANY_STATE };
    let mut found = Vec::new();
    for any in [IpAddr::from([0u8; 4]), IpAddr::from([0u8; 16])] {
        let request =
            inet_request(protocol, states, (any, address.port()).into(), (any, 0).into(), ANY_COOKIE);
        query(&request, true, |body| inet_socket(body).map(|socket| found.push(socket)))?;
    }
    found.retain(|InetSocket { local, .. }| {
        let any = local.ip().is_unspecified() && (local.is_ipv6() || address.is_ipv4());
        local.port() == address.port() && (any || local.ip() == address.ip())
    });
    Ok(found)
}

/// The TCP socket at `local` that is connected to `remote`, or else the listener there.
pub fn tcp_end(local: SocketAddr, remote: SocketAddr) -> Option<InetSocket> {
    let mut found = None;
    let request = inet_request(libc::IPPROTO_TCP, ANY_STATE, local, remote, ANY_COOKIE);
    query(&request, false, |body| inet_socket(body).map(|socket| found = Some(socket))).ok()?;
    found
}

/// Resets a TCP connection by its addresses, which also works once nobody holds it open.
pub fn destroy(local: SocketAddr, remote: SocketAddr) -> Result<()> {
    // Where the connection has gone, the kernel would take the listener on its port instead.
    let Some(end) = tcp_end(local, remote).filter(|end| !end.is_listening) else { return Ok(()) };
    send(DESTROY, 0, &inet_request(libc::IPPROTO_TCP, ANY_STATE, local, remote, end.cookie)).map(drop)
}

fn unix_request(states: u32) -> Vec<u8> {
    const NAME_FILE_AND_PEER: u32 = 0b111;
    let head = [libc::AF_UNIX as u8, 0, 0, 0];
    [&head[..], &states.to_ne_bytes(), &[0; 4], &NAME_FILE_AND_PEER.to_ne_bytes(), &[0; 8]].concat()
}

pub fn check_unix() -> Result<()> {
    query(&unix_request(0), true, |_| Ok(()))
}

pub fn unix_sockets() -> Result<Vec<UnixSocket>> {
    let mut found = Vec::new();
    query(&unix_request(ANY_STATE), true, |body| {
        let word = |bytes: &[u8], at| field(bytes, at).map(u32::from_ne_bytes);
        let mut socket = UnixSocket { inode: word(body, 4)?.into(), ..Default::default() };
        socket.receives = i32::from(body[1]) == libc::SOCK_DGRAM || 1 << body[2] == LISTENING;
        let mut rest = body.get(16..).unwrap_or_default();
        while !rest.is_empty() {
            let length = usize::from(u16::from_ne_bytes(field(rest, 0)?));
            let value = rest.get(4..length).ok_or(Errno::PROTO)?;
            match u16::from_ne_bytes(field(rest, 2)?) {
                0 => socket.name = value.to_vec(),
                1 => {
                    let device = word(value, 4)?;
                    socket.file = Some((device >> 20, device & 0xf_ffff, word(value, 0)?));
                }
                2 => socket.peer = word(value, 0)?.into(),
                _ => {}
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        found.push(socket);
        Ok(())
    })?;
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_connection_that_has_gone_does_not_take_its_listener_along() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        super::destroy(address, "127.0.0.1:1".parse().unwrap()).unwrap();
        TcpStream::connect(address).unwrap();
    }
}
