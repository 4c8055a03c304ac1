//! Judges every IP packet of a restricted session, however its socket was connected or written to.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::helpers::generated::{bpf_sk_fullsock, bpf_skb_ancestor_cgroup_id};
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use taint_ebpf::SESSION_CGROUP_LEVEL;
use taint_ebpf::event::kind;
use taint_ebpf::table::{Caller, Session, Socket, role, via};

use crate::address::is_group;
use crate::maps::{self, CALLERS};
use crate::network::{Peer, TCP, TCP_LISTEN, peer, report, route};
use crate::packet::Packet;

const DROP: i32 = 0;
const PASS: i32 = 1;
const LOOPBACK_INTERFACE: u32 = 1;
const RAW_SOCKET: u32 = 3;
const TCP_SYN_SENT: u32 = 2;

enum Verdict {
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
        || tag.creator.role == role::SERVER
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
        true => Verdict::Refused,
        false => judge(context, tag, &packet, interface == LOOPBACK_INTERFACE),
    };
    let is_connection = packet.protocol == TCP && state != TCP_LISTEN;
    if let Verdict::Refused = verdict {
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
    if is_connection && !matches!(verdict, Verdict::Packet) {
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
fn judge(context: &SkBuffContext, tag: &mut Socket, packet: &Packet, is_local: bool) -> Verdict {
    let (id, role, to) = (tag.creator.session, tag.creator.role, &packet.destination);
    if packet.opens_connection() {
        tag.flags |= Socket::OUTBOUND;
    }
    let accepted = is_accepted(tag, packet);
    let exempt = tag.flags & Socket::EXEMPT != 0 && tag.wanted.port == to.port && same_address(tag, packet);
    if exempt
        || route(id, role, to) == via::DIRECT
        || accepted && route(id, role::LISTENER, &packet.source) != 0
    {
        return Verdict::Connection;
    }
    if !is_local || packet.protocol == 0 || packet.protocol != TCP && is_group(&to.address) {
        return Verdict::Refused;
    }
    match peer(context.as_ptr(), id, packet.protocol, &packet.source, to) {
        Peer::Relay => {
            if packet.protocol == TCP && !packet.opens_connection() {
                return Verdict::Connection;
            }
            let caller = Caller { source: packet.source, protocol: packet.protocol };
            CALLERS.insert(caller, *tag, 0).map_or(Verdict::Refused, |()| Verdict::Packet)
        }
        // Until the handshake is over, someone else could take the port.
        Peer::Tool { listening: true } if role == role::TOOL => Verdict::Packet,
        Peer::Tool { .. } if role == role::TOOL => Verdict::Connection,
        Peer::Agent if role == role::AGENT || accepted => Verdict::Packet,
        // The kernel answers that nothing listens there.
        Peer::Nobody => Verdict::Packet,
        // A dropped handshake would leave the outsider waiting. This way it gets a reset.
        _ if accepted && !packet.has_payload => Verdict::Packet,
        _ => Verdict::Refused,
    }
}

#[inline(always)]
fn same_address(tag: &Socket, packet: &Packet) -> bool {
    let (wanted, actual) = (&tag.wanted.address, &packet.destination.address);
    (wanted[0] ^ actual[0]) | (wanted[1] ^ actual[1]) | (wanted[2] ^ actual[2]) | (wanted[3] ^ actual[3]) == 0
}
