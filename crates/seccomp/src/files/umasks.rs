//! Remembers each thread's umask. Reading it from `/proc` takes longer than creating the file that it is for.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags};
use rustix::io::Result;
use taint_system::process::Process;

use crate::call::{Call, Outcome, Reply};

const MOST_THREADS: usize = 64;

#[derive(Default)]
pub struct Umasks {
    /// With the thread's folder in `/proc`, which is empty once the id may be another thread's.
    known: HashMap<Process, (OwnedFd, u64)>,
    /// Threads whose call of umask(2) has been let go, and may not have taken effect yet.
    changing: HashSet<Process>,
}

impl Umasks {
    /// `caller` must be waiting in a trapped call.
    pub fn of(&mut self, caller: Process) -> Result<u64> {
        if let Some((folder, umask)) = self.known.get(&caller)
            && rustix::fs::accessat(folder, c"status", Access::EXISTS, AtFlags::EACCESS).is_ok()
        {
            return Ok(*umask);
        }
        self.changing.remove(&caller);
        self.forget_finished_changes();
        let (folder, umask) = (caller.follow(".")?, caller.status()?.number("Umask", 8)?);
        if self.known.len() >= MOST_THREADS {
            self.known.clear();
        }
        // Threads, and even processes, can share a umask.
        if self.changing.is_empty() {
            self.known.insert(caller, (folder, umask));
        }
        Ok(umask)
    }

    /// A thread that has been let go does not sleep or end before its call is over.
    fn forget_finished_changes(&mut self) {
        self.changing.retain(|thread| thread.stat().is_ok_and(|stat| !matches!(stat.state, 'S' | 'Z')));
    }
}

pub fn umask(call: &Call) -> Outcome {
    let mut umasks = call.supervisor.files.umasks.lock();
    if umasks.changing.len() >= MOST_THREADS {
        umasks.forget_finished_changes();
    }
    umasks.known.clear();
    umasks.changing.insert(call.task);
    // Under the lock, since until now the caller has been asleep too.
    call.supervisor.listener.resume(call.id);
    Ok(Reply::Sent)
}
