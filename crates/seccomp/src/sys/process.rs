//! Signals, forks and descriptors of the supervisor's own process.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use taint_system::syscall::{check, from_nix};

/// Sent to a worker to end a blocking call. Nothing else uses it, and the session cannot send it here.
pub const INTERRUPT: Signal = Signal::SIGSTKFLT;

pub fn let_calls_be_interrupted() -> Result<()> {
    extern "C" fn nothing(_: i32) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(INTERRUPT, &action) }.map(drop).map_err(from_nix)
}

/// kill(2), for any signal number.
pub fn signal_process(pid: u32, signal: i32) -> Result<i64> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::kill(pid as i32, signal) })
}

pub fn signal_thread(pid: u32, tid: u32, signal: i32) -> Result<i64> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) })
}

/// What became of a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Exited(i32),
    Killed(i32),
    Stopped,
    Continued,
}

/// Waits for news of any child. Fails once there are none.
pub fn next_fate() -> Result<(u32, Fate)> {
    loop {
        // SAFETY: the structure holds only integers, and the kernel fills it for a child.
        let (code, pid, status) = unsafe {
            let mut news: libc::siginfo_t = std::mem::zeroed();
            let kinds = libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED | libc::__WNOTHREAD | libc::__WALL;
            match check(libc::waitid(libc::P_ALL, 0, &mut news, kinds)) {
                Err(Errno::INTR) => continue,
                waited => waited?,
            };
            (news.si_code, news.si_pid() as u32, news.si_status())
        };
        match code {
            libc::CLD_EXITED => return Ok((pid, Fate::Exited(status))),
            libc::CLD_KILLED | libc::CLD_DUMPED => return Ok((pid, Fate::Killed(status))),
            libc::CLD_STOPPED => return Ok((pid, Fate::Stopped)),
            libc::CLD_CONTINUED => return Ok((pid, Fate::Continued)),
            _ => {}
        }
    }
}

/// Has `command`, just before its exec, undo what the supervisor changed about itself and call `wait`.
///
/// `wait` runs in the child of a process with threads, so it may make system calls only.
pub fn before_exec(command: &mut Command, umask: Mode, wait: impl Fn() + Send + Sync + 'static) {
    let restore = move || {
        rustix::process::umask(umask);
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
        wait();
        Ok(())
    };
    // SAFETY: the closure makes system calls only.
    unsafe { command.pre_exec(restore) };
}

/// Closes a descriptor of `run`'s that came along with the fork.
pub fn close_forked(number: RawFd) {
    // SAFETY: its owner is further up the stack, and the supervisor exits without returning there.
    unsafe { libc::close(number) };
}

/// A copy of a descriptor that the process was started with.
pub fn inherited(number: RawFd) -> Result<OwnedFd> {
    // SAFETY: the borrow ends with the call, which fails if the number is not open.
    rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(number) }, 3)
}

/// Points a descriptor that the process was started with at `file`, which lets go of what it was.
pub fn overwrite_inherited(number: RawFd, file: BorrowedFd) -> Result<()> {
    // SAFETY: the number stays open, so nothing that holds it is left dangling.
    check(unsafe { libc::dup2(file.as_raw_fd(), number) }).map(drop)
}

/// Opens `path` below `folder` as a member of the user namespace `namespace`. The kernel takes
/// an id map only from a descriptor that was opened in the namespace or in its parent.
pub fn open_in_namespace(
    namespace: BorrowedFd,
    folder: BorrowedFd,
    path: &CStr,
    flags: OFlags,
) -> Result<OwnedFd> {
    let mut slot = rustix::io::fcntl_dupfd_cloexec(namespace, 3)?;
    in_namespace(namespace, || {
        rustix::io::dup2(rustix::fs::openat(folder, path, flags, Mode::empty())?, &mut slot)
    })?;
    Ok(slot)
}

pub struct NewMount {
    pub source: CString,
    pub kind: CString,
    pub flags: u64,
    pub options: CString,
}

/// Mounts on the folder `target`, as a member of these namespaces.
pub fn mount_in_namespace(
    users: BorrowedFd,
    mounts: BorrowedFd,
    target: BorrowedFd,
    new: &NewMount,
) -> Result<()> {
    let [source, kind, options] = [&new.source, &new.kind, &new.options].map(|text| text.as_ptr());
    in_namespace(users, || {
        move_into_link_name_space(mounts, Some(LinkNameSpaceType::Mount))?;
        rustix::process::fchdir(target)?;
        // SAFETY: the strings outlive the call.
        check(unsafe { libc::mount(source, c".".as_ptr(), kind, new.flags, options.cast()) }).map(drop)
    })
}

/// Runs `work`, which may make system calls only, in the user namespace `users`.
fn in_namespace(users: BorrowedFd, work: impl FnOnce() -> Result<()>) -> Result<()> {
    // Only a process with one thread may join a namespace. This one shares our descriptors, and
    // sends no signal when it ends, which hides it from the session's reaper.
    // SAFETY: the child makes system calls only, and ends without running any destructor.
    let child = unsafe {
        let child = check(libc::syscall(
            libc::SYS_clone,
            libc::CLONE_FILES as usize,
            0usize,
            0usize,
            0usize,
            0usize,
        ))?;
        if child == 0 {
            let done = move_into_link_name_space(users, Some(LinkNameSpaceType::User)).and_then(|()| work());
            libc::_exit(done.err().map_or(0, Errno::raw_os_error));
        }
        child
    };
    let mut status = 0;
    // SAFETY: the kernel writes one `int`.
    check(unsafe { libc::waitpid(child as i32, &mut status, libc::__WCLONE) })?;
    match (libc::WIFEXITED(status), libc::WEXITSTATUS(status)) {
        (true, 0) => Ok(()),
        (true, errno) => Err(Errno::from_raw_os_error(errno)),
        (false, _) => Err(Errno::INTR),
    }
}
