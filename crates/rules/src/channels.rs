//! Which kinds of socket a session may have, and which Unix sockets and FIFOs it may write to.

use crate::{Access, Role, State};

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
const AF_NETLINK: u16 = 16;
const AF_ALG: u16 = 38;
pub const SOCK_STREAM: u16 = 1;
pub const SOCK_DGRAM: u16 = 2;

/// The arguments of socket(2), with no flags in `kind`.
#[derive(Clone, Copy, Debug)]
pub struct SocketKind {
    pub family: u16,
    pub kind: u16,
    pub protocol: u16,
}

impl SocketKind {
    /// Whether all that it sends goes to the kernel, or to an address that the other rules can judge.
    #[inline(always)]
    pub const fn can_be_judged(self) -> bool {
        match (self.family, self.kind) {
            (AF_UNIX | AF_ALG, _) => true,
            // Routing, socket diagnostics, audit, device events and generic netlink.
            (AF_NETLINK, _) => matches!(self.protocol, 0 | 4 | 9 | 15 | 16),
            // TCP and MPTCP.
            (AF_INET | AF_INET6, SOCK_STREAM) => matches!(self.protocol, 0 | 6 | 262),
            // UDP, ICMP and ICMPv6.
            (AF_INET | AF_INET6, SOCK_DGRAM) => matches!(self.protocol, 0 | 17 | 1 | 58),
            _ => false,
        }
    }
}

/// For creating a socket, and for keeping or using one.
#[inline(always)]
pub fn judge_socket_kind(state: State, role: Role, socket: SocketKind) -> Access {
    Access::allow_if(state != State::Restricted || role.keeps_sockets() || socket.can_be_judged())
}

/// Whether a Unix listener of the session's, which belongs to `owner`, is open to `role`. Any other
/// is judged as an outside one.
#[inline(always)]
pub fn is_open_within(role: Role, owner: Role) -> bool {
    owner == Role::Tool || role != Role::Tool
}

/// What a Unix socket or FIFO leads to, when its other end is outside the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// The daemon's socket, a grant, or one of the session's standard streams.
    Permitted,
    /// ssh-agent, which signs with the user's keys.
    KeyAgent,
    /// A service that starts work outside the session, such as Docker or tmux.
    Launcher,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum ChannelVerdict {
    Allow,
    /// It uses a credential, so the policy decides and may add a label.
    UsesCredential,
    Refuse,
}

#[inline(always)]
pub fn judge_outside_channel(state: State, role: Role, channel: Channel) -> ChannelVerdict {
    match channel {
        _ if state == State::Clean || role.keeps_sockets() => ChannelVerdict::Allow,
        Channel::Permitted => ChannelVerdict::Allow,
        _ if state == State::Restricted => ChannelVerdict::Refuse,
        Channel::KeyAgent => ChannelVerdict::UsesCredential,
        Channel::Launcher => ChannelVerdict::Refuse,
        Channel::Other => ChannelVerdict::Allow,
    }
}

/// Whether some outside channel is closed, so that it is worth finding out what this one is.
#[inline(always)]
pub fn closes_any_channel(state: State, role: Role) -> bool {
    judge_outside_channel(state, role, Channel::Launcher) != ChannelVerdict::Allow
}

/// For a socket that was made before its holder joined the session, and whose other end is unknown.
/// An agent that its hook enrolled talks to its own children over such sockets.
#[inline(always)]
pub fn judge_foreign_socket(state: State, role: Role) -> Access {
    Access::allow_if(state != State::Restricted || role != Role::Tool)
}
