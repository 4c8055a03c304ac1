//! Judges mount calls. Sandboxes inside the session need them, and files are judged by where they really are, so
//! most are allowed. A new overlay is not: the kernel would copy files into any folder, unjudged.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use libc::{MS_BIND, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE, MS_UNBINDABLE};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::resolve::Lookup;
use crate::call::{Call, Outcome, Reply};
use crate::sys::process::{NewMount, mount_in_namespace};

const EMPTY_FILESYSTEMS: [&[u8]; 3] = [b"tmpfs", b"ramfs", b"devpts"];
const LONGEST_OPTIONS: usize = 4096;
const CAP_SYS_ADMIN: u64 = 1 << 21;

pub fn remount(call: &Call) -> Outcome {
    call.supervisor.files.remounted.store(true, Ordering::SeqCst);
    Ok(Reply::Continue)
}

/// Callers fall back to [`mount`].
pub fn fsopen(call: &Call) -> Outcome {
    if call.has_enforced_labels() { Err(Errno::NOSYS.into()) } else { Ok(Reply::Continue) }
}

/// `(source, target, type, flags, options)`
pub fn mount(call: &Call) -> Outcome {
    const NO_NEW_FILESYSTEM: u64 =
        MS_BIND | MS_MOVE | MS_REMOUNT | MS_PRIVATE | MS_SHARED | MS_SLAVE | MS_UNBINDABLE;
    let passed = remount(call);
    // Old programs put this in the upper half, where it would pass for flags.
    let has_magic = call.args[3] & libc::MS_MGC_MSK == libc::MS_MGC_VAL;
    let flags = if has_magic { call.args[3] & !libc::MS_MGC_MSK } else { call.args[3] };
    // An overlay needs options.
    if !call.has_enforced_labels() || flags & NO_NEW_FILESYSTEM != 0 || call.args[4] == 0 {
        return passed;
    }
    let text = |index: usize| match call.args[index] {
        0 => Ok(CString::default()),
        at => CString::new(call.task.read_string(at, LONGEST_OPTIONS)?).map_err(|_| Errno::INVAL),
    };
    let new = NewMount { source: text(0)?, kind: text(2)?, flags, options: text(4)? };
    if !EMPTY_FILESYSTEMS.contains(&new.kind.as_bytes()) {
        call.refuse_to(format!("mount a filesystem of type {}", new.kind.to_string_lossy()))?;
    }
    if call.task.shares_namespace("user") || call.task.status()?.number("CapEff", 16)? & CAP_SYS_ADMIN == 0 {
        return Err(Errno::PERM.into());
    }
    let target = Lookup::new(call, libc::AT_FDCWD).existing(&call.path(1)?)?;
    let namespace = |kind| rustix::fs::open(call.task.path(kind), OFlags::CLOEXEC, Mode::empty());
    let (users, mounts) = (namespace("ns/user")?, namespace("ns/mnt")?);
    call.confirm()?;
    call.act(|| mount_in_namespace(users.as_fd(), mounts.as_fd(), target.as_fd(), &new))?;
    Ok(Reply::Value(0))
}
