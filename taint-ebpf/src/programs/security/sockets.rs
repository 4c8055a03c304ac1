//! The sockets that the cgroup programs do not see: Unix sockets, other families, and IP sockets
//! that were made outside the session.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use taint_ebpf::door::{Answer, Subject, class};
use taint_ebpf::event::{action, kind};
use taint_ebpf::kernel_field::Field;
use taint_rules::Role;
use taint_rules::channels::{
    AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SocketKind, closes_any_channel, is_open_within,
    judge_foreign_socket, judge_socket_kind,
};

use super::inode::Inode;
use super::path::Entry;
use super::{Member, ReturnCode, ask, programs};
use crate::kernel::Object;
use crate::maps::{self, ANSWERS};

const LONGEST_UNIX_NAME: u32 = 108;

/// A `struct sock`.
#[derive(Clone, Copy)]
struct Socket(Object);

impl Socket {
    #[inline(always)]
    fn inode(self) -> Inode<false> {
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

impl Member {
    #[inline(always)]
    fn made(&self, socket: Socket) -> bool {
        self.owns_cgroup(socket.0.follow(Field::SocketCgroup))
    }

    /// `peer` is outside the session, or belongs to another role.
    #[inline(always)]
    fn judge_peer(&self, socket: Socket, peer: Socket) -> Option<ReturnCode> {
        let entry = peer.0.follow(Field::UnixEntry);
        let is_free = !closes_any_channel(self.state(), self.role())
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
    fn judge_stream(&self, socket: Socket) -> Option<ReturnCode> {
        let peer = Socket(socket.0.follow(Field::UnixPeer));
        // An accepted socket is in the cgroup of whoever connected, and has the listener's name.
        if !self.made(socket) && (self.is_restricted() || self.role() != Role::Tool) {
            return self.judge_foreign();
        }
        let is_accepted = || {
            ask::answer(&peer.connection(self.id, socket)).is_some_and(|answer| answer.verdict == Answer::OWN)
        };
        (!peer.address().is_null() && !is_accepted()).then(|| self.judge_peer(socket, peer))?
    }

    #[inline(always)]
    fn judge_foreign(&self) -> Option<ReturnCode> {
        judge_foreign_socket(self.state(), self.role())
            .is_refused()
            .then(|| self.refuse(action::OUTSIDE_DESCRIPTOR))
    }

    #[inline(always)]
    fn judge_kind(&self, kind: SocketKind) -> Option<ReturnCode> {
        judge_socket_kind(self.state(), self.role(), kind)
            .is_refused()
            .then(|| self.refuse(action::UNFILTERED_SOCKET))
    }

    /// None for a Unix socket, whose peer decides.
    #[inline(always)]
    fn judge_family(&self, socket: Socket, family: u16) -> Option<ReturnCode> {
        let (kind, protocol) = (socket.0.read(Field::SocketType), socket.0.read(Field::SocketProtocol));
        // The cgroup's programs never see an IP socket that was made outside it.
        let is_unseen = || matches!(family, AF_INET | AF_INET6) && !self.made(socket);
        self.judge_kind(SocketKind { family, kind, protocol })
            .or_else(|| is_unseen().then(|| self.judge_foreign())?)
    }
}

programs! {
    fn socket_create(family: u32, kind: u32, protocol: u32, for_kernel: u32) {
        let kind = SocketKind { family: family as u16, kind: kind as u16, protocol: protocol as u16 };
        (for_kernel == 0 && !kind.can_be_judged()).then(Member::any)??.judge_kind(kind)
    }

    fn socket_connect(owner: Object) {
        let (member, socket) = (Member::restricted()?, Socket(owner.follow(Field::SocketState)));
        member.judge_family(socket, socket.0.read(Field::SocketFamily))
    }

    fn socket_sendmsg(owner: Object) {
        let (member, socket) = (Member::guarded()?, Socket(owner.follow(Field::SocketState)));
        match socket.0.read(Field::SocketFamily) {
            AF_UNIX if socket.0.read::<u16>(Field::SocketType) == SOCK_DGRAM || socket.inode().is(member.id, class::STAYS_OPEN) => None,
            AF_UNIX => member.judge_stream(socket),
            family => member.is_restricted().then(|| member.judge_family(socket, family))?,
        }
    }

    fn unix_stream_connect(socket: Object, listener: Object) {
        let (member, socket, listener) = (Member::any()?, Socket(socket), Socket(listener));
        let listening_process = listener.0.follow(Field::SocketPeerPid).read(Field::PidNumber);
        let is_own = member.made(listener) && is_open_within(member.role(), maps::role_in(member.id, maps::process(listening_process)));
        if !is_own {
            return member.judge_peer(socket, listener);
        }
        let _ = ANSWERS.insert(socket.connection(member.id, listener), Answer { asked_at: 0, generation: Answer::LASTING, verdict: Answer::OWN }, 0);
        None
    }

    fn unix_may_send(sender: Object, receiver: Object) {
        let (member, socket, peer) = (Member::guarded()?, Socket(sender.follow(Field::SocketState)), Socket(receiver.follow(Field::SocketState)));
        if member.made(peer) || socket.inode().is(member.id, class::STAYS_OPEN) {
            return None;
        }
        member.judge_peer(socket, peer)
    }
}
