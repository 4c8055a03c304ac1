//! Judges every IP packet of a restricted session, however its socket was connected or written to.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::helpers::generated::{bpf_sk_fullsock, bpf_skb_ancestor_cgroup_id};
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use taint_ebpf::SESSION_CGROUP_LEVEL;
use taint_ebpf::event::kind;
use taint_ebpf::table::{Caller, Session, Socket};
use taint_rules::Role;
use taint_rules::network::{Flow, FlowVerdict, Protocol, judge_flow};

use crate::maps::{self, CALLERS};
use crate::network::{Routes, TCP, TCP_LISTEN, peer, protocol_of, report};
use crate::packet::Packet;

const DROP: i32 = 0;
const PASS: i32 = 1;
const LOOPBACK_INTERFACE: u32 = 1;
const ICMP: u32 = 1;
const ICMP_V6: u32 = 58;
const RAW_SOCKET: u32 = 3;
const TCP_SYN_SENT: u32 = 2;

/// How much a packet that was judged lets through.
enum Pass {
    /// Holds for the whole connection, until the session's rules change.
    Connection,
    Packet,
    Refused,
}

#[cgroup_skb(egress)]
fn egress(context: SkBuffContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    let id = unsafe { bpf_skb_ancestor_cgroup_id(context.as_ptr().cast(), SESSION_CGROUP_LEVEL) };
    match maps::session(id) {
        Some(session) if session.has(Session::ONCE_RESTRICTED) => {
            filter(&context, id, &session).unwrap_or(DROP)
        }
        _ => PASS,
    }
}

#[inline(always)]
fn filter(context: &SkBuffContext, id: u64, session: &Session) -> Option<i32> {
    let (socket, interface) = sender(context)?;
    let tag = maps::tag_or_blank(socket)?;
    // SAFETY: `sender` gave a full socket.
    let (state, protocol) =
        unsafe { ((*socket).state, if (*socket).type_ == RAW_SOCKET { 0 } else { (*socket).protocol }) };
    if protocol == TCP && state == TCP_SYN_SENT {
        // A socket can be disconnected and used again.
        tag.cleared = 0;
    }
    let condemned = tag.flags & Socket::CONDEMNED != 0;
    let unchecked = tag.cleared == session.generation
        || Role::from_number(tag.creator.role).keeps_sockets()
        || !session.has(Session::RESTRICTED);
    if unchecked && !condemned {
        return Some(PASS);
    }
    let packet = Packet::parse(context, protocol)?;
    if packet.is_bare_reset() {
        return Some(PASS);
    }
    tag.creator.session = id;
    let verdict = match condemned {
        true => Pass::Refused,
        false => {
            let is_ping = matches!(protocol, ICMP | ICMP_V6);
            let protocol = if is_ping { Protocol::Ping } else { protocol_of(packet.protocol) };
            judge(context, tag, &packet, protocol, interface == LOOPBACK_INTERFACE)
        }
    };
    let is_connection = packet.protocol == TCP && state != TCP_LISTEN;
    if let Pass::Refused = verdict {
        let kind = match packet.protocol {
            TCP if is_accepted(tag, &packet) => kind::UNANSWERED,
            TCP => kind::DROPPED,
            _ => kind::REFUSED,
        };
        report(kind, &tag.creator, &packet.source, &packet.destination);
        if !session.has(Session::AUDIT_ONLY) {
            if is_connection {
                tag.flags |= Socket::CONDEMNED;
            }
            return Some(DROP);
        }
    }
    if is_connection && !matches!(verdict, Pass::Packet) {
        tag.cleared = session.generation;
    }
    Some(PASS)
}

#[inline(always)]
fn sender(context: &SkBuffContext) -> Option<(*mut bpf_sock, u32)> {
    // SAFETY: the context is valid while the program runs, and each pointer is checked for null.
    unsafe {
        let buffer = context.skb.skb;
        let socket = (*buffer).__bindgen_anon_2.sk;
        if socket.is_null() {
            return None;
        }
        let socket = bpf_sk_fullsock(socket);
        (!socket.is_null()).then_some((socket, (*buffer).ifindex))
    }
}

#[inline(always)]
fn is_accepted(tag: &Socket, packet: &Packet) -> bool {
    packet.protocol == TCP && tag.flags & Socket::OUTBOUND == 0 && !packet.opens_connection()
}

#[inline(always)]
fn judge(
    context: &SkBuffContext,
    tag: &mut Socket,
    packet: &Packet,
    protocol: Protocol,
    is_local: bool,
) -> Pass {
    let (id, remote) = (tag.creator.session, packet.destination);
    if packet.opens_connection() {
        tag.flags |= Socket::OUTBOUND;
    }
    if tag.flags & Socket::EXEMPT != 0 && tag.wanted.port == remote.port && same_address(tag, packet) {
        return Pass::Connection;
    }
    let accepted_on = if is_accepted(tag, packet) { packet.source.port as u16 } else { 0 };
    let flow = Flow { role: Role::from_number(tag.creator.role), protocol, remote, accepted_on };
    let mut is_listener = false;
    let other_end = || {
        let (peer, is_listening) = peer(context.as_ptr(), id, packet.protocol, &packet.source, &flow.remote);
        is_listener = is_listening;
        peer
    };
    match judge_flow(&Routes(id), &flow, || is_local, other_end) {
        FlowVerdict::Routed => Pass::Connection,
        // Until the handshake is over, someone else could take the port.
        FlowVerdict::Internal if is_listener => Pass::Packet,
        FlowVerdict::Internal => Pass::Connection,
        FlowVerdict::ToRelay if protocol == Protocol::Tcp && !packet.opens_connection() => Pass::Connection,
        FlowVerdict::ToRelay => {
            let caller = Caller { source: packet.source, protocol: packet.protocol };
            CALLERS.insert(caller, *tag, 0).map_or(Pass::Refused, |()| Pass::Packet)
        }
        // The kernel answers that nothing listens there.
        FlowVerdict::NoListener => Pass::Packet,
        // A dropped handshake would leave the outsider waiting. This way it gets a reset.
        FlowVerdict::Refuse if is_local && accepted_on != 0 && !packet.has_payload => Pass::Packet,
        FlowVerdict::Refuse => Pass::Refused,
    }
}

#[inline(always)]
fn same_address(tag: &Socket, packet: &Packet) -> bool {
    let (wanted, actual) = (&tag.wanted.address, &packet.destination.address);
    (wanted[0] ^ actual[0]) | (wanted[1] ^ actual[1]) | (wanted[2] ^ actual[2]) | (wanted[3] ^ actual[3]) == 0
}
