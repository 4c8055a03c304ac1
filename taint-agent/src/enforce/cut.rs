//! Ends the IP connections that a session may no longer have.
//!
//! The egress program already drops their packets. Cutting them as well gives both ends an error
//! instead of a hang, and is all that holds a socket that was made outside the session's cgroup.

use std::collections::HashSet;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType, netlink};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use taint_ebpf::table::Socket as Tag;

use super::ebpf::tables::{Tables, decode_role};
use super::rules::Rules;
use crate::policy::Role;
use crate::system::process::Process;

struct Held {
    socket: Socket,
    inode: u64,
    holder: Role,
    tag: Option<Tag>,
    local: SocketAddr,
    peer: Option<SocketAddr>,
}

impl Held {
    fn new(descriptor: OwnedFd, holder: Role, tables: &Tables) -> Option<Self> {
        let socket = Socket::from(descriptor);
        let canonical = |address: socket2::SockAddr| {
            address.as_socket().map(|address| (address.ip().to_canonical(), address.port()).into())
        };
        let local = canonical(socket.local_addr().ok()?)?;
        let peer = socket.peer_addr().ok().and_then(canonical);
        let (inode, tag) = (rustix::fs::fstat(&socket).ok()?.st_ino, tables.tag(socket.as_fd()));
        Some(Self { socket, inode, holder, tag, local, peer })
    }

    fn role(&self) -> Role {
        self.tag.map_or(self.holder, |tag| decode_role(tag.creator.role))
    }

    fn is_stream(&self) -> bool {
        self.socket.r#type().is_ok_and(|kind| kind == Type::STREAM)
    }

    /// Resets the connection and throws away what is queued.
    fn cut(&self) {
        let _ = net::connect_unspec(&self.socket);
    }

    /// No program watches this socket, so it must never send again, even if it is connected anew.
    fn seal(&self) {
        let drop_everything = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
        let _ = self.socket.attach_filter(&[drop_everything]);
        if self.is_stream() {
            self.cut();
        }
        // Undoing this takes a capability.
        let _ = self.socket.bind_device(Some(b"lo"));
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

pub fn sweep(session: u64, processes: &[Process], rules: &Rules, tables: &Tables) -> Result<()> {
    let mut sockets = Vec::new();
    for &process in processes {
        let role = tables.role(session, process.0);
        if role != Role::Server {
            for descriptor in process.sockets() {
                sockets.extend(Held::new(descriptor?, role, tables));
            }
        }
    }
    let is_routed = |held: &&Held| held.peer.is_some_and(|peer| rules.allows_directly(held.role(), peer));
    // By inode, since the agent's child shares its sockets between fork and exec.
    let routed: HashSet<u64> = sockets.iter().filter(is_routed).map(|held| held.inode).collect();
    let watched = sockets.iter().filter(|held| held.tag.is_some());
    let ends: HashSet<_> = watched.clone().map(|held| (held.role(), held.local, held.peer)).collect();
    let listeners: HashSet<_> =
        watched.filter(|held| held.peer.is_none()).map(|held| (held.role(), held.local.port())).collect();

    for held in sockets.iter().filter(|held| !routed.contains(&held.inode)) {
        let Some(tag) = held.tag else {
            if held.holder == Role::Tool || held.peer.is_some() {
                held.seal();
            }
            continue;
        };
        let Some(peer) = held.peer.filter(|_| held.is_stream()) else { continue };
        let is_local = peer.ip().is_loopback() || peer.ip() == held.local.ip();
        let stays = if tag.flags & Tag::OUTBOUND == 0 {
            rules.open_ports.contains(&held.local.port())
                || [held.role(), Role::Agent]
                    .iter()
                    .any(|&role| ends.contains(&(role, peer, Some(held.local))))
        } else {
            tag.flags & Tag::EXEMPT != 0
                || rules.relay.is_some_and(|relay| relay.gateway == peer)
                || ends.contains(&(held.role(), peer, Some(held.local)))
                || is_local && listeners.contains(&(held.role(), peer.port()))
        };
        if !stays {
            held.cut();
        }
    }
    Ok(())
}

/// Resets a TCP connection by its addresses, which also works once nobody holds it open.
pub fn destroy(local: SocketAddr, peer: SocketAddr) -> Result<()> {
    const FIND: u16 = 20;
    const DESTROY: u16 = 21;
    const TCP_LISTEN: u8 = 10;
    // Places in `nlmsghdr` and `inet_diag_msg`.
    let (kind, state, cookie) = (4..6, 17, 60..68);
    let kernel = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        net::SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    // Where the connection has gone, the kernel takes the listener on its port instead. So look first.
    net::send(&kernel, &diagnosis(FIND, local, peer, &[0xff; 8]), SendFlags::empty())?;
    let mut found = [0; 128];
    net::recv(&kernel, &mut found, RecvFlags::DONTWAIT)?;
    if found[kind] == FIND.to_ne_bytes() && found[state] != TCP_LISTEN {
        net::send(&kernel, &diagnosis(DESTROY, local, peer, &found[cookie]), SendFlags::empty())?;
    }
    Ok(())
}

/// `nlmsghdr` and `inet_diag_req_v2`, for any state and interface: see sock_diag(7).
fn diagnosis(kind: u16, local: SocketAddr, peer: SocketAddr, cookie: &[u8]) -> Vec<u8> {
    const LENGTH: u32 = 72;
    let address = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = libc::c_int::from(Domain::for_address(local)) as u8;
    [
        &LENGTH.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family, libc::c_int::from(Protocol::TCP) as u8, 0, 0],
        &[0xff; 4],
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &address(local.ip()),
        &address(peer.ip()),
        &[0; 4],
        cookie,
    ]
    .concat()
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
