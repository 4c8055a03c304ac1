//! Keeps signals from the processes that hold the session, although they have the same user.

use rustix::io::Errno;

use super::call::{Call, Outcome, Reply};
use super::kernel::field;
use super::kernel::process::signal_process;
use super::task::Task;

/// The supervisor always; once a label is held, `run`, the daemon and the processes that it starts.
fn is_guardian(call: &Call, pid: u32) -> bool {
    let supervisor = call.supervisor;
    let is_helper = || {
        Task(pid).file("cmdline").is_ok_and(|line| line.starts_with(b"taint-agent\0"))
            && supervisor.family.member(Task(pid)).is_none()
    };
    pid == supervisor.family.supervisor
        || (!call.is_clean()
            && ([supervisor.launcher, call.view.orders.daemon].contains(&pid) || is_helper()))
}

fn check(call: &Call, target: Task) -> Outcome<()> {
    match target.pid() {
        Ok(pid) if is_guardian(call, pid) => call.refuse_to(format!("signal taint-agent's process {pid}")),
        _ => Ok(()),
    }
}

/// In a namespace of its own, a process can name no guardian.
fn check_named(call: &Call, id: i32) -> Outcome {
    if id > 0 && id as u32 != call.task.0 && call.task.shares_namespace("pid") {
        check(call, Task(id as u32))?;
    }
    Ok(Reply::Continue)
}

/// `(id, signal)`. Signal 0 only asks whether the process is there.
pub fn signal_one(call: &Call) -> Outcome {
    if call.int(1) == 0 { Ok(Reply::Continue) } else { check_named(call, call.int(0)) }
}

/// A limit on time or descriptors ends a process as surely as a signal.
pub fn set_limit(call: &Call) -> Outcome {
    check_named(call, call.int(0))
}

pub fn kill(call: &Call) -> Outcome {
    let (id, signal) = (call.int(0), call.int(1));
    if id > 0 || signal == 0 || (id < 0 && !call.task.shares_namespace("pid")) {
        return signal_one(call);
    }
    let group = match id {
        -1 => None,
        0 => Some(call.task.stat()?.group),
        _ => Some(id.unsigned_abs()),
    };
    if group.is_some_and(|group| !has_guardian(call, group)) {
        return Ok(Reply::Continue);
    }
    // The command shares its group with `run`, and "everyone" takes in the supervisor. The
    // session's own processes still get the signal.
    let caller = call.caller()?.pid;
    let (mut members, _) = call.supervisor.family.census();
    members.retain(|it| group.map_or(it.pid != caller, |group| it.stat.group == group));
    members.sort_by_key(|it| it.pid == caller);
    if members.is_empty() {
        call.refuse_to("signal taint-agent's processes")?;
    }
    for member in members {
        let _ = signal_process(member.pid, signal);
    }
    Ok(Reply::Value(0))
}

fn has_guardian(call: &Call, group: u32) -> bool {
    let supervisor = call.supervisor;
    let own = [supervisor.family.supervisor, supervisor.launcher, call.view.orders.daemon, group];
    own.iter().any(|&pid| is_guardian(call, pid) && Task(pid).stat().is_ok_and(|stat| stat.group == group))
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
    if call.int(1) != 0 {
        check(call, Task(pid))?;
    }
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
            return check_named(call, i32::from_ne_bytes(field(&call.task.read(call.args[2], 8)?, 4)?));
        }
        call.refuse_to("have a file signal another process")?;
    } else if call.int(2) < 0 && has_guardian(call, call.int(2).unsigned_abs()) {
        call.refuse_to("signal taint-agent's processes")?;
    }
    check_named(call, if call.int(1) == libc::F_SETOWN { call.int(2) } else { 0 })
}
