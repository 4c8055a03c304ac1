//! Where a restricted session's IP traffic may go.

use crate::Role;
use crate::address::{Endpoint, as_loopback, is_group};
use crate::routes::{DNS_PORT, List, RouteTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    /// An echo request from a ping socket, which only a kernel answers.
    Ping,
    Other,
}

/// One connection, or one datagram.
#[derive(Clone, Copy)]
pub struct Flow {
    /// Of the process that the socket belongs to.
    pub role: Role,
    pub protocol: Protocol,
    pub remote: Endpoint,
    /// The port of the TCP listener that accepted it, or 0 if the session opened it.
    pub accepted_on: u16,
}

/// Whose socket is at a flow's other end, on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Nobody,
    /// The daemon's resolver or gateway.
    Relay,
    /// A process of the same session.
    Member(Role),
    Outsider,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum FlowVerdict {
    /// A role's right or a grant opens it, whoever is at the other end.
    Routed,
    /// It stays within the session.
    Internal,
    ToRelay,
    /// Nobody listens there. That is no refusal, but no later listener may get the bytes.
    NoListener,
    Refuse,
}

/// The part of the relay that takes a new flow in place of its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirect {
    Resolver,
    Gateway,
}

#[inline(always)]
fn is_routed(routes: &impl RouteTable, flow: &Flow) -> bool {
    let listener = Endpoint { port: flow.accepted_on.into(), ..flow.remote };
    flow.role.keeps_sockets()
        || routes.covers(List::Direct(flow.role), &flow.remote)
        || flow.accepted_on != 0 && routes.covers(List::Listeners, &listener)
}

/// `is_local` says whether the other end is on this machine. Only then is `peer` asked.
#[inline(always)]
pub fn judge_flow(
    routes: &impl RouteTable,
    flow: &Flow,
    is_local: impl FnOnce() -> bool,
    peer: impl FnOnce() -> Peer,
) -> FlowVerdict {
    if is_routed(routes, flow) {
        return FlowVerdict::Routed;
    }
    let reaches_many = flow.protocol != Protocol::Tcp && is_group(&flow.remote.address);
    if flow.protocol == Protocol::Other || reaches_many || !is_local() {
        return FlowVerdict::Refuse;
    }
    if flow.protocol == Protocol::Ping {
        return FlowVerdict::Internal;
    }
    match peer() {
        Peer::Nobody => FlowVerdict::NoListener,
        Peer::Relay => FlowVerdict::ToRelay,
        Peer::Member(role) if role == flow.role => FlowVerdict::Internal,
        // The agent's own end was judged when it connected. A server would carry the answer outside.
        Peer::Member(Role::Agent) if flow.accepted_on != 0 => FlowVerdict::Internal,
        Peer::Member(_) | Peer::Outsider => FlowVerdict::Refuse,
    }
}

/// Asked before [`judge_flow`], for a flow that the session opens.
#[inline(always)]
pub fn redirect(routes: &impl RouteTable, flow: &Flow) -> Option<Redirect> {
    match flow.protocol {
        _ if is_routed(routes, flow) => None,
        Protocol::Udp if flow.remote.port == DNS_PORT => Some(Redirect::Resolver),
        Protocol::Tcp if routes.covers(List::Gateway(flow.role), &flow.remote) => Some(Redirect::Gateway),
        _ => None,
    }
}

/// Whether a session that is not yet restricted would use a credential by this flow.
#[inline(always)]
pub fn uses_credential_service(routes: &impl RouteTable, flow: &Flow) -> bool {
    flow.role == Role::Tool && routes.covers(List::CredentialServices, &flow.remote)
}

/// Whether a tool could bring in a stranger's text by this flow.
#[inline(always)]
pub fn may_fetch(routes: &impl RouteTable, flow: &Flow) -> bool {
    flow.role == Role::Tool
        && flow.remote.port != DNS_PORT
        && (as_loopback(&flow.remote.address).is_none() || routes.covers(List::LocalProxies, &flow.remote))
}
