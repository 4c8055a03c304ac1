//! Where a restricted session's TCP, UDP and ICMP may go.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rustix::io::Errno;

use super::{Socket, address, remember};
use crate::enforce::refusal::Target;
use crate::enforce::rules::{Route, Rules, Via};
use crate::enforce::seccomp::call::{Call, Outcome};
use crate::enforce::seccomp::kernel::diag;
use crate::enforce::seccomp::messages::{Question, Scope};
use crate::enforce::seccomp::supervisor::Supervisor;
use crate::policy::Role;

const DNS_PORT: u16 = 53;

fn has_gateway_route(rules: &Rules, role: Role, to: SocketAddr) -> bool {
    // An IPv6 network covers the IPv4 addresses that are mapped into it.
    let mapped = match to.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().into(),
        ip => ip,
    };
    let matches = |route: &Route| {
        (route.role, route.via) == (role, Via::Gateway)
            && (route.network.contains(&to.ip()) || route.network.contains(&mapped))
            && route.port.map_or(to.port() != DNS_PORT, |port| port == to.port())
    };
    !to.ip().is_loopback() && rules.routes.iter().any(matches)
}

/// Who is at an address of this machine.
#[derive(PartialEq, Eq)]
pub enum Local {
    Nobody,
    Ours,
    Other,
}

pub fn who_is_at(
    supervisor: &Supervisor,
    role: Role,
    socket: &Socket,
    to: SocketAddr,
) -> Result<Local, Errno> {
    if supervisor.sockets.is_apart(socket) {
        return Ok(if to.ip().is_loopback() { Local::Ours } else { Local::Other });
    }
    let protocol = match socket {
        _ if !address::is_this_machine(to.ip()) => return Ok(Local::Other),
        _ if socket.is_tcp() => libc::IPPROTO_TCP,
        _ if socket.is_udp() => libc::IPPROTO_UDP,
        // Only the kernel answers a ping.
        _ if socket.kind == libc::SOCK_DGRAM => return Ok(Local::Ours),
        _ => return Ok(Local::Other),
    };
    let receivers = diag::receivers(protocol, to)?;
    let ours = |it: &diag::InetSocket| supervisor.sockets.owner(&supervisor.family, it.inode) == Some(role);
    Ok(match receivers.is_empty() {
        true => Local::Nobody,
        false if receivers.iter().all(ours) => Local::Ours,
        false => Local::Other,
    })
}

/// Tells the daemon if `to` hands out credentials. True if it does, and this call is let through.
pub fn trip(call: &Call, to: SocketAddr) -> Outcome<bool> {
    let tripwires = &call.view.orders.rules.tripwires;
    let asked = call.answers.iter().any(|(question, _)| matches!(question, Question::Tripwire { .. }));
    let armed = !call.is_restricted() && tripwires.iter().any(|network| network.contains(&to.ip()));
    if call.supervisor.scope == Scope::Doors || !(asked || armed) || call.caller()?.role != Role::Tool {
        return Ok(false);
    }
    call.require_once(Question::Tripwire { pid: call.caller()?.pid, address: to }).map(|()| true)
}

pub fn judge(call: &Call, socket: &Socket, given: Vec<u8>, connecting: bool) -> Outcome<Vec<u8>> {
    let (supervisor, rules) = (call.supervisor, &call.view.orders.rules);
    let everything = supervisor.scope == Scope::Everything;
    if !everything && !supervisor.sockets.strays.lock().contains(&socket.inode) {
        return Ok(given);
    }
    let to = address::inet(&given)?;
    if trip(call, to)? || !call.is_restricted() {
        return Ok(given);
    }
    let role = call.caller()?.role;
    let by_gateway = socket.is_tcp() && has_gateway_route(rules, role, to);
    if rules.allows_directly(role, to) {
        return Ok(given);
    }
    match rules.relay.filter(|_| everything && !rules.audit_only) {
        Some(relay) if socket.is_udp() && (to.port() == DNS_PORT || to == relay.resolver) => {
            if to != relay.resolver {
                remember(&mut supervisor.sockets.resolvers.lock(), socket.inode, to);
            }
            return redirect(call, socket, to, relay.resolver);
        }
        Some(relay) if by_gateway => {
            return redirect(call, socket, to, relay.gateway);
        }
        _ if rules.audit_only && (by_gateway || to.port() == DNS_PORT) => return Ok(given),
        _ => {}
    }
    let answers_outsiders =
        !socket.is_tcp() && socket.local().is_some_and(|own| rules.open_ports.contains(&own.port()));
    match who_is_at(supervisor, role, socket, to)? {
        Local::Ours => {
            supervisor.sockets.set_owner(socket.inode, role);
            // Spelled out, because where "no address" leads depends on what the socket is bound to.
            return Ok(address::bytes(socket.domain, to));
        }
        // Nothing is sent, so nothing can be forwarded.
        Local::Nobody if !rules.audit_only => return Err(Errno::CONNREFUSED.into()),
        Local::Nobody => {}
        Local::Other if answers_outsiders && address::is_this_machine(to.ip()) => {}
        // Resolvers connect to each answer to sort them, and send nothing.
        Local::Other
            if connecting
                && socket.is_udp()
                && rules.routes.iter().any(|it| it.role == role && it.network == to.ip().into()) =>
        {
            return if rules.audit_only { Ok(given) } else { Err(Errno::PERM.into()) };
        }
        Local::Other => call.refuse(Target::Address { address: to })?,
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
    call.require(Question::Redirect { pid, role, port: port(), stream, wanted })?;
    Ok(address::bytes(socket.domain, relay))
}
