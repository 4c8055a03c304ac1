//! Has a process give up its capabilities and close what it may not keep. One that cannot be made to is killed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::{Errno, Result};

use crate::enforce::seccomp::family::Member;
use crate::enforce::seccomp::kernel::inject::{Seized, Stopped};
use crate::enforce::seccomp::kernel::process::signal_process;
use crate::enforce::seccomp::orders::Inode;
use crate::enforce::seccomp::supervisor::Supervisor;
use crate::enforce::seccomp::task::{Held, Task};

const CAPABILITY_VERSION: u32 = 0x2008_0522;

/// The threads that have been seized in this sweep.
#[derive(Default)]
pub struct Repairs(Vec<(Task, std::thread::JoinHandle<()>)>);

impl Repairs {
    /// Returns once no thread of `member` can run before it is repaired. True if that took anything.
    ///
    /// It does not wait for the repair itself: the thread may be waiting for the label that asked for it.
    pub fn start(&mut self, supervisor: &Arc<Supervisor>, member: &Member, revoked: &HashSet<Inode>) -> bool {
        self.0.retain(|(_, repair)| !repair.is_finished());
        let mut threads = if revoked.is_empty() && !supervisor.privileged {
            Vec::new()
        } else {
            Task(member.pid).threads()
        };
        threads.retain(|&task| {
            let is_seized = self.0.iter().any(|(seized, _)| *seized == task) || is_ours(task, supervisor);
            !is_seized
                && task.is_alive()
                && (has_capabilities(task) || forbidden(task, revoked).next().is_some())
        });
        for &task in &threads {
            let (pid, revoked) = (member.pid, revoked.clone());
            let (seized, wait) = std::sync::mpsc::channel::<()>();
            let repair = std::thread::Builder::new().spawn(move || {
                let thread = Seized::new(task);
                drop(seized);
                if thread.and_then(|thread| repair(task, thread, &revoked)).is_err() && task.is_alive() {
                    let _ = signal_process(pid, libc::SIGKILL);
                }
            });
            let _ = wait.recv();
            match repair {
                Ok(repair) => self.0.push((task, repair)),
                Err(_) => drop(signal_process(pid, libc::SIGKILL)),
            }
        }
        // A thread that was in the middle of a fork must have its child by the next round.
        for _ in 0..100 {
            let mut seized = self.0.iter().filter(|(_, repair)| !repair.is_finished());
            if !seized.any(|(task, _)| task.stat().is_ok_and(|stat| stat.state == 'R')) {
                break;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        !threads.is_empty()
    }
}

/// Whether an earlier sweep's repair still has it.
fn is_ours(task: Task, supervisor: &Supervisor) -> bool {
    let tracer = task.status().and_then(|status| status.number("TracerPid", 10));
    tracer.and_then(|tracer| Task(tracer as u32).pid()) == Ok(supervisor.family.supervisor)
}

/// Those in a user namespace of its own give it no power outside.
fn has_capabilities(task: Task) -> bool {
    task.status().and_then(|status| status.number("CapPrm", 16)).is_ok_and(|set| set != 0)
        && task.shares_namespace("user")
}

fn forbidden(task: Task, revoked: &HashSet<Inode>) -> impl Iterator<Item = Held> {
    let held = if revoked.is_empty() { Vec::new() } else { task.descriptors() };
    // Both ends of a pipe have one inode.
    let reads_pipe = move |held: &Held| {
        held.kind == rustix::fs::FileType::Fifo && task.may_write(held.number) == Ok(false)
    };
    held.into_iter().filter(move |held| revoked.contains(&held.id) && !reads_pipe(held))
}

fn repair(task: Task, thread: Seized, revoked: &HashSet<Inode>) -> Result<()> {
    let thread = thread.stop()?;
    if has_capabilities(task) {
        drop_capabilities(&thread)?;
    }
    for held in forbidden(task, revoked) {
        // The number stays taken, by something that can be neither read nor written.
        let dead = thread.call(libc::SYS_epoll_create1, [libc::EPOLL_CLOEXEC as u64, 0, 0])?;
        let cloexec = task.descriptor_info(held.number)?.number("flags", 8)? & libc::O_CLOEXEC as u64;
        thread.call(libc::SYS_dup3, [dead, held.number as u64, cloexec])?;
        thread.call(libc::SYS_close, [dead, 0, 0])?;
    }
    if has_capabilities(task) || forbidden(task, revoked).next().is_some() {
        return Err(Errno::PERM);
    }
    thread.release()
}

/// For good: under `no_new_privs`, not even root gets them back at exec.
fn drop_capabilities(thread: &Stopped) -> Result<()> {
    let mut request = [0; 32];
    request[..4].copy_from_slice(&CAPABILITY_VERSION.to_ne_bytes());
    thread.with_bytes(&request, |at| thread.call(libc::SYS_capset, [at, at + 8, 0])).map(drop)
}
