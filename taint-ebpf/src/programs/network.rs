//! Gathers the facts that the connect and egress programs both need: routes, and who is at a local address.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_F_CURRENT_NETNS, bpf_sock};
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::helpers::generated::{bpf_sk_lookup_tcp, bpf_sk_lookup_udp, bpf_sk_release};
use taint_ebpf::event::{Flow, Header};
use taint_ebpf::table::{Actor, RouteKey, role};
use taint_rules::Role;
use taint_rules::address::{Address, Endpoint, is_ipv4};
use taint_rules::network::{Peer, Protocol};
use taint_rules::routes::RouteTable;

use crate::maps::{self, EVENTS, ROUTES};

pub const TCP: u32 = 6;
pub const UDP: u32 = 17;

pub const TCP_LISTEN: u32 = 10;

#[inline(always)]
pub fn protocol_of(number: u32) -> Protocol {
    match number {
        TCP => Protocol::Tcp,
        UDP => Protocol::Udp,
        _ => Protocol::Other,
    }
}

/// The routes of the session with this id.
pub struct Routes(pub u64);

impl RouteTable for Routes {
    #[inline(never)]
    fn has_entry(&self, list: u16, port: u16, address: &Address) -> bool {
        let key = RouteKey::new(self.0, list, port, *address);
        ROUTES.get(&Key::new(RouteKey::BITS_BEFORE_ADDRESS + 128, key)).is_some()
    }
}

/// Whose socket a packet would reach on this machine, and whether that is a TCP listener.
#[inline(always)]
pub fn peer(
    context: *mut c_void,
    session: u64,
    protocol: u32,
    from: &Endpoint,
    to: &Endpoint,
) -> (Peer, bool) {
    let ports = u32::from((from.port as u16).to_be()) | u32::from((to.port as u16).to_be()) << 16;
    let (source, destination) = (&from.address, &to.address);
    let found = if is_ipv4(destination) {
        look_up(context, protocol, &mut [source[3], destination[3], ports])
    } else {
        let ([s0, s1, s2, s3], [d0, d1, d2, d3]) = (*source, *destination);
        look_up(context, protocol, &mut [s0, s1, s2, s3, d0, d1, d2, d3, ports])
    };
    if found.is_null() {
        return (Peer::Nobody, false);
    }
    // SAFETY: the look-up gave a counted reference, which is released below.
    let listening = unsafe { (*found).state } == TCP_LISTEN;
    let peer = match maps::tag(found).map(|tag| (tag.creator.role, tag.creator.session == session)) {
        Some((role::RELAY, _)) => Peer::Relay,
        Some((role, true)) => Peer::Member(Role::from_number(role)),
        _ => Peer::Outsider,
    };
    // SAFETY: not used again.
    unsafe { bpf_sk_release(found.cast()) };
    (peer, listening)
}

/// `tuple` is one arm of `bpf_sock_tuple`. Its size tells the kernel which.
#[inline(always)]
fn look_up<const WORDS: usize>(
    context: *mut c_void,
    protocol: u32,
    tuple: &mut [u32; WORDS],
) -> *mut bpf_sock {
    let (size, namespace) = (size_of_val(tuple) as u32, BPF_F_CURRENT_NETNS as u64);
    let tuple = tuple.as_mut_ptr().cast();
    // SAFETY: the tuple is `size` bytes long, and the verifier checks the context.
    unsafe {
        match protocol {
            TCP => bpf_sk_lookup_tcp(context, tuple, size, namespace, 0),
            _ => bpf_sk_lookup_udp(context, tuple, size, namespace, 0),
        }
    }
}

/// A full ring loses the report, never the verdict.
#[inline(always)]
pub fn report(kind: u32, actor: &Actor, source: &Endpoint, destination: &Endpoint) {
    if let Some(mut entry) = EVENTS.reserve_untyped::<Flow>(0) {
        let header = Header { actor: *actor, kind, detail: 0 };
        entry.write(Flow { header, source: *source, destination: *destination });
        entry.submit(0);
    }
}
