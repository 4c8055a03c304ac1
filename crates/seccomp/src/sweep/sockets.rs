//! Judges the sockets that were open when the rules tightened.

use std::os::fd::AsFd;

use rustix::io::Errno;
use taint_rules::channels::{
    Channel, ChannelVerdict, is_open_within, judge_foreign_socket, judge_outside_channel, judge_socket_kind,
};
use taint_rules::network::{Flow, FlowVerdict};
use taint_rules::{Role, State};
use taint_system::file::Inode;
use taint_system::process::{Descriptor, Process};
use taint_system::sock_diag;
use taint_wire::backend::Scope;
use taint_wire::refusal::Target;
use taint_wire::rules::ServiceUse;

use super::round::{Disposition, Round};
use crate::sockets::{Socket, accept, unix};

impl Round<'_> {
    pub fn socket(&self, role: Role, task: Process, descriptor: &Descriptor) -> Result<Disposition, Errno> {
        let (supervisor, restricted) = (self.supervisor, self.state() == State::Restricted);
        let socket = match supervisor.sockets.borrow(task, descriptor.number) {
            // We have no copy, so it cannot be cut later either. Until then it does no harm.
            Err(Errno::ACCESS) if !restricted => return Ok(Disposition::Keep),
            borrowed => Socket::new(borrowed?)?,
        };
        if socket.inode != descriptor.id.1 {
            return Ok(Disposition::Moved);
        }
        supervisor.channels.watch(&socket);
        let closed = match socket.domain {
            libc::AF_UNIX => self.unix(role, &socket),
            _ if judge_socket_kind(self.state(), role, socket.socket_kind()).is_refused() => {
                return Ok(Disposition::Revoke(Target::Action {
                    what: format!("use a socket of family {}", socket.domain),
                }));
            }
            _ if restricted && socket.is_inet() => self.inet(role, &socket, descriptor.id)?,
            _ => None,
        };
        let closed = match closed {
            // An outsider that shares the socket must not lose it.
            Some(target)
                if supervisor.channels.is_inherited(descriptor.id)
                    || self.is_held_outside(&descriptor.id) =>
            {
                return Ok(Disposition::Revoke(target));
            }
            closed => closed.inspect(|_| {
                if !self.view.enforcement.rules.audit_only {
                    socket.cut()
                }
            }),
        };
        let carries = socket.domain == libc::AF_UNIX && unix::has_descriptors_queued(socket.as_fd());
        Ok(match closed {
            _ if carries && restricted => Disposition::Wait,
            Some(target) => Disposition::Cut(target),
            None => Disposition::Keep,
        })
    }

    fn unix(&self, role: Role, socket: &Socket) -> Option<Target> {
        let (doors, peer_name) = (&self.view.doors, unix::peer_name(socket)?);
        let own_name = unix::own_name(socket);
        let is_client = !peer_name.as_os_str().is_empty();
        let channel = match doors.channel(if is_client { &peer_name } else { &own_name }) {
            Channel::Permitted => Channel::Permitted,
            _ => doors.channel(&peer_name.canonicalize().unwrap_or(peer_name.clone())),
        };
        match judge_outside_channel(self.state(), role, channel) {
            ChannelVerdict::Allow => return None,
            // No later write to it could bring the label that its use costs.
            ChannelVerdict::UsesCredential if self.view.enforcement.rules.service_use == ServiceUse::Free => {
                return None;
            }
            ChannelVerdict::UsesCredential | ChannelVerdict::Refuse => {}
        }
        let dump =
            || sock_diag::unix_sockets().unwrap_or_default().iter().map(|it| (it.inode, it.peer)).collect();
        let peer = self.unix_peers.get_or_init(dump).get(&socket.inode).copied();
        let stays = match peer.map(|peer| (peer, self.owners.get(&peer))) {
            // A tool talks to the agent over its standard streams, but not through a listener.
            Some((_, Some(&owner))) => is_open_within(role, owner) || !is_client,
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
        let (supervisor, rules) = (self.supervisor, &self.view.enforcement.rules);
        let Some(own) = socket.local() else { return Ok(None) };
        let is_doors = supervisor.scope == Scope::Doors;
        if is_doors
            && (judge_foreign_socket(self.state(), role).is_refused() || supervisor.channels.is_inherited(id))
        {
            supervisor.sockets.foreign.lock().insert(socket.inode);
        }
        let Some(peer) = socket.peer() else {
            // Without accept(2) trapped, nothing else would keep outsiders from it.
            let exposed = is_doors
                && supervisor.channels.is_inherited(id)
                && rustix::net::sockopt::socket_acceptconn(socket)?;
            return Ok((exposed && !rules.open_ports.contains(&own.port()))
                .then_some(Target::Listener { port: own.port() }));
        };
        let owner = |inode| self.owners.get(&inode).copied();
        let is_accepted = socket.is_tcp()
            && sock_diag::receivers(libc::IPPROTO_TCP, own)?.iter().any(|it| owner(it.inode).is_some());
        let flow = Flow { accepted_on: if is_accepted { own.port() } else { 0 }, ..socket.flow(role, peer) };
        let stays = match crate::sockets::inet::judge_flow(supervisor, rules, socket, &flow, &owner) {
            FlowVerdict::Routed | FlowVerdict::Internal | FlowVerdict::ToRelay => true,
            // Plain writes are not trapped, so whoever listens there next would get them.
            FlowVerdict::NoListener => is_accepted,
            FlowVerdict::Refuse => false,
        };
        Ok((!stays).then_some(Target::Address { address: peer }))
    }
}
