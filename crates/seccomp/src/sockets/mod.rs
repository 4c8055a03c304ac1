//! Calls that make, connect and send on sockets.

pub mod accept;
pub mod address;
pub mod connect;
mod copies;
pub mod create;
pub mod inet;
pub mod receive;
pub mod send;
pub mod unix;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub use copies::Copies;
use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::io::Result;
use taint_rules::Role;
use taint_rules::channels::{SocketKind, is_open_within};
use taint_rules::network::{Flow, Protocol};
use taint_system::process::Process;
use taint_wire::backend::Scope;

use crate::call::Call;
use crate::process_tree::{Member, ProcessTree};
use crate::sys::socket::option;

/// The tables below forget all when they reach this size. They only save work, or name a resolver.
const MOST_REMEMBERED: usize = 1 << 16;

const MOST_READS: usize = 4;
const SEARCH_AGAIN: Duration = Duration::from_millis(500);

pub struct Sockets {
    /// Present where a container forbids borrowing a descriptor.
    pub copies: Option<Copies>,
    namespace: Option<[u8; 8]>,
    /// Whose each socket is, by inode.
    owners: Mutex<HashMap<u64, Role>>,
    /// When each was last searched for in vain. A process that keeps knocking should not cost a search each time.
    unowned: Mutex<HashMap<u64, Instant>>,
    /// The name server that each redirected socket believes it talks to.
    resolvers: Mutex<HashMap<u64, SocketAddr>>,
    /// Sockets that the cgroup's programs may never have seen, because they may have come from outside.
    pub foreign: Mutex<HashSet<u64>>,
}

/// Our copy of a process's socket.
pub struct Socket {
    handle: OwnedFd,
    pub inode: u64,
    pub domain: i32,
    pub kind: i32,
    pub protocol: i32,
}

impl Socket {
    pub fn new(handle: OwnedFd) -> Result<Self> {
        let number = |name| option(handle.as_fd(), name).map(i32::from_ne_bytes);
        let (domain, kind, protocol) =
            (number(libc::SO_DOMAIN)?, number(libc::SO_TYPE)?, number(libc::SO_PROTOCOL)?);
        Ok(Self { inode: rustix::fs::fstat(&handle)?.st_ino, handle, domain, kind, protocol })
    }

    pub fn of(call: &Call, index: usize) -> Result<Self> {
        let handle = call.supervisor.sockets.borrow(call.task, call.int(index))?;
        call.confirm()?;
        Self::new(handle)
    }

    pub fn socket_kind(&self) -> SocketKind {
        create::socket_kind(self.domain, self.kind, self.protocol)
    }

    /// What it would carry to `remote`, having opened the connection itself.
    pub fn flow(&self, role: Role, remote: SocketAddr) -> Flow {
        let protocol = match self {
            _ if self.is_tcp() => Protocol::Tcp,
            _ if self.is_udp() => Protocol::Udp,
            _ if self.kind == libc::SOCK_DGRAM && self.socket_kind().can_be_judged() => Protocol::Ping,
            _ => Protocol::Other,
        };
        Flow { role, protocol, remote: remote.into(), accepted_on: 0 }
    }

    pub fn is_inet(&self) -> bool {
        matches!(self.domain, libc::AF_INET | libc::AF_INET6)
    }

    /// The cgroup's programs judge it, and the daemon cuts it when a label comes.
    pub fn is_left_to_ebpf(&self, call: &Call) -> bool {
        call.supervisor.scope == Scope::Doors
            && self.is_inet()
            && !call.supervisor.sockets.foreign.lock().contains(&self.inode)
    }

    pub fn is_tcp(&self) -> bool {
        self.is_inet()
            && matches!(self.protocol, libc::IPPROTO_TCP | libc::IPPROTO_MPTCP)
            && self.kind == libc::SOCK_STREAM
    }

    pub fn is_udp(&self) -> bool {
        self.is_inet() && self.protocol == libc::IPPROTO_UDP && self.kind == libc::SOCK_DGRAM
    }

    pub fn local(&self) -> Option<SocketAddr> {
        SocketAddr::try_from(rustix::net::getsockname(self).ok()?).ok().map(address::canonical)
    }

    /// Unlike getpeername(2), this answers while the connection is still being made.
    pub fn peer(&self) -> Option<SocketAddr> {
        let named = match self.domain {
            libc::AF_INET => option::<16>(self.as_fd(), libc::SO_PEERNAME).and_then(|it| address::inet(&it)),
            _ => option::<28>(self.as_fd(), libc::SO_PEERNAME).and_then(|it| address::inet(&it)),
        };
        // Datagrams to port 0 of this machine reach nobody.
        let is_nobody = |peer: &SocketAddr| self.is_udp() && peer.ip().is_loopback() && peer.port() == 0;
        named.ok().or_else(|| self.listed_peer().filter(|peer| !is_nobody(peer)))
    }

