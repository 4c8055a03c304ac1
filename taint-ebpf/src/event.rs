//! What the programs put in the `EVENTS` ring. Each record starts with a [`Header`].

use bytemuck::{Pod, Zeroable};

use crate::table::{Actor, Endpoint};

pub mod kind {
    /// [`super::Flow`]: a connect or a datagram was refused.
    pub const REFUSED: u32 = 1;
    /// [`super::Flow`]: a TCP segment was dropped, so the connection must be destroyed.
    pub const DROPPED: u32 = 2;
    /// [`super::Flow`]: the same for a connection that an outsider made to the session.
    pub const UNANSWERED: u32 = 3;
    /// [`super::Flow`]: a tripwire restricted the session.
    pub const TRIPPED: u32 = 4;
    /// [`super::Text`]: the first exec of a child of the agent, with its arguments.
    pub const LAUNCHED: u32 = 5;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub actor: Actor,
    pub kind: u32,
    /// For `LAUNCHED`, the process's serial.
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

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Text {
    pub header: Header,
    /// The whole length, which may be more than `bytes` holds.
    pub length: u64,
    pub bytes: [u8; TEXT_BYTES],
}
