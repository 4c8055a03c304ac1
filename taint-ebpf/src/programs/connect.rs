//! Tags new sockets, refuses a connect at once, and redirects to the daemon's relay.
//!
//! These give clear errors. What makes the promise hold is [`crate::egress`], which sees every packet.

use core::ptr::{read_volatile, write_volatile};
use taint_ebpf::kernel_field::Field;

use aya_ebpf::bindings::{bpf_sock, bpf_sock_addr};
use aya_ebpf::macros::{cgroup_sock, cgroup_sock_addr};
use aya_ebpf::programs::{SockAddrContext, SockContext};
use bytemuck::Zeroable;
use taint_ebpf::event::kind;
use taint_ebpf::table::{Session, Socket};
use taint_rules::Role;
use taint_rules::address::{Endpoint, LOOPBACK, as_loopback, from_ipv4, is_ipv4};
use taint_rules::network::{
    Flow, FlowVerdict, Peer, Protocol, Redirect, judge_flow, may_fetch, redirect, uses_credential_service,
};
use taint_rules::routes::DNS_PORT;

use crate::kernel::current_task;
use crate::lineage::report_arguments;
use crate::maps::{self, FETCHERS, TRIPPED};
use crate::network::{Routes, TCP, peer, protocol_of, report};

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
        let (id, role) = (tag.creator.session, Role::from_number(tag.creator.role));
        let Some(session) = maps::session(id) else { return ALLOW };
        let wanted = self.address();
        let loopback = as_loopback(&wanted.address);
        let remote = Endpoint { address: loopback.unwrap_or(wanted.address), ..wanted };
        let flow = Flow { role, protocol: protocol_of(self.protocol()), remote, accepted_on: 0 };
        if session.has(Session::REPORTS_FETCHES)
            && may_fetch(&Routes(id), &flow)
            && !report_fetch(session.generation)
            && !session.has(Session::AUDIT_ONLY)
        {
            return REFUSE;
        }
        if !session.has(Session::RESTRICTED) {
            return watch_credential_services(&session, tag, &flow);
        }
        match redirect(&Routes(id), &flow) {
            Some(Redirect::Resolver) => self.redirect(tag, &wanted, session.resolver_port),
            // The egress program reports what would have been refused.
            _ if session.has(Session::AUDIT_ONLY) => {}
            Some(Redirect::Gateway) => self.redirect(tag, &remote, session.gateway_port),
            // Connecting sends nothing yet, and a datagram gets its error from the egress program.
            None if flow.protocol != Protocol::Tcp => {}
            None => {
                // Only a packet shows whether another address is this machine's.
                let listener =
                    || match peer(self.0.cast(), id, TCP, &Endpoint { port: 0, ..remote }, &remote).0 {
                        Peer::Nobody if loopback.is_none() => Peer::Outsider,
                        peer => peer,
                    };
                if let FlowVerdict::Refuse | FlowVerdict::ToRelay =
                    judge_flow(&Routes(id), &flow, || true, listener)
                {
                    report(kind::REFUSED, &tag.creator, &Endpoint::zeroed(), &remote);
                    return REFUSE;
                }
            }
        }
        ALLOW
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

/// Once for each program. Returns whether the daemon will hear of it.
#[inline(never)]
fn report_fetch(generation: u32) -> bool {
    let memory = current_task().follow(Field::TaskMemory);
    let key = [
        u64::from(generation) << 32 | u64::from(maps::current_pid()),
        memory.0,
        memory.read(Field::ArgumentsStart),
    ];
    FETCHERS.get_ptr(key).is_some()
        || report_arguments(memory, kind::FETCHING, 0) && {
            let _ = FETCHERS.insert(key, 1, 0);
            true
        }
}

/// Using one is refused, or restricts the session here and now. The daemon adds the label afterwards.
#[inline(always)]
fn watch_credential_services(session: &Session, tag: &mut Socket, flow: &Flow) -> i32 {
    let id = tag.creator.session;
    if !session.has(Session::TRIPWIRES | Session::SERVICES_REFUSED)
        || !uses_credential_service(&Routes(id), flow)
    {
        return ALLOW;
    }
    if session.has(Session::SERVICES_REFUSED) {
        report(kind::REFUSED, &tag.creator, &Endpoint::zeroed(), &flow.remote);
        return if session.has(Session::AUDIT_ONLY) { ALLOW } else { REFUSE };
    }
    if TRIPPED.insert(id, 1, 0).is_err() {
        return REFUSE;
    }
    tag.flags |= Socket::EXEMPT;
    tag.wanted = flow.remote;
    report(kind::TRIPPED, &tag.creator, &Endpoint::zeroed(), &flow.remote);
    ALLOW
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
