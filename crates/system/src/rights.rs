//! Lets one thread of a privileged process act with a user's rights for a while.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{Errno, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};

use crate::process::Process;

type Ids = (Uid, Gid, Vec<Gid>);

/// While this lives, the calling thread has other effective ids and fewer capabilities. The real id
/// stays, so the user cannot signal or trace it.
pub struct BorrowedRights {
    own: Ids,
    capabilities: CapabilitySets,
}

pub fn is_privileged() -> bool {
    thread::capabilities(None).is_ok_and(|sets| !sets.permitted.is_empty())
}

impl BorrowedRights {
    /// Of the thread's capabilities, only those in `kept` stay in effect.
    pub fn new(uid: u32, gid: u32, groups: &[u32], kept: CapabilitySet) -> Result<Self> {
        let borrowed = Self { own: current_ids()?, capabilities: thread::capabilities(None)? };
        change_ids(&(
            Uid::from_raw(uid),
            Gid::from_raw(gid),
            groups.iter().copied().map(Gid::from_raw).collect(),
        ))?;
        let effective = borrowed.capabilities.effective & kept;
        thread::set_capabilities(None, CapabilitySets { effective, ..borrowed.capabilities })?;
        Ok(borrowed)
    }

    /// The file rights of `caller`, and the capability to read its memory.
    pub fn of_caller(caller: Process) -> Result<Self> {
        let status = caller.status()?;
        let for_files = |name| status.ids(name).get(3).copied().ok_or(Errno::SRCH);
        Self::new(for_files("Uid")?, for_files("Gid")?, &status.ids("Groups"), CapabilitySet::SYS_PTRACE)
    }
}

impl Drop for BorrowedRights {
    /// A failure leaves the thread with less than it had, which opens nothing.
    fn drop(&mut self) {
        let _ = thread::set_capabilities(None, self.capabilities).and_then(|()| change_ids(&self.own));
    }
}

/// Has a command keep the rights that its starter has borrowed, with no way back.
#[expect(unsafe_code, reason = "runs between fork and exec")]
pub fn pass_on(command: &mut Command) -> &mut Command {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let settle = move || {
        thread::set_thread_res_gid(group, group, group)?;
        Ok(thread::set_thread_res_uid(user, user, user)?)
    };
    // SAFETY: the closure makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(settle) }
}

fn current_ids() -> Result<Ids> {
    Ok((rustix::process::geteuid(), rustix::process::getegid(), rustix::process::getgroups()?))
}

/// libc's calls would change every thread.
fn change_ids((user, group, groups): &Ids) -> Result<()> {
    let now = current_ids()?;
    // Some user namespaces forbid setgroups, even to the same list.
    if *groups != now.2 {
        thread::set_thread_groups(groups)?;
    }
    if (*user, *group) != (now.0, now.1) {
        thread::set_thread_res_gid(None, *group, None)?;
        thread::set_thread_res_uid(None, *user, None)?;
    }
    Ok(())
}
