//! Keys and values of the maps that the security programs use.

use bytemuck::{Pod, Zeroable};
use taint_rules::Role;

/// Longer names are cut, so they match by their start.
pub const NAME_BYTES: usize = 64;

/// `DOORS` key. The doors are a tree that is walked one name at a time, from a filesystem's root.
/// Names there are the same through every mount and in every namespace.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Step {
    pub session: u64,
    /// The [`Door::node`] so far. A filesystem's device number comes before its root, `/`.
    pub from: u64,
    pub name: [u8; NAME_BYTES],
}

impl Step {
    /// `from` for the `.git` of any repository, wherever it is.
    pub const ANYWHERE: u64 = u64::MAX;
    /// The name of a step for any name that has no step of its own. No file can be called this.
    pub const ANY_NAME: &[u8] = b"/*";
    /// The same, for names that end in `.sample`.
    pub const ANY_SAMPLE: &[u8] = b"/.sample";

    pub const fn new(session: u64, from: u64, name: &[u8]) -> Self {
        let mut step = Self { session, from, name: [0; NAME_BYTES] };
        let mut index = 0;
        while index < name.len() && index < NAME_BYTES - 1 {
            step.name[index] = name[index];
            index += 1;
        }
        step
    }
}

/// `DOORS` value. The masks have one [`Door::bit`] for each change that is closed.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Door {
    pub node: u64,
    pub here: u64,
    /// For what is below it and has no step of its own.
    pub below: u64,
    pub flags: u64,
}

impl Door {
    /// It was reached through [`Step::ANYWHERE`], so it adds to what closes its surroundings.
    pub const ADDS: u64 = 1;
    pub const HAS_ANY_NAME: u64 = 1 << 1;

    pub const fn bit(change: u32, role: Role, is_restricted: bool) -> u64 {
        1 << ((change + 8 * is_restricted as u32 + 16 * role as u32) & 63)
    }
}

pub mod change {
    pub const WRITE: u32 = 0;
    pub const SET_MODE: u32 = 1;
    pub const MAKE_FOLDER: u32 = 2;
    pub const REMOVE: u32 = 3;
    pub const MOVE: u32 = 4;
    pub const REPLACE: u32 = 5;
    pub const PLANT: u32 = 6;
    /// `REPLACE` is open only if the daemon approves of the new content.
    pub const REPLACE_UNSEEN: u32 = 7;
}

/// An inode, as the key of `INODES` and `ANSWERS`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Subject {
    pub session: u64,
    pub inode: u64,
    /// Tells it from an earlier inode with the same number, where that matters.
    pub stamp: u64,
    pub device: u32,
    /// In `INODES` a [`class`], and in `ANSWERS` the event kind of the question.
    pub kind: u32,
}

/// What `INODES` can say of an inode.
pub mod class {
    /// A standard stream that the session started with, or the daemon's socket.
    pub const STAYS_OPEN: u32 = 1;
    /// Any other pipe that it started with.
    pub const INHERITED_PIPE: u32 = 2;
    /// It has a protected name, and others.
    pub const HARD_LINK: u32 = 3;
    /// Under session 0. The value is the one session that has this FIFO open.
    pub const FIFO: u32 = 4;
}

/// `ANSWERS` value.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Answer {
    /// Nanoseconds since boot. With [`Answer::RESULT`], the result.
    pub asked_at: u64,
    /// The session generation for which it holds, or [`Answer::LASTING`].
    pub generation: u32,
    pub verdict: u32,
}

impl Answer {
    pub const LASTING: u32 = 0;
    pub const PENDING: u32 = 0;
    pub const YES: u32 = 1;
    pub const NO: u32 = 2;
    /// Never asked: the socket is connected to the session's own listener.
    pub const OWN: u32 = 3;
    /// What the hook returns, once.
    pub const RESULT: u32 = 4;
}
