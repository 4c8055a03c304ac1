//! Calls that signal a process. They are kept from taint-agent's own, although those have the same user.

use rustix::io::Errno;
use taint_rules::processes::{Target, judge_signal};
use taint_rules::{Access, State};
use taint_system::process::Process;
use taint_system::syscall::field;

use crate::call::{Call, Outcome, Reply};
use crate::sys::process::signal_process;

/// The supervisor always; once a label is held, `run`, the daemon and the processes that it starts.
fn is_enforcer(call: &Call, pid: u32) -> bool {
    let supervisor = call.supervisor;
    let is_helper = || {
        Process(pid).file("cmdline").is_ok_and(|line| line.starts_with(b"taint-agent\0"))
            && supervisor.tree.member(Process(pid)).is_none()
    };
    pid == supervisor.tree.supervisor
        || (!call.is_clean()
            && ([supervisor.launcher, call.view.enforcement.daemon].contains(&pid) || is_helper()))
}

fn is_root(call: &Call) -> bool {
    call.supervisor.privileged
        && call.task.status().map_or(true, |status| status.ids("Uid").get(1) == Some(&0))
}

fn check(call: &Call, task: Process, signal: i32) -> Outcome<()> {
    let Ok(pid) = task.pid() else { return Ok(()) };
    let (state, target) = match is_enforcer(call, pid) {
        // A session that is still clean could not be held later without its supervisor.
        true => (call.state().max(State::Guarded), Target::Enforcer),
        false if call.is_clean() => return Ok(()),
        false => (call.state(), call.supervisor.tree.relation(&call.caller()?, task)),
    };
    match (judge_signal(state, signal as u32, is_root(call), target), target) {
        (Access::Allow, _) => Ok(()),
        (Access::Refuse, Target::Enforcer) => call.refuse_to(format!("signal taint-agent's process {pid}")),
        (Access::Refuse, _) => call.refuse_to("signal a process outside the session"),
    }
}

/// In a namespace of its own, a process can name only its own kind.
fn check_named(call: &Call, id: i32, signal: i32) -> Outcome {
    if id > 0 && id as u32 != call.task.0 && call.task.shares_namespace("pid") {
        check(call, Process(id as u32), signal)?;
    }
    Ok(Reply::Continue)
}

/// `(id, signal)`
pub fn signal_one(call: &Call) -> Outcome {
    check_named(call, call.int(0), call.int(1))
}

/// A limit on time or descriptors ends a process as surely as a signal.
pub fn set_limit(call: &Call) -> Outcome {
    check_named(call, call.int(0), libc::SIGKILL)
}

pub fn kill(call: &Call) -> Outcome {
    let (id, signal) = (call.int(0), call.int(1));
    if id > 0 || (id < 0 && !call.task.shares_namespace("pid")) {
        return signal_one(call);
    }
    let group = match id {
        -1 => None,
        0 => Some(call.task.stat()?.group),
        _ => Some(id.unsigned_abs()),
    };
    let spares_outsiders =
        judge_signal(call.state(), signal as u32, is_root(call), Target::Outsider).is_refused();
    if !spares_outsiders && group.is_some_and(|group| !has_enforcer(call, group)) {
        return Ok(Reply::Continue);
    }
    // The command shares its group with `run`, and "everyone" takes in the supervisor. The
    // session's own processes still get the signal.
    let caller = call.caller()?.pid;
    let mut members = call.supervisor.tree.members();
    members.retain(|it| group.map_or(it.pid != caller, |group| it.stat.group == group));
    members.sort_by_key(|it| it.pid == caller);
    if members.is_empty() {
        call.refuse_to("signal a process outside the session")?;
    }
    for member in members {
        let _ = signal_process(member.pid, signal);
    }
    Ok(Reply::Value(0))
}

fn has_enforcer(call: &Call, group: u32) -> bool {
    let supervisor = call.supervisor;
    let own = [supervisor.tree.supervisor, supervisor.launcher, call.view.enforcement.daemon, group];
    own.iter().any(|&pid| is_enforcer(call, pid) && Process(pid).stat().is_ok_and(|stat| stat.group == group))
}

/// The descriptor could be swapped after a look at it, so the signal is sent from here.
pub fn pidfd_send_signal(call: &Call) -> Outcome {
    let info = call.task.descriptor_info(call.int(0)).map_err(|_| Errno::BADF)?;
    let pid = match (info.number("Pid", 10), info.words("Pid").next()) {
        (Ok(pid @ 1..), _) => pid as u32,
        (_, Some(_)) => return Err(Errno::SRCH.into()),
        // A `/proc/PID` folder. Callers fall back to kill(2).
        (_, None) => return Err(Errno::NOSYS.into()),
    };
    check(call, Process(pid), call.int(1))?;
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    call.confirm()?;
    Ok(Reply::Value(signal_process(pid, call.int(1))?))
}

/// A file's owner can be sent any signal when the file is ready.
pub fn set_owner(call: &Call) -> Outcome {
    if call.int(1) != libc::F_SETOWN {
        if call.is_clean() {
            return check_named(
                call,
                i32::from_ne_bytes(field(&call.task.read(call.args[2], 8)?, 4)?),
                libc::SIGKILL,
            );
        }
        call.refuse_to("have a file signal another process")?;
    } else if call.int(2) < 0 && has_enforcer(call, call.int(2).unsigned_abs()) {
        call.refuse_to("signal taint-agent's processes")?;
    }
    check_named(call, if call.int(1) == libc::F_SETOWN { call.int(2) } else { 0 }, libc::SIGKILL)
}