    /// The kernel sends to a peer at port 0 like to any other, but names it only in its tables.
    fn listed_peer(&self) -> Option<SocketAddr> {
        let may_have_one =
            self.local()?.port() != 0 && rustix::net::sockopt::socket_acceptconn(self) != Ok(true);
        may_have_one.then_some(())?;
        let table = match self {
            _ if self.is_tcp() => "tcp",
            _ if self.is_udp() => "udp",
            _ => "icmp",
        };
        let version = if self.domain == libc::AF_INET { "" } else { "6" };
        // A table is read in pieces, and leaves a row out if another socket closes between them.
        let (path, row) = (format!("/proc/net/{table}{version}"), format!(" {} ", self.inode));
        let tables = std::iter::repeat_with(|| std::fs::read_to_string(&path).unwrap_or_default());
        address::listed_peer(&tables.take(MOST_READS).find(|table| table.contains(&row))?, self.inode)
    }

    /// Ends the connection, and drops what was still to be sent.
    pub fn cut(&self) {
        let unspecified = [0; size_of::<libc::sockaddr>()];
        let disconnects = self.is_inet() || self.kind == libc::SOCK_DGRAM;
        if !disconnects || crate::sys::socket::connect(self.as_fd(), &unspecified).is_err() {
            let _ = rustix::net::shutdown(self, rustix::net::Shutdown::Both);
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl Sockets {
    pub fn new() -> Result<Self> {
        let sample = crate::sys::socket::create(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0)?;
        let can_borrow = Process::own().copy_descriptor(std::os::fd::AsRawFd::as_raw_fd(&sample)).is_ok();
        Ok(Self {
            copies: (!can_borrow).then(Copies::default),
            namespace: option(sample.as_fd(), libc::SO_NETNS_COOKIE).ok(),
            owners: Mutex::default(),
            unowned: Mutex::default(),
            resolvers: Mutex::default(),
            foreign: Mutex::default(),
        })
    }

    /// A copy of what `task` has under `number` at this instant.
    pub fn borrow(&self, task: Process, number: i32) -> Result<OwnedFd> {
        match &self.copies {
            Some(copies) => copies.borrow(task, number),
            None => task.copy_descriptor(number),
        }
    }

    /// Whether it lives in a network namespace that the session made, where nobody else listens.
    pub fn is_apart(&self, socket: &Socket) -> bool {
        option(socket.as_fd(), libc::SO_NETNS_COOKIE).ok() != self.namespace
    }

    pub fn set_owner(&self, inode: u64, role: Role) {
        remember(&mut self.owners.lock(), inode, role);
    }

    /// The role of the session's processes that hold a socket. Where tools share it, it is still not theirs.
    pub fn owner(&self, tree: &ProcessTree, inode: u64) -> Option<Role> {
        if let Some(&role) = self.owners.lock().get(&inode) {
            return Some(role);
        }
        if self.unowned.lock().get(&inode).is_some_and(|searched| searched.elapsed() < SEARCH_AGAIN) {
            return None;
        }
        let holds = |task: Process| {
            task.descriptors().iter().any(|it| it.kind == FileType::Socket && it.id.1 == inode)
        };
        let owner =
            |holders: Vec<Member>| holders.iter().map(Member::owner).min_by_key(|&role| role == Role::Tool);
        let role = owner(
            tree.descendants()
                .into_iter()
                .filter(|&task| holds(task))
                .filter_map(|task| tree.member(task))
                .collect(),
        )
        .or_else(|| owner(tree.members().into_iter().filter(|member| holds(member.task())).collect()));
        match role {
            Some(role) => self.set_owner(inode, role),
            None => remember(&mut self.unowned.lock(), inode, Instant::now()),
        }
        role
    }

    /// Whether a process in `role` may talk to whoever holds the socket.
    pub fn may_reach(&self, tree: &ProcessTree, role: Role, inode: u64) -> bool {
        self.owner(tree, inode).is_some_and(|owner| is_open_within(role, owner))
    }
}

fn remember<T>(table: &mut HashMap<u64, T>, inode: u64, value: T) {
    if table.len() >= MOST_REMEMBERED {
        table.clear();
    }
    table.insert(inode, value);
}
