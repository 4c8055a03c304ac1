//! Calls that start a process, choose its parent, or reach into another one.

use std::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;

use super::call::{Call, Outcome, Reply};
use super::family::Launch;
use super::files::mounting::remount;
use super::kernel::field;
use super::messages::Question;
use super::sweep::Repair;
use super::task::Task;
use super::traps::closed;
use crate::hook::is_hook_command;

/// Past these, a command line is no server's.
const MOST_ARGUMENTS: u64 = 1024;
const LONGEST_ARGUMENT: usize = 128 << 10;

/// `(argv)`. Until it returns, a child of the agent runs the agent's code, so its memory is trusted.
pub fn exec(call: &Call) -> Outcome {
    let (family, pid) = (&call.supervisor.family, call.task.0);
    let stat = call.task.stat()?;
    if stat.only_forked && stat.parent == family.supervisor && *family.command.get_or_init(|| pid) == pid {
        call.ask(Question::Start { pid })?.then_some(()).ok_or(Errno::PERM)?;
        family.is_running.store(true, SeqCst);
        return Ok(Reply::Continue);
    }
    if stat.only_forked
        && family.agent() == Some(stat.parent)
        && let caller = call.caller()?
        && caller.agents_fork
    {
        let arguments = arguments(call.task, call.args[0]).unwrap_or_default();
        let is_hook = is_hook_command(&arguments);
        let is_server = call.ask(Question::Launch { pid: caller.pid, arguments })?;
        let launch = is_server.then_some(Launch::Server).or(is_hook.then_some(Launch::Hook));
        family.set_launch(&caller, launch);
        if launch.is_none() && call.has_enforced_labels() && call.supervisor.confines_tools {
            // This takes effect as the call returns, before the new program's first instruction.
            call.supervisor.repairs.start(&caller, &Repair { confine: true, ..Repair::default() });
        }
    }
    Ok(Reply::Continue)
}

fn arguments(task: Task, list: u64) -> Result<Vec<String>, Errno> {
    let mut arguments = Vec::new();
    for index in 0..MOST_ARGUMENTS {
        match u64::from_ne_bytes(field(&task.read(list.wrapping_add(8 * index), 8)?, 0)?) {
            0 => return Ok(arguments),
            at => arguments.push(String::from_utf8_lossy(&task.read_string(at, LONGEST_ARGUMENT)?).into()),
        }
    }
    Err(Errno::TOOBIG)
}

/// With `CLONE_PARENT`, a shell could make a process that looks like the agent's own child.
pub fn clone_sibling(call: &Call) -> Outcome {
    let is_thread = call.int(0) & libc::CLONE_THREAD != 0;
    if !is_thread && call.supervisor.family.agent() == Some(call.task.stat()?.parent) {
        call.refuse_to("start a process as the agent's child")?;
    }
    Ok(Reply::Continue)
}

/// So would an orphan that the agent adopted. It is told that the kernel cannot do this.
pub fn adopt_orphans(call: &Call) -> Outcome {
    match call.supervisor.family.agent() == Some(call.task.pid()?) {
        true => Err(Errno::INVAL.into()),
        false => Ok(Reply::Continue),
    }
}

/// `(pid)`: ptrace, and reading or writing a process's memory.
pub fn enter(call: &Call) -> Outcome {
    check_entry(call, Task(call.args[0] as u32))?;
    call.supervisor.family.has_traced.store(true, SeqCst);
    Ok(Reply::Continue)
}

/// Samples hold the target's registers and stack.
pub fn profile(call: &Call) -> Outcome {
    const BY_CGROUP: u64 = 1 << 2;
    match call.int(1) {
        pid if pid < 0 || call.args[4] & BY_CGROUP != 0 => closed(call, "profile every process"),
        0 => Ok(Reply::Continue),
        pid => check_entry(call, Task(pid as u32)).map(|()| Reply::Continue),
    }
}

pub fn setns(call: &Call) -> Outcome {
    closed(call, "enter another process's namespace")?;
    remount(call)
}

fn check_entry(call: &Call, target: Task) -> Outcome<()> {
    // In a namespace of its own, a process can name only its own kind.
    if !call.task.shares_namespace("pid") {
        return Ok(());
    }
    let family = &call.supervisor.family;
    let allowed = match (target.pid().map_err(|_| Errno::SRCH)?, call.is_clean()) {
        (pid, true) => pid != family.supervisor,
        (_, false) => family.may_enter(&call.caller()?, target),
    };
    if allowed { Ok(()) } else { call.refuse_to(format!("trace process {}", target.0)) }
}
