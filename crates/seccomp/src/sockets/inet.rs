//! Gathers the facts about a TCP, UDP or ICMP flow, and carries out the network rules' verdict on it.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::io::Errno;
use taint_rules::Role;
use taint_rules::network::{self, Flow, FlowVerdict, Peer, Protocol, Redirect};
use taint_system::sock_diag;
use taint_wire::backend::Scope;
use taint_wire::refusal::Target;
use taint_wire::rules::Rules;
use taint_wire::supervisor::Query;

use super::{Socket, address, remember};
use crate::call::{Call, Outcome};
use crate::supervisor::Supervisor;

/// `owner` gives the role of the session's process that has the socket with an inode.
pub fn judge_flow(
    supervisor: &Supervisor,
    rules: &Rules,
    socket: &Socket,
    flow: &Flow,
    owner: &dyn Fn(u64) -> Option<Role>,
) -> FlowVerdict {
    let (remote, is_apart) = (SocketAddr::from(flow.remote), supervisor.sockets.is_apart(socket));
    let is_local =
        || if is_apart { remote.ip().is_loopback() } else { address::is_this_machine(remote.ip()) };
    let holder = |inode| owner(inode).map_or(Peer::Outsider, Peer::Member);
    let peer = || {
        if is_apart {
            return Peer::Member(flow.role);
        }
        if rules
            .relay
            .is_some_and(|relay| remote == if socket.is_tcp() { relay.gateway } else { relay.resolver })
        {
            return Peer::Relay;
        }
        let is_connected = socket.is_tcp() && socket.peer().is_some();
        let other_end =
            socket.local().filter(|_| is_connected).and_then(|own| sock_diag::tcp_end(remote, own));
        match other_end.filter(|end| !end.is_listening && end.inode != 0) {
            Some(end) => holder(end.inode),
            // The client has closed its end, and can be told nothing.
            None if flow.accepted_on != 0 => Peer::Nobody,
            None => {
                let protocol = if socket.is_tcp() { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
                let Ok(receivers) = sock_diag::receivers(protocol, remote) else { return Peer::Outsider };
                let holders = receivers.iter().map(|receiver| holder(receiver.inode));
                holders
                    .reduce(|first, next| if first == next { first } else { Peer::Outsider })
                    .unwrap_or(Peer::Nobody)
            }
        }
    };
    network::judge_flow(rules, flow, is_local, peer)
}

/// Asks the daemon if `to` hands out credentials. True if it does, and this call is let through.
fn uses_credential_service(call: &Call, socket: &Socket, to: SocketAddr) -> Outcome<bool> {
    let is_used_by =
        |role| network::uses_credential_service(&call.view.enforcement.rules, &socket.flow(role, to));
    // The daemon's yes has restricted the session by the time that the call is judged again.
    let was_asked = call.answers.iter().any(|(query, _)| matches!(query, Query::CredentialService { .. }));
    let is_used = was_asked || is_used_by(Role::Tool) && is_used_by(call.caller()?.role);
    if is_used {
        call.require_once(Query::CredentialService { pid: call.caller()?.pid, address: to })?;
    }
    Ok(is_used)
}

pub fn judge(call: &Call, socket: &Socket, given: Vec<u8>, connecting: bool) -> Outcome<Vec<u8>> {
    let (supervisor, rules) = (call.supervisor, &call.view.enforcement.rules);
    let everything = supervisor.scope == Scope::Everything;
    if !everything && !supervisor.sockets.foreign.lock().contains(&socket.inode) {
        return Ok(given);
    }
    let to = address::inet(&given)?;
    if everything && uses_credential_service(call, socket, to)? || !call.is_restricted() {
        return Ok(given);
    }
    let flow = socket.flow(call.caller()?.role, to);
    // A resolver may send its next query to the address that it finds its socket connected to.
    let is_redirected =
        flow.protocol == Protocol::Udp && rules.relay.is_some_and(|relay| to == relay.resolver);
    let wanted = network::redirect(rules, &flow).or(is_redirected.then_some(Redirect::Resolver));
    match wanted.zip(rules.relay.filter(|_| everything)) {
        Some((Redirect::Gateway, _)) if rules.audit_only => {}
        Some((Redirect::Gateway, relay)) => return redirect(call, socket, to, relay.gateway),
        Some((Redirect::Resolver, relay)) => {
            if !is_redirected {
                remember(&mut supervisor.sockets.resolvers.lock(), socket.inode, to);
            }
            return redirect(call, socket, to, relay.resolver);
        }
        None => {}
    }
    // Resolvers connect to each answer to sort them, and send nothing.
    let is_sorting = || {
        connecting
            && socket.is_udp()
            && rules.routes.iter().any(|it| it.role == flow.role && it.network == to.ip().into())
    };
    match judge_flow(supervisor, rules, socket, &flow, &|inode| {
        supervisor.sockets.owner(&supervisor.tree, inode)
    }) {
        FlowVerdict::Routed => {}
        FlowVerdict::Internal => {
            supervisor.sockets.set_owner(socket.inode, flow.role);
            // Spelled out, because where "no address" leads depends on what the socket is bound to.
            return Ok(address::bytes(socket.domain, to));
        }
        FlowVerdict::NoListener if rules.audit_only => {}
        // A metrics client connects whether or not anyone listens. Its plain writes are not trapped, so they go
        // to port 0, where nobody ever can.
        FlowVerdict::NoListener if connecting && socket.is_udp() && to.ip().is_loopback() => {
            return Ok(address::bytes(socket.domain, SocketAddr::new(to.ip(), 0)));
        }
        // Nothing is sent, so nothing can be forwarded.
        FlowVerdict::NoListener => return Err(Errno::CONNREFUSED.into()),
        FlowVerdict::Refuse if is_sorting() => {
            return if rules.audit_only { Ok(given) } else { Err(Errno::PERM.into()) };
        }
        FlowVerdict::Refuse | FlowVerdict::ToRelay => call.refuse(Target::Address { address: to })?,
    }
    Ok(given)
}

/// The relay knows its callers by their port, so the socket gets one first.
fn redirect(call: &Call, socket: &Socket, wanted: SocketAddr, relay: SocketAddr) -> Outcome<Vec<u8>> {
    let port = || socket.local().map_or(0, |own| own.port());
    if port() == 0 {
        let any: SocketAddr = match socket.domain {
            libc::AF_INET => (Ipv4Addr::UNSPECIFIED, 0).into(),
            _ => {
                rustix::net::sockopt::set_ipv6_v6only(socket, false)?;
                (std::net::Ipv6Addr::UNSPECIFIED, 0).into()
            }
        };
        rustix::net::bind(socket, &any)?;
    }
    let caller = call.caller()?;
    let (pid, role, stream) = (caller.pid, caller.role, socket.is_tcp());
    call.require(Query::Redirect { pid, role, port: port(), stream, wanted })?;
    Ok(address::bytes(socket.domain, relay))
}
