//! Ends the IP connections that a session may no longer have.
//!
//! The egress program already drops their packets. Cutting them as well gives both ends an error
//! instead of a hang, and is all that holds a socket that was made outside the session's cgroup.

use std::collections::{HashMap, HashSet};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use rustix::net;
use socket2::{SockFilter, Socket, Type};
use taint_ebpf::table::Socket as Tag;
use taint_rules::Role;
use taint_rules::channels::judge_foreign_socket;
use taint_rules::network::{Flow, FlowVerdict, Peer, Protocol, judge_flow};
use taint_system::process::Process;
use taint_wire::rules::Rules;

use crate::ebpf::tables::Tables;

struct OpenSocket {
    socket: Socket,
    inode: u64,
    holder: Role,
    tag: Option<Tag>,
    local: SocketAddr,
    peer: Option<SocketAddr>,
}

impl OpenSocket {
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
        self.tag.map_or(self.holder, |tag| Role::from_number(tag.creator.role))
    }

    fn is_stream(&self) -> bool {
        self.socket.r#type().is_ok_and(|kind| kind == Type::STREAM)
    }

    /// None unless it is connected.
    fn flow(&self) -> Option<Flow> {
        let is_accepted = self.is_stream() && self.tag.is_some_and(|tag| tag.flags & Tag::OUTBOUND == 0);
        Some(Flow {
            role: self.role(),
            protocol: if self.is_stream() { Protocol::Tcp } else { Protocol::Udp },
            remote: self.peer?.into(),
            accepted_on: if is_accepted { self.local.port() } else { 0 },
        })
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

pub fn run(session: u64, processes: &[Process], rules: &Rules, tables: &Tables) -> Result<()> {
    let mut sockets = Vec::new();
    for &process in processes {
        let role = tables.role(session, process.0);
        if !role.keeps_sockets() {
            for descriptor in process.sockets() {
                sockets.extend(OpenSocket::new(descriptor?, role, tables));
            }
        }
    }
    let watched = || sockets.iter().filter(|socket| socket.tag.is_some());
    let ends: HashMap<_, _> = watched().map(|socket| ((socket.local, socket.peer), socket.role())).collect();
    let listeners: HashMap<_, _> = watched()
        .filter(|socket| socket.peer.is_none())
        .map(|socket| (socket.local.port(), socket.role()))
        .collect();
    let judge = |socket: &OpenSocket| {
        let (flow, remote) = socket.flow().zip(socket.peer)?;
        let other_end = ends.get(&(remote, Some(socket.local)));
        let is_local =
            || other_end.is_some() || remote.ip().is_loopback() || remote.ip() == socket.local.ip();
        let peer = || match other_end.or(listeners.get(&remote.port()).filter(|_| flow.accepted_on == 0)) {
            _ if rules.relay.is_some_and(|relay| relay.gateway == remote) => Peer::Relay,
            Some(&role) => Peer::Member(role),
            None => Peer::Outsider,
        };
        Some(judge_flow(rules, &flow, is_local, peer))
    };
    // By inode, since the agent's child shares its sockets between fork and exec.
    let is_routed = |socket: &&OpenSocket| judge(socket) == Some(FlowVerdict::Routed);
    let routed: HashSet<u64> = sockets.iter().filter(is_routed).map(|socket| socket.inode).collect();
    for socket in sockets.iter().filter(|socket| !routed.contains(&socket.inode)) {
        match socket.tag {
            None if socket.peer.is_some()
                || judge_foreign_socket(rules.state, socket.holder).is_refused() =>
            {
                socket.seal()
            }
            Some(tag)
                if tag.flags & Tag::EXEMPT == 0
                    && socket.is_stream()
                    && judge(socket) == Some(FlowVerdict::Refuse) =>
            {
                socket.cut()
            }
            _ => {}
        }
    }
    Ok(())
}
