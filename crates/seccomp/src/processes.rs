//! Judges the calls that start a process, choose its parent, or reach into another one.
//!
//! A process's role is known by its ancestry, so no tool may make a process that has the agent for its parent.

use std::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;
use taint_agents::command_line::CommandLine;
use taint_agents::is_hook_command;
use taint_system::process::Process;
use taint_system::syscall::field;
use taint_wire::backend::Scope;
use taint_wire::supervisor::{FromSupervisor, Query};

use crate::call::{Call, Outcome, Reply};
use crate::files::mounting::remount;
use crate::process_tree::Launch;
use crate::sweep::Repair;
use crate::traps::closed;

/// Past these, a command line is no server's.
const MOST_ARGUMENTS: u64 = 1024;
const LONGEST_ARGUMENT: usize = 128 << 10;

/// `(argv)`. Until it returns, a child of the agent runs the agent's code, so its memory is trusted.
pub fn exec(call: &Call) -> Outcome {
    let (tree, pid) = (&call.supervisor.tree, call.task.0);

    let stat = call.task.stat()?;
    if stat.only_forked && stat.parent == tree.supervisor && *tree.command.get_or_init(|| pid) == pid {
        // A search of `PATH` tries several.
        if !tree.is_running.load(SeqCst) {
            call.ask(Query::Start { pid })?.then_some(()).ok_or(Errno::PERM)?;
        }
        tree.is_running.store(true, SeqCst);
        report_agent(call, pid);
        return Ok(Reply::Continue);
    }
    if !tree.has_direct_agent() {
        let pid = call.task.pid()?;
        if tree.has_wrapped_agents() && !call.is_clean() {
            tree.count_exec(Process(pid));
        }
        report_agent(call, pid);
    }
    if stat.only_forked
        && tree.is_agent(stat.parent)
        && let caller = call.caller()?
        && caller.agents_fork
    {
        let arguments = arguments(call.task, call.args[0], MOST_ARGUMENTS)
            .filter(|all| (all.len() as u64) < MOST_ARGUMENTS)
            .unwrap_or_default();
        let is_hook = is_hook_command(&arguments);
        let is_server = call.ask(Query::Launch { pid: caller.pid, arguments })?;
        let launch = is_server.then_some(Launch::Server).or(is_hook.then_some(Launch::Hook));
        tree.set_launch(&caller, launch);
        if launch.is_none() && call.has_enforced_labels() && call.supervisor.confines_tools {
            // This takes effect as the call returns, before the new program's first instruction.
            call.supervisor.repairs.start(&caller, &Repair { confine: true, ..Repair::default() });
        }
    }
    Ok(Reply::Continue)
}

/// Where eBPF holds the session, it does this.
fn report_agent(call: &Call, pid: u32) {
    /// An interpreter, its options and its script.
    const ENOUGH: u64 = 4;
    if call.supervisor.scope == Scope::Everything
        && let Some(arguments) =
            arguments(call.task, call.args[0], ENOUGH).filter(|it| CommandLine::parse(it).is_some())
    {
        call.supervisor.daemon.report(&FromSupervisor::AgentStarts { pid, arguments });
    }
}

fn arguments(task: Process, list: u64, most: u64) -> Option<Vec<String>> {
    let mut arguments = Vec::new();
    for index in 0..most {
        match u64::from_ne_bytes(field(&task.read(list.wrapping_add(8 * index), 8).ok()?, 0).ok()?) {
            0 => break,
            at => {
                arguments.push(String::from_utf8_lossy(&task.read_string(at, LONGEST_ARGUMENT).ok()?).into())
            }
        }
    }
    Some(arguments)
}

/// `(flags)`, for a process and not a thread.
pub fn clone(call: &Call) -> Outcome {
    let tree = &call.supervisor.tree;
    tree.shares_descriptors.fetch_or(call.int(0) & libc::CLONE_FILES != 0, SeqCst);
    // A shell could make a process that looks like the agent's own child.
    if call.int(0) & libc::CLONE_PARENT != 0 {
        let parent = call.task.stat()?.parent;
        if tree.is_agent(parent) {
            call.refuse_to("start a process as the agent's child")?;
        }
        tree.disown(Process(parent));
    }
    Ok(Reply::Continue)
}

/// An orphan that the agent adopted would look like its own child. So it is told that the kernel cannot do this.
pub fn adopt_orphans(call: &Call) -> Outcome {
    let (tree, pid) = (&call.supervisor.tree, call.task.pid()?);
    if tree.is_agent(pid) {
        return Err(Errno::INVAL.into());
    }
    tree.disown(Process(pid));
    Ok(Reply::Continue)
}

/// `(pid)`: ptrace, and reading or writing a process's memory.
pub fn enter(call: &Call) -> Outcome {
    check_entry(call, Process(call.args[0] as u32))?;
    call.supervisor.tree.has_traced.store(true, SeqCst);
    Ok(Reply::Continue)
}

/// Samples hold the target's registers and stack.
pub fn profile(call: &Call) -> Outcome {
    const BY_CGROUP: u64 = 1 << 2;
    match call.int(1) {
        pid if pid < 0 || call.args[4] & BY_CGROUP != 0 => closed(call, "profile every process"),
        0 => Ok(Reply::Continue),
        pid => check_entry(call, Process(pid as u32)).map(|()| Reply::Continue),
    }
}

pub fn setns(call: &Call) -> Outcome {
    closed(call, "enter another process's namespace")?;
    remount(call)
}

fn check_entry(call: &Call, target: Process) -> Outcome<()> {
    // In a namespace of its own, a process can name only its own kind.
    if !call.task.shares_namespace("pid") {
        return Ok(());
    }
    let tree = &call.supervisor.tree;
    let allowed = match (target.pid().map_err(|_| Errno::SRCH)?, call.is_clean()) {
        (pid, true) => pid != tree.supervisor,
        (_, false) => tree.may_enter(&call.caller()?, target),
    };
    if allowed { Ok(()) } else { call.refuse_to(format!("trace process {}", target.0)) }
}
