//! What the programs put in the `EVENTS` ring. Each record starts with a [`Header`].

use bytemuck::{Pod, Zeroable};
use taint_rules::address::Endpoint;

use crate::door::Subject;
use crate::table::Actor;

pub mod kind {
    /// [`super::Flow`]: a connect or a datagram was refused.
    pub const REFUSED: u32 = 1;
    /// [`super::Flow`]: a TCP segment was dropped, so the connection must be destroyed.
    pub const DROPPED: u32 = 2;
    /// [`super::Flow`]: the same for a connection that an outsider made to the session.
    pub const UNANSWERED: u32 = 3;
    /// [`super::Flow`]: using a credential service restricted the session.
    pub const TRIPPED: u32 = 4;
    /// [`super::Text`]: the first exec of a child of the agent, with its arguments.
    pub const LAUNCHED: u32 = 5;
    /// [`super::Text`]: a change to this path was refused.
    pub const WRITE: u32 = 6;
    /// [`super::Header`] alone: the [`super::action`] in `detail` was refused.
    pub const ACTION: u32 = 7;
    /// [`super::Text`], and a question: may it use the outside socket with this name?
    pub const SOCKET: u32 = 8;
    /// The same: may it open this path, whose name a credential could have?
    pub const NAME: u32 = 9;
    /// The same: may this file become a repository's settings?
    pub const SETTINGS: u32 = 10;
    /// [`super::Text`]: a tool is reaching the outside, and has these arguments.
    pub const FETCHING: u32 = 11;
    /// [`super::Text`]: a process anywhere on the machine, with these arguments, may be an agent.
    pub const AGENT_STARTS: u32 = 12;
    /// [`super::Text`], and a question: may git create this lock on an index?
    pub const LOCK: u32 = 16;
    /// The same, one for each step by which a program replaces a protected file: may it, at this closed path?
    pub const REMOVE: u32 = 17;
    pub const REMOVE_FOLDER: u32 = 18;
    pub const MAKE_FOLDER: u32 = 19;
    pub const CREATE: u32 = 20;
    pub const OPEN: u32 = 21;
    pub const EMPTY: u32 = 22;
    pub const SET_MODE: u32 = 23;
    /// The daemon makes this write itself. See [`super::REGISTERS_AT`].
    pub const CONTENT: u32 = 24;
}

pub mod action {
    pub const LEAVE_CGROUP: u32 = 1;
    pub const TRACE: u32 = 2;
    pub const SIGNAL: u32 = 3;
    pub const PRIVILEGE: u32 = 4;
    pub const TYPE_INTO_TERMINAL: u32 = 5;
    pub const USE_BPF: u32 = 6;
    pub const OPEN_DISK: u32 = 7;
    pub const UNFILTERED_SOCKET: u32 = 8;
    pub const OUTSIDE_DESCRIPTOR: u32 = 9;
    pub const NESTED_OVERLAY: u32 = 10;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub actor: Actor,
    pub kind: u32,
    /// For `LAUNCHED`, when the process started. For `CONTENT`, the system call's number.
    pub detail: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Flow {
    pub header: Header,
    pub source: Endpoint,
    pub destination: Endpoint,
}

pub const TEXT_BYTES: usize = 4096;
/// With `CONTENT`, the text ends with the start of the caller's `pt_regs`.
pub const REGISTERS_AT: usize = TEXT_BYTES - 128;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Text {
    pub header: Header,
    /// The key under which a question's answer is awaited.
    pub about: Subject,
    /// The session's generation.
    pub generation: u32,
    /// A path's filesystem. 0 for the name of an abstract socket.
    pub device: u32,
    /// The whole length, which may be more than `bytes` holds.
    pub length: u64,
    /// A path is given from its last name up to its filesystem's root, each name ending in NUL.
    pub bytes: [u8; TEXT_BYTES],
}
