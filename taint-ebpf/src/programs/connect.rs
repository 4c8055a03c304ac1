//! Tags new sockets, refuses a connect at once, and redirects to the daemon's relay.
//!
//! These give clear errors. What makes the promise hold is [`crate::egress`], which sees every packet.

use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::bindings::{bpf_sock, bpf_sock_addr};
use aya_ebpf::macros::{cgroup_sock, cgroup_sock_addr};
use aya_ebpf::programs::{SockAddrContext, SockContext};
use bytemuck::Zeroable;
use taint_ebpf::event::kind;
use taint_ebpf::table::{Endpoint, Session, Socket, role, via};

use crate::address::{LOOPBACK, as_loopback, from_ipv4, is_ipv4};
use crate::maps::{self, TRIPPED};
use crate::network::{DNS_PORT, Peer, TCP, UDP, peer, report, route};

const REFUSE: i32 = 0;
const ALLOW: i32 = 1;

/// Tags a socket that has no tag yet. MPTCP's subflows first show up at bind or connect.
#[inline(always)]
fn claim<'a>(socket: *mut bpf_sock) -> Option<&'a mut Socket> {
    let tag = maps::tag_or_blank(socket)?;
    if tag.creator.session == 0 {
        tag.creator = maps::current_actor();
    }
    Some(tag)
}

macro_rules! claiming_programs {
    ($($hook:ident)*) => {$(
        #[cgroup_sock($hook)]
        fn $hook(context: SockContext) -> i32 {
            claim(context.sock).map_or(REFUSE, |_| ALLOW)
        }
    )*};
}

claiming_programs!(sock_create post_bind4 post_bind6);

/// The address argument of a call. The verifier lets each program touch only its own family's
/// fields, a word at a time.
#[derive(Clone, Copy)]
struct Call<const V6: bool>(*mut bpf_sock_addr);

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    fn address(self) -> Endpoint {
        // SAFETY: the context is valid while the program runs.
        unsafe {
            let word = |index: usize| read_volatile(&raw const (*self.0).user_ip6[index]);
            let address = match V6 {
                true => [word(0), word(1), word(2), word(3)],
                false => from_ipv4(read_volatile(&raw const (*self.0).user_ip4)),
            };
            let port = u16::from_be(read_volatile(&raw const (*self.0).user_port) as u16);
            Endpoint { address, port: port.into() }
        }
    }

    #[inline(always)]
    fn set_address(self, to: &Endpoint) {
        // SAFETY: as in `address`.
        unsafe {
            if V6 {
                write_volatile(&raw mut (*self.0).user_ip6[0], to.address[0]);
                write_volatile(&raw mut (*self.0).user_ip6[1], to.address[1]);
                write_volatile(&raw mut (*self.0).user_ip6[2], to.address[2]);
                write_volatile(&raw mut (*self.0).user_ip6[3], to.address[3]);
            } else {
                write_volatile(&raw mut (*self.0).user_ip4, to.address[3]);
            }
            write_volatile(&raw mut (*self.0).user_port, (to.port as u16).to_be().into());
        }
    }

    #[inline(always)]
    fn socket(self) -> *mut bpf_sock {
        // SAFETY: as in `address`.
        unsafe { (*self.0).__bindgen_anon_1.sk }
    }

    #[inline(always)]
    fn protocol(self) -> u32 {
        // SAFETY: as in `address`.
        unsafe { read_volatile(&raw const (*self.0).protocol) }
    }

    #[inline(always)]
    fn redirect(self, tag: &mut Socket, wanted: &Endpoint, port: u16) {
        tag.wanted = *wanted;
        self.set_address(&Endpoint { address: LOOPBACK, port: port.into() });
    }

    #[inline(always)]
    fn send(self) -> i32 {
        let Some(tag) = claim(self.socket()) else { return REFUSE };
        tag.flags |= Socket::OUTBOUND;
        let (id, role) = (tag.creator.session, tag.creator.role);
        let Some(session) = maps::session(id) else { return ALLOW };
        if role == role::SERVER {
            return ALLOW;
        }
        let (mut to, protocol) = (self.address(), self.protocol());
        if !session.has(Session::RESTRICTED) {
            if session.has(Session::TRIPWIRES) && role == role::TOOL && route(id, role::TRIPWIRE, &to) != 0 {
                if TRIPPED.insert(id, 1, 0).is_err() {
                    return REFUSE;
                }
                tag.flags |= Socket::EXEMPT;
                tag.wanted = to;
                report(kind::TRIPPED, &tag.creator, &Endpoint::zeroed(), &to);
            }
            return ALLOW;
        }
        let audit_only = session.has(Session::AUDIT_ONLY);
        let loopback = as_loopback(&to.address);
        let wanted = to;
        to.address = loopback.unwrap_or(to.address);
        let way = route(id, role, &to);
        if way == via::DIRECT {
            return ALLOW;
        }
        if protocol != TCP {
            if protocol == UDP && to.port == DNS_PORT && !audit_only {
                self.redirect(tag, &wanted, session.resolver_port);
            }
            // Connecting sends nothing yet, and a datagram gets its error from the egress program.
            return ALLOW;
        }
        if way == via::GATEWAY && (loopback.is_none() || role == role::AGENT) {
            if !audit_only {
                self.redirect(tag, &to, session.gateway_port);
            }
            return ALLOW;
        }
        let from = Endpoint { address: to.address, port: 0 };
        match peer(self.0.cast(), id, TCP, &from, &to) {
            Peer::Tool { .. } if role == role::TOOL => ALLOW,
            Peer::Agent if role == role::AGENT => ALLOW,
            Peer::Nobody if loopback.is_some() => ALLOW,
            // The egress program reports it.
            _ if audit_only => ALLOW,
            _ => {
                report(kind::REFUSED, &tag.creator, &Endpoint::zeroed(), &to);
                REFUSE
            }
        }
    }

    /// Resolvers ignore an answer that does not come from the server that they asked.
    #[inline(always)]
    fn receive(self) -> i32 {
        if let Some(tag) = maps::tag(self.socket())
            && tag.wanted.port == DNS_PORT
            && let Some(session) = maps::session(tag.creator.session)
            && let from = self.address()
            && from.port == u32::from(session.resolver_port)
            && is_ipv4(&from.address)
            && from.address[3] == LOOPBACK[3]
        {
            self.set_address(&tag.wanted);
        }
        ALLOW
    }
}

macro_rules! address_programs {
    ($($hook:ident: $method:ident, $v6:literal;)*) => {$(
        #[cgroup_sock_addr($hook)]
        fn $hook(context: SockAddrContext) -> i32 {
            Call::<$v6>(context.sock_addr).$method()
        }
    )*};
}

address_programs! {
    connect4: send, false;
    connect6: send, true;
    sendmsg4: send, false;
    sendmsg6: send, true;
    recvmsg4: receive, false;
    recvmsg6: receive, true;
}
