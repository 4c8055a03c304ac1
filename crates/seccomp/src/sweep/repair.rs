//! Has a thread do what only it can: give up its capabilities, close what it may not keep, and enter
//! a Landlock domain. A process that cannot be made to is killed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::{Errno, Result};
use taint_system::file::Inode;
use taint_system::landlock;
use taint_system::process::{Descriptor, Process};

use crate::process_tree::Member;
use crate::sys::inject::{Seized, Stopped};
use crate::sys::process::signal_process;

const CAPABILITY_VERSION: u32 = 0x2008_0522;
const PAUSE: Duration = Duration::from_micros(200);
const MOST_PAUSES: usize = 100;

#[derive(Clone, Default)]
pub struct Repair {
    pub revoked: HashSet<Inode>,
    pub disarm: bool,
    pub confine: bool,
}

/// What each seized thread has yet to do.
#[derive(Clone, Default)]
pub struct Repairs(Arc<Mutex<HashMap<Process, Vec<Repair>>>>);

impl Repairs {
    /// Returns once no thread of `member` can run before it is repaired. True if one had to be seized.
    ///
    /// It does not wait for the repair itself: the thread may be waiting for the label that asked for it.
    pub fn start(&self, member: &Member, repair: &Repair) -> bool {
        if !repair.disarm && !repair.confine && repair.revoked.is_empty() {
            return false;
        }
        let mut threads = Process(member.pid).threads();
        threads.retain(|&task| {
            let is_needed = repair.confine
                || (repair.disarm && has_capabilities(task))
                || forbidden(task, &repair.revoked).next().is_some();
            is_needed && task.is_alive() && self.assign(member.pid, task, repair.clone())
        });
        // A thread that was in the middle of a fork must have its child by the next round.
        for _ in 0..MOST_PAUSES {
            let is_running = |task: &Process| {
                self.0.lock().contains_key(task) && task.stat().is_ok_and(|it| it.state == 'R')
            };
            if !threads.iter().any(is_running) {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        !threads.is_empty()
    }

    /// False if the thread was seized already.
    fn assign(&self, pid: u32, task: Process, repair: Repair) -> bool {
        let mut all = self.0.lock();
        if let Some(pending) = all.get_mut(&task) {
            pending.push(repair);
            return false;
        }
        all.insert(task, vec![repair]);
        drop(all);
        let (repairs, (seized, wait)) = (self.clone(), std::sync::mpsc::channel::<()>());
        let tracer = std::thread::Builder::new().spawn(move || {
            let thread = seize(task);
            drop(seized);
            if thread.and_then(|thread| repairs.carry_out(task, thread.stop()?)).is_err() {
                repairs.give_up(pid, task);
            }
        });
        let _ = wait.recv();
        tracer.inspect_err(|_| self.give_up(pid, task)).is_ok()
    }

    fn carry_out(&self, task: Process, thread: Stopped) -> Result<()> {
        loop {
            let mut all = self.0.lock();
            let Some(repair) = all.get_mut(&task).and_then(Vec::pop) else {
                all.remove(&task);
                return thread.release();
            };
            drop(all);
            repair.apply(task, &thread)?;
        }
    }

    fn give_up(&self, pid: u32, task: Process) {
        if task.is_alive() {
            let _ = signal_process(pid, libc::SIGKILL);
        }
        self.0.lock().remove(&task);
    }
}

/// A worker may have it for a moment, or it may be on its way out.
fn seize(task: Process) -> Result<Seized> {
    for _ in 0..MOST_PAUSES {
        match Seized::new(task) {
            Err(Errno::PERM) if task.is_alive() => std::thread::sleep(PAUSE),
            seized => return seized,
        }
    }
    Err(Errno::PERM)
}

/// Those in a user namespace of its own give it no power outside.
fn has_capabilities(task: Process) -> bool {
    task.status().and_then(|status| status.number("CapPrm", 16)).is_ok_and(|set| set != 0)
        && task.shares_namespace("user")
}

fn forbidden(task: Process, revoked: &HashSet<Inode>) -> impl Iterator<Item = Descriptor> {
    let descriptor = if revoked.is_empty() { Vec::new() } else { task.descriptors() };
    // Both ends of a pipe have one inode.
    let reads_pipe = move |descriptor: &Descriptor| {
        descriptor.kind == rustix::fs::FileType::Fifo && task.may_write(descriptor.number) == Ok(false)
    };
    descriptor
        .into_iter()
        .filter(move |descriptor| revoked.contains(&descriptor.id) && !reads_pipe(descriptor))
}

impl Repair {
    fn apply(&self, task: Process, thread: &Stopped) -> Result<()> {
        if self.disarm && has_capabilities(task) {
            drop_capabilities(thread)?;
        }
        for descriptor in forbidden(task, &self.revoked) {
            // The number stays taken, by something that can be neither read nor written.
            let dead = thread.call(libc::SYS_epoll_create1, [libc::EPOLL_CLOEXEC as u64, 0, 0])?;
            let cloexec =
                task.descriptor_info(descriptor.number)?.number("flags", 8)? & libc::O_CLOEXEC as u64;
            thread.call(libc::SYS_dup3, [dead, descriptor.number as u64, cloexec])?;
            thread.call(libc::SYS_close, [dead, 0, 0])?;
        }
        if self.confine {
            confine(thread)?;
        }
        let has_failed =
            (self.disarm && has_capabilities(task)) || forbidden(task, &self.revoked).next().is_some();
        if has_failed { Err(Errno::PERM) } else { Ok(()) }
    }
}

fn confine(thread: &Stopped) -> Result<()> {
    let attributes = landlock::SCOPE_ONLY.map(u64::to_ne_bytes).concat();
    let create = |at| thread.call(libc::SYS_landlock_create_ruleset, [at, attributes.len() as u64, 0]);
    let ruleset = thread.with_bytes(&attributes, create)?;
    match thread.call(libc::SYS_landlock_restrict_self, [ruleset, 0, 0]) {
        // It is in as many domains as there can be.
        Ok(_) | Err(Errno::TOOBIG) => thread.call(libc::SYS_close, [ruleset, 0, 0]).map(drop),
        Err(errno) => Err(errno),
    }
}

/// For good: under `no_new_privs`, not even root gets them back at exec.
fn drop_capabilities(thread: &Stopped) -> Result<()> {
    let mut request = [0; 32];
    request[..4].copy_from_slice(&CAPABILITY_VERSION.to_ne_bytes());
    thread.with_bytes(&request, |at| thread.call(libc::SYS_capset, [at, at + 8, 0])).map(drop)
}
