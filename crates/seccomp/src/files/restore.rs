//! Passes on to the daemon the steps by which git and its like replace a protected file.
//!
//! The program gets the file only to read, under a number at which the filter traps writes. The daemon makes
//! those, if it knows their content. A write that is let through by mistake fails, so no verdict can be raced.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use taint_policy::doors::{Change, DoorVerdict, Errand};
use taint_rules::Role;
use taint_wire::refusal::Target;
use taint_wire::supervisor::{Query, Step};

use super::resolve::Lookup;
use super::{Location, Node, locate};
use crate::call::{Call, Outcome, Reply};

/// The highest that the usual limit allows.
pub const DESCRIPTOR: u32 = 1023;

/// The caller's process, if it has an errand at `path`.
fn runner(call: &Call, path: &Path) -> Outcome<Option<u32>> {
    let has_errand = call.has_enforced_labels() && Errand::of(&call.task.name(), path).is_some();
    Ok(has_errand.then(|| call.task.pid()).transpose()?)
}

pub fn allows(call: &Call, path: &Path, step: Step) -> Outcome<bool> {
    let Some((pid, path)) = runner(call, path)?.zip(path.to_str()) else { return Ok(false) };
    // With other bytes in the caller's memory by now, there would be a second write.
    match call.answers.iter().find(|(query, _)| matches!(query, Query::Restore { step: Step::Write(_), .. }))
    {
        Some(&(_, answer)) => Ok(answer),
        None => call.ask(Query::Restore { pid, path: path.into(), step }),
    }
}

/// git locks its index before it changes a file, which is the moment to stop one that could not finish.
pub fn check_lock(call: &Call, folder: &Node, name: &[u8]) -> Outcome<()> {
    if name == b"index.lock"
        && let Location::At(path) = locate(&call.supervisor.files, call.task, folder)?
        && let Some(pid) = runner(call, &path)?
        && call.ask(Query::StopsGit { pid, lock: path.join("index.lock").to_string_lossy().into() })?
    {
        return Err(Errno::ACCESS.into());
    }
    Ok(())
}

/// `file` must not be open for writing.
pub fn give(call: &Call, file: OwnedFd, cloexec: bool) -> Outcome {
    if call.task.descriptor(DESCRIPTOR as i32).is_ok() {
        return Err(Errno::MFILE.into());
    }
    Ok(Reply::Value(call.supervisor.listener.give_as(call.id, file.as_fd(), cloexec, DESCRIPTOR)?))
}

/// The path of the file that the caller has under [`DESCRIPTOR`], if it may have come from [`give`].
fn given(call: &Call) -> Option<PathBuf> {
    let info = call.has_enforced_labels().then(|| call.task.descriptor_info(DESCRIPTOR as i32))?.ok()?;
    (info.number("flags", 8).ok()? as i32 & libc::O_ACCMODE == libc::O_RDONLY).then_some(())?;
    let node = Lookup::new(call, DESCRIPTOR as i32).start().ok()?;
    let Location::At(path) = locate(&call.supervisor.files, call.task, &node).ok()? else { return None };
    (call.view.doors.judge(call.state(), Role::Tool, &path, None, Change::Write) == DoorVerdict::Closed)
        .then_some(path)
}

fn carry_out(call: &Call, path: PathBuf, step: Step, result: usize) -> Outcome {
    if !allows(call, &path, step)? {
        call.refuse(Target::Write { path })?;
    }
    Ok(Reply::Value(result as i64))
}

/// `(descriptor, bytes, length)`
pub fn write(call: &Call) -> Outcome {
    let Some(path) = given(call) else { return Ok(Reply::Continue) };
    let length = Step::MOST_BYTES.min(call.args[2] as usize);
    carry_out(call, path, Step::Write(call.task.read(call.args[1], length)?), length)
}

/// `(descriptor, length)`
pub fn ftruncate(call: &Call) -> Outcome {
    match given(call) {
        Some(path) if call.args[1] == 0 => carry_out(call, path, Step::Empty, 0),
        _ => Ok(Reply::Continue),
    }
}

/// A copy within the kernel. After this error, programs read and write instead.
pub fn copy(call: &Call) -> Outcome {
    if given(call).is_some() { Err(Errno::XDEV.into()) } else { Ok(Reply::Continue) }
}
