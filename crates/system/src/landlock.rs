//! Keeps a tool out of other processes where no trap would see it: procfs takes no fanotify marks.
//!
//! A process in a Landlock domain can trace, and read the memory, environment and descriptors of,
//! only processes in that domain. That holds for any domain, so this one restricts as little else as it can.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

use crate::syscall::check;

const ASK_VERSION: usize = 1;
const READ_FILE: u64 = 1 << 2;
const MAKE_BLOCK_DEVICE: u64 = 1 << 11;
const MOVE_BETWEEN_FOLDERS: u64 = 1 << 13;
const ABSTRACT_SOCKETS: u64 = 1;
const PATH_BENEATH: usize = 1;

#[repr(C, packed)]
struct PathRule {
    allowed: u64,
    folder: i32,
}

/// A ruleset's file rights, network rights and scopes. Any rule about files would forbid mounts as well,
/// which sandboxes inside the session need. Abstract sockets cost nothing: the supervisor connects for the process.
pub const SCOPE_ONLY: [u64; 3] = [0, 0, ABSTRACT_SOCKETS];

/// Since Linux 6.12.
pub fn has_scopes() -> bool {
    version() >= 6
}

/// 0 where the kernel has no Landlock, or a container hides it.
fn version() -> i64 {
    // SAFETY: this form takes no pointer.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) }.max(0)
}

/// Puts the calling thread, and all that it starts, in a domain of their own.
pub fn enter() -> Result<()> {
    // With the first version, no domain lets a file move to another folder.
    ensure!(version() >= 2, "this needs Landlock from Linux 5.19 or later, named in the kernel's lsm= list");
    let (by_scope, files) = (has_scopes(), MAKE_BLOCK_DEVICE | MOVE_BETWEEN_FOLDERS);
    let attributes = if by_scope { SCOPE_ONLY } else { [files, 0, 0] };
    let ruleset =
        create(&attributes.map(u64::to_ne_bytes).concat()).context("cannot create a Landlock ruleset")?;
    if !by_scope {
        let root = File::open("/")?;
        let rule = PathRule { allowed: files, folder: root.as_raw_fd() };
        // SAFETY: `rule` is the structure that this kind of rule takes.
        let added = unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                ruleset.as_raw_fd(),
                PATH_BENEATH,
                &raw const rule,
                0usize,
            )
        };
        check(added).context("cannot add a Landlock rule")?;
    }
    restrict(ruleset.as_fd()).context("cannot enter a Landlock domain")
}

/// Keeps the calling thread from opening any file to read it.
pub fn forbid_reading() -> Result<(), Errno> {
    restrict(create(&READ_FILE.to_ne_bytes())?.as_fd())
}

pub fn create(attributes: &[u8]) -> Result<OwnedFd, Errno> {
    // SAFETY: the kernel reads no more than the slice's length, and returns a new descriptor.
    unsafe {
        let made =
            libc::syscall(libc::SYS_landlock_create_ruleset, attributes.as_ptr(), attributes.len(), 0usize);
        Ok(OwnedFd::from_raw_fd(check(made)? as i32))
    }
}

/// Affects the calling thread, and what it starts.
pub fn restrict(ruleset: BorrowedFd) -> Result<(), Errno> {
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0usize) }).map(drop)
}
