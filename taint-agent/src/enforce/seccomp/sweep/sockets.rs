//! Open sockets that the new rules close.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use rustix::io::Errno;

use super::verdict::{Round, Verdict};
use crate::enforce::orders::Inode;
use crate::enforce::refusal::Target;
use crate::enforce::seccomp::kernel::diag;
use crate::enforce::seccomp::messages::Scope;
use crate::enforce::seccomp::sockets::inet::{Local, who_is_at};
use crate::enforce::seccomp::sockets::{Socket, accept, address, create, unix};
use crate::enforce::seccomp::task::{Held, Task};
use crate::policy::{Role, State};

impl Round<'_> {
    pub fn socket(&self, role: Role, task: Task, held: &Held) -> Result<Verdict, Errno> {
        let (supervisor, restricted) = (self.supervisor, self.state() == State::Restricted);
        let socket = match supervisor.sockets.borrow(task, held.number) {
            // We have no copy, so it cannot be cut later either. Until then it does no harm.
            Err(Errno::ACCESS) if !restricted => return Ok(Verdict::Keep),
            borrowed => Socket::new(borrowed?)?,
        };
        if socket.inode != held.id.1 {
            return Ok(Verdict::Moved);
        }
        supervisor.ledger.watch(&socket);
        let closed = match socket.domain {
            libc::AF_UNIX => self.unix(role, &socket),
            _ if !restricted => None,
            _ if !create::is_judged(socket.domain, socket.kind, socket.protocol) => {
                return Ok(Verdict::Revoke(Target::Action {
                    what: format!("use a socket of family {}", socket.domain),
                }));
            }
            _ if socket.is_inet() => self.inet(role, &socket, held.id)?,
            _ => None,
        };
        let closed = match closed {
            // An outsider that shares the socket must not lose it.
            Some(target) if supervisor.ledger.is_inherited(held.id) || self.is_held_outside(&held.id) => {
                return Ok(Verdict::Revoke(target));
            }
            closed => closed.inspect(|_| {
                if !self.view.orders.rules.audit_only {
                    socket.cut()
                }
            }),
        };
        let carries = socket.domain == libc::AF_UNIX && unix::has_descriptors_queued(socket.as_fd());
        Ok(match closed {
            _ if carries && restricted => Verdict::Wait,
            Some(target) => Verdict::Cut(target),
            None => Verdict::Keep,
        })
    }

    fn unix(&self, role: Role, socket: &Socket) -> Option<Target> {
        let (doors, peer_name) = (&self.view.doors, unix::peer_name(socket)?);
        let real_name = peer_name.canonicalize().unwrap_or(peer_name.clone());
        let concerned = self.state() == State::Restricted || doors.doors.is_launcher(&real_name);
        let own_name = unix::own_name(socket);
        let is_client = !peer_name.as_os_str().is_empty();
        if !concerned || doors.is_open(if is_client { &peer_name } else { &own_name }) {
            return None;
        }
        let dump = || diag::unix_sockets().unwrap_or_default().iter().map(|it| (it.inode, it.peer)).collect();
        let peer = self.unix_peers.get_or_init(dump).get(&socket.inode).copied();
        let stays = match peer.map(|peer| (peer, self.owners.get(&peer))) {
            // A tool talks to the agent over its standard streams, but not through a listener.
            Some((_, Some(&owner))) => owner == Role::Tool || role != Role::Tool || !is_client,
            Some((1.., None)) if self.is_held_outside(&(rustix::fs::fstat(socket).ok()?.st_dev, peer?)) => {
                false
            }
            // Not accepted yet, closed, or in another namespace.
            _ => {
                accept::is_from_session(self.supervisor, socket)
                    || (socket.kind == libc::SOCK_DGRAM
                        && self.supervisor.sockets.is_apart(socket)
                        && !is_client)
            }
        };
        let path = [peer_name, own_name].into_iter().find(|name| !name.as_os_str().is_empty());
        let unnamed = Target::Action { what: "keep a socket to the outside".into() };
        (!stays).then(|| path.map_or(unnamed, |path| Target::Socket { path }))
    }

    fn inet(&self, role: Role, socket: &Socket, id: Inode) -> Result<Option<Target>, Errno> {
        let (supervisor, rules) = (self.supervisor, &self.view.orders.rules);
        let Some(own) = socket.local() else { return Ok(None) };
        let is_doors = supervisor.scope == Scope::Doors;
        if is_doors && (role == Role::Tool || supervisor.ledger.is_inherited(id)) {
            supervisor.sockets.strays.lock().insert(socket.inode);
        }
        let Some(peer) = socket.peer() else {
            // Without accept(2) trapped, nothing else would keep outsiders from it.
            let exposed = is_doors
                && supervisor.ledger.is_inherited(id)
                && rustix::net::sockopt::socket_acceptconn(socket)?;
            return Ok((exposed && !rules.open_ports.contains(&own.port()))
                .then_some(Target::Listener { port: own.port() }));
        };
        let relayed = rules.relay.is_some_and(|relay| peer == relay.gateway || peer == relay.resolver);
        let stays = relayed
            || rules.allows_directly(role, peer)
            || rules.open_ports.contains(&own.port())
            || self.is_within(role, socket, own, peer)?;
        Ok((!stays).then_some(Target::Address { address: peer }))
    }

    fn is_within(
        &self,
        role: Role,
        socket: &Socket,
        own: SocketAddr,
        peer: SocketAddr,
    ) -> Result<bool, Errno> {
        let sockets = &self.supervisor.sockets;
        if socket.is_tcp() && !sockets.is_apart(socket) && address::is_this_machine(peer.ip()) {
            let other_end = diag::tcp_end(peer, own).filter(|&inode| inode != 0);
            let is_server =
                diag::receivers(libc::IPPROTO_TCP, own)?.iter().any(|it| self.owners.contains_key(&it.inode));
            match other_end.map(|inode| self.owners.get(&inode)) {
                Some(owner) => return Ok(owner == Some(&role)),
                // The other end has closed, or waits to be accepted.
                None if is_server => return Ok(true),
                None => return Ok(who_is_at(self.supervisor, role, socket, peer)? == Local::Ours),
            }
        }
        Ok(who_is_at(self.supervisor, role, socket, peer)? == Local::Ours)
    }
}
