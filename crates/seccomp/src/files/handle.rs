//! Carries out `openat2` with `O_PATH`. The kernel hands over no such descriptor, and the call cannot go ahead
//! with its flags in memory. So the caller is made to run `openat`, which has them in a register.

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Node;
use crate::call::{Call, Outcome, Reply};
use crate::sys::inject::{Seized, Stopped};
use crate::sys::process::signal_process;

/// Where this cannot be done, the call is absent, and most callers fall back.
pub fn give(call: &Call, node: &Node, flags: OFlags) -> Outcome {
    let (task, shown) = (call.task, node.shown_name(&call.supervisor.files)?);
    let root = rustix::fs::readlink(task.path("root"), [])?.into_bytes();
    let below = shown.strip_prefix(&root[..]).filter(|_| shown.starts_with(b"/")).ok_or(Errno::NOSYS)?;
    let (path, pid) = ([b"/", below, b"\0"].concat(), task.pid()?);
    let thread = Seized::new(task).map_err(|_| Errno::NOSYS)?;
    call.supervisor.listener.answer(call.id, Err(Errno::NOSYS));
    let done = thread.stop().and_then(|mut thread| {
        let result = open(call, &thread, node, &path, flags);
        thread.set_result(result);
        thread.release()
    });
    if done.is_err() && task.is_alive() {
        signal_process(pid, libc::SIGKILL)?;
    }
    Ok(Reply::Sent)
}

fn open(call: &Call, thread: &Stopped, node: &Node, path: &[u8], flags: OFlags) -> Result<u64, Errno> {
    let flags = u64::from((flags | OFlags::NOFOLLOW).bits());
    let number =
        thread.with_bytes(path, |at| thread.call(libc::SYS_openat, [libc::AT_FDCWD as u64, at, flags]));
    let number = number.map_err(|_| Errno::NOSYS)?;
    if call.task.descriptor(number as i32).is_ok_and(|descriptor| descriptor.id == node.id()) {
        return Ok(number);
    }
    // It was renamed meanwhile.
    thread.call(libc::SYS_close, [number, 0, 0]).and(Err(Errno::AGAIN))
}
