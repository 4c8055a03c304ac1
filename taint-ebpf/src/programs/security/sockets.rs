//! The sockets that the cgroup programs do not see: Unix sockets, other families, and IP sockets
//! that were made outside the session.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use taint_ebpf::door::{Answer, Subject, class};
use taint_ebpf::event::{action, kind};
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::{Session, role};

use super::inode::Inode;
use super::path::Entry;
use super::{Inmate, Verdict, ask, programs};
use crate::kernel::Object;
use crate::maps::{self, ANSWERS};

const UNIX: u16 = 1;
const INET: u16 = 2;
const INET6: u16 = 10;
const NETLINK: u16 = 16;
const ALGORITHM: u16 = 38;
const DATAGRAM: u16 = 2;
/// The one netlink protocol in which ordinary processes can write to each other.
const NETLINK_USERSOCK: u16 = 2;
const LONGEST_UNIX_NAME: u32 = 108;

/// A `struct sock`.
#[derive(Clone, Copy)]
struct Socket(Object);

impl Socket {
    #[inline(always)]
    fn inode(self) -> Inode {
        Inode(self.0.follow(Field::SocketOwner).member(Field::SocketInode))
    }

    #[inline(always)]
    fn address(self) -> Object {
        self.0.follow(Field::UnixAddress)
    }

    /// This socket, as connected to the name that `peer` has.
    #[inline(always)]
    fn connection(self, session: u64, peer: Self) -> Subject {
        Subject { stamp: peer.address().0, ..self.inode().subject(session, kind::SOCKET) }
    }
}

#[inline(always)]
fn is_filtered(family: u16, protocol: u16) -> bool {
    matches!(family, UNIX | INET | INET6 | ALGORITHM) || family == NETLINK && protocol != NETLINK_USERSOCK
}

impl Inmate {
    #[inline(always)]
    fn made(&self, socket: Socket) -> bool {
        self.owns_cgroup(socket.0.follow(Field::SocketCgroup))
    }

    /// `peer` is outside the session, or belongs to another role.
    #[inline(always)]
    fn judge_peer(&self, socket: Socket, peer: Socket) -> Option<Verdict> {
        let entry = peer.0.follow(Field::UnixEntry);
        let is_free = !self.session.has(Session::GUARDED)
            || self.role() == role::SERVER
            || Inode(entry.follow(Field::EntryInode)).is(self.id, class::STAYS_OPEN);
        (!is_free).then(|| {
            self.ask(&socket.connection(self.id, peer), |text| {
                if !entry.is_null() {
                    text.device = Entry(entry).device();
                    return Entry(entry).write_to(text);
                }
                // An abstract name, after the two bytes of its family.
                let length = peer
                    .address()
                    .read::<u32>(Field::UnixAddressLength)
                    .wrapping_sub(2)
                    .min(LONGEST_UNIX_NAME);
                (text.device, text.length) = (0, length.into());
                // SAFETY: the copy is bounded well within the buffer.
                unsafe {
                    bpf_probe_read_kernel(
                        text.bytes.as_mut_ptr().cast(),
                        length,
                        (peer.address().member(Field::UnixAddressName).0 + 2) as *const _,
                    )
                };
            })
        })
    }

    #[inline(always)]
    fn judge_stream(&self, socket: Socket) -> Option<Verdict> {
        let peer = Socket(socket.0.follow(Field::UnixPeer));
        // An accepted socket is in the cgroup of whoever connected, and has the listener's name.
        if !self.made(socket) && (self.is_restricted() || self.role() != role::TOOL) {
            return (self.role() == role::TOOL).then(|| self.refuse(action::OUTSIDE_DESCRIPTOR));
        }
        let is_accepted = || {
            ask::answer(&peer.connection(self.id, socket)).is_some_and(|answer| answer.verdict == Answer::OWN)
        };
        (!peer.address().is_null() && !is_accepted()).then(|| self.judge_peer(socket, peer))?
    }

    /// None for a Unix socket, whose peer decides.
    #[inline(always)]
    fn judge_family(&self, socket: Socket, family: u16) -> Option<Verdict> {
        let role = self.role();
        if !is_filtered(family, socket.0.read(Field::SocketProtocol)) {
            return (role != role::SERVER).then(|| self.refuse(action::UNFILTERED_SOCKET));
        }
        // What the agent had open before it was enrolled is cut, unless it may stay.
        (matches!(family, INET | INET6) && !self.made(socket) && role == role::TOOL)
            .then(|| self.refuse(action::OUTSIDE_DESCRIPTOR))
    }
}

programs! {
    fn socket_create(family: u32, _: u32, protocol: u32, for_kernel: u32) {
        let inmate = (for_kernel == 0 && !is_filtered(family as u16, protocol as u16)).then(Inmate::restricted)??;
        (inmate.role() != role::SERVER).then(|| inmate.refuse(action::UNFILTERED_SOCKET))
    }

    fn socket_connect(owner: Object) {
        let (inmate, socket) = (Inmate::restricted()?, Socket(owner.follow(Field::SocketState)));
        inmate.judge_family(socket, socket.0.read(Field::SocketFamily))
    }

    fn socket_sendmsg(owner: Object) {
        let (inmate, socket) = (Inmate::guarded()?, Socket(owner.follow(Field::SocketState)));
        match socket.0.read(Field::SocketFamily) {
            UNIX if socket.0.read::<u16>(Field::SocketType) == DATAGRAM || socket.inode().is(inmate.id, class::STAYS_OPEN) => None,
            UNIX => inmate.judge_stream(socket),
            family => inmate.is_restricted().then(|| inmate.judge_family(socket, family))?,
        }
    }

    fn unix_stream_connect(socket: Object, listener: Object) {
        let (inmate, socket, listener) = (Inmate::any()?, Socket(socket), Socket(listener));
        let listening_process = listener.0.follow(Field::SocketPeerPid).read(Field::PidNumber);
        let is_own = inmate.made(listener) && matches!((inmate.role(), maps::role_of(listening_process, inmate.id)), (role::AGENT, _) | (_, role::TOOL));
        if !is_own {
            return inmate.judge_peer(socket, listener);
        }
        let _ = ANSWERS.insert(socket.connection(inmate.id, listener), Answer { asked_at: 0, generation: Answer::LASTING, verdict: Answer::OWN }, 0);
        None
    }

    fn unix_may_send(sender: Object, receiver: Object) {
        let (inmate, socket, peer) = (Inmate::guarded()?, Socket(sender.follow(Field::SocketState)), Socket(receiver.follow(Field::SocketState)));
        if inmate.made(peer) || socket.inode().is(inmate.id, class::STAYS_OPEN) {
            return None;
        }
        inmate.judge_peer(socket, peer)
    }
}
