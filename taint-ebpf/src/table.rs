//! Keys and values of the maps.

use bytemuck::{Pod, Zeroable};
use taint_rules::State;
use taint_rules::address::Endpoint;

/// `SESSIONS`: what the labels mean for one session. An entry is written before any process joins.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Session {
    pub flags: u32,
    /// Changes with every update and is never 0, which voids the verdicts cached on sockets.
    pub generation: u32,
    /// The daemon's process id. It is away unless `PROCESSES` has it as an enforcer.
    pub daemon: u32,
    pub resolver_port: u16,
    pub gateway_port: u16,
}

impl Session {
    pub const GUARDED: u32 = 1;
    pub const RESTRICTED: u32 = 1 << 1;
    pub const AUDIT_ONLY: u32 = 1 << 2;
    /// `ROUTES` holds credential services, and `TRIPPED` says whether using one has restricted the session.
    pub const TRIPWIRES: u32 = 1 << 3;
    /// Some of its sockets may hold refused bytes, which a later `clear` must not release.
    pub const ONCE_RESTRICTED: u32 = 1 << 4;

    /// `ROUTES` holds credential services, and using one is refused.
    pub const SERVICES_REFUSED: u32 = 1 << 5;
    pub const REPORTS_FETCHES: u32 = 1 << 6;
    /// Never stored. A program that can return a count of bytes sets it on its own copy.
    pub const TAKES_COUNTS: u32 = 1 << 7;

    #[inline(always)]
    pub const fn state(&self) -> State {
        match (self.has(Self::RESTRICTED), self.has(Self::GUARDED)) {
            (true, _) => State::Restricted,
            (false, true) => State::Guarded,
            (false, false) => State::Clean,
        }
    }

    #[inline(always)]
    pub const fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// The values of a `role` field.
pub mod role {
    use taint_rules::Role;

    pub const TOOL: u16 = Role::Tool as u16;
    pub const AGENT: u16 = Role::Agent as u16;
    pub const SERVER: u16 = Role::Server as u16;
    /// A child of the agent that has not called exec yet. It has a tool's rights, but no tool may enter it.
    pub const FORKED: u16 = 3;
    /// The same after its first exec, until the daemon finds it a server or a tool. A hook stays so.
    pub const LAUNCHED: u16 = 4;
    /// A socket of the daemon's resolver or gateway.
    pub const RELAY: u16 = 5;

    /// A program that starts agents, or what it has started. It has a tool's rights, but no tool may enter it.
    pub const WRAPPER: u16 = 6;

    /// The daemon, its keeper or a `run`, none of which a session may signal.
    pub const ENFORCER: u16 = 8;
}

/// `PROCESSES`, by process id. A session's process without an entry is a tool.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Process {
    pub session: u64,
    /// When it started, in clock ticks. An entry can outlive its process, and must not pass to a later one with
    /// the same id. 0 fits any.
    pub started: u32,
    pub role: u16,
    /// For a `WRAPPER`, the number of execs under a label that have led to it.
    pub late_execs: u16,
}

impl Process {
    #[inline(always)]
    pub fn is_of(&self, started: impl FnOnce() -> u32) -> bool {
        self.started == 0 || self.started == started()
    }
}

/// Who did something.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Actor {
    pub session: u64,
    pub pid: u32,
    pub role: u16,
    pub padding: u16,
    pub program: [u8; 16],
}

/// `SOCKETS`: stored on each socket, and copied to those that a listener accepts. Packets leave
/// long after the process that wrote them has moved on, so every verdict rests on this.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Socket {
    pub creator: Actor,
    /// Where it meant to go before it was redirected to the relay.
    pub wanted: Endpoint,
    /// The session generation in which its connection was last found to be allowed.
    pub cleared: u32,
    pub flags: u32,
    pub padding: u32,
}

impl Socket {
    /// It called connect, as opposed to having been accepted.
    pub const OUTBOUND: u32 = 1;
    /// TCP holds refused bytes for it, so it never sends again.
    pub const CONDEMNED: u32 = 1 << 1;
    /// It restricted the session by using a credential service, and is the one connection that is let through.
    pub const EXEMPT: u32 = 1 << 2;
}

/// `ROUTES`: a longest-prefix trie, in which everything before the address always matches whole.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RouteKey {
    /// In halves, because the trie wants no padding after its 32-bit prefix length.
    pub session: [u32; 2],
    /// A [`taint_rules::routes::List`], by its number.
    pub list: u16,
    pub port: u16,
    pub address: [u32; 4],
}

impl RouteKey {
    pub const BITS_BEFORE_ADDRESS: u32 = 96;

    pub const fn new(session: u64, list: u16, port: u16, address: [u32; 4]) -> Self {
        let session = [session as u32, (session >> 32) as u32];
        Self { session, list, port, address }
    }
}

/// `CALLERS` key: the source of a packet that reaches the relay. The value is the sending
/// [`Socket`], from which the relay learns who is calling.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Caller {
    pub source: Endpoint,
    pub protocol: u32,
}
