//! Keeps a supervisor that runs as root from lending its privilege to the calls that it makes.

use rustix::io::{Errno, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};

use super::task::Task;

/// While this lives, the thread has a caller's ids and no capability but that to read the caller.
pub struct Borrowed {
    own: (Uid, Gid, Vec<Gid>),
    capabilities: CapabilitySets,
}

pub fn is_privileged() -> bool {
    thread::capabilities(None).is_ok_and(|sets| !sets.permitted.is_empty())
}

impl Borrowed {
    pub fn from(caller: Task) -> Result<Self> {
        let status = caller.status()?;
        let ids = |name| status.words(name).filter_map(|word| word.parse::<u32>().ok());
        let for_files = |name| ids(name).nth(3).ok_or(Errno::SRCH);
        let groups = ids("Groups").map(Gid::from_raw).collect();
        let wanted = (Uid::from_raw(for_files("Uid")?), Gid::from_raw(for_files("Gid")?), groups);
        let borrowed = Self { own: identity()?, capabilities: thread::capabilities(None)? };
        if wanted != borrowed.own {
            take(&wanted)?;
        }
        let effective = borrowed.capabilities.permitted & CapabilitySet::SYS_PTRACE;
        thread::set_capabilities(None, CapabilitySets { effective, ..borrowed.capabilities })?;
        Ok(borrowed)
    }
}

impl Drop for Borrowed {
    /// A failure leaves the thread with less than it had, which opens nothing.
    fn drop(&mut self) {
        let _ = thread::set_capabilities(None, self.capabilities);
        if identity().is_ok_and(|now| now != self.own) {
            let _ = take(&self.own);
        }
    }
}

fn identity() -> Result<(Uid, Gid, Vec<Gid>)> {
    Ok((rustix::process::geteuid(), rustix::process::getegid(), rustix::process::getgroups()?))
}

fn take((user, group, groups): &(Uid, Gid, Vec<Gid>)) -> Result<()> {
    thread::set_thread_groups(groups)?;
    thread::set_thread_res_gid(None, *group, None)?;
    thread::set_thread_res_uid(None, *user, None)
}
