//! The tables and events that the kernel programs and the daemon share.
//!
//! A session is known by the id of its cgroup. The maps outlive the daemon, so that a new one can
//! adopt running sessions: a change to a layout here needs a new [`LAYOUT_VERSION`].
#![no_std]

pub mod door;
pub mod event;
pub mod kernel_field;
pub mod table;

/// Part of every pin's name.
pub const LAYOUT_VERSION: u32 = 1;

/// Sessions are the children of one cgroup directly under the root.
pub const SESSION_CGROUP_LEVEL: i32 = 2;

/// The most sessions that the tables hold, counting those that ended restricted a moment ago.
pub const MAX_SESSIONS: usize = 16_384;
