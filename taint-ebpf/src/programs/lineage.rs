//! Keeps `PROCESSES` true: a server's role is inherited, and the agent's is not.
//!
//! A fork is credited to the process that made it, whoever becomes its parent, and only the first
//! exec after it counts. So no shell can pass itself off as something that the agent launched.
//!
//! Since Linux 7.0, a preemptible kernel now and then skips a run of these programs. That must never raise a role.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use taint_ebpf::event::{Header, TEXT_BYTES, Text, kind};
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::{Process, role};
use taint_rules::State;

use crate::kernel::{Object, start_tick};
use crate::maps::{EVENTS, PROCESSES, current_actor, current_pid, current_process, session};

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> i32 {
    let child = Object::at(context.arg(1));
    let pid: u32 = child.read(Field::TaskPid);
    if pid != child.read(Field::TaskTgid) {
        return 0;
    }
    let inherited = current_process().and_then(|parent| match parent.role {
        role::AGENT => Some(Process { role: role::FORKED, ..parent }),
        role::SERVER | role::WRAPPER => Some(parent),
        _ => None,
    });
    let Some(inherited) = inherited else {
        // The daemon may have written an entry just after the id's last holder exited.
        let _ = PROCESSES.remove(pid);
        return 0;
    };
    if PROCESSES.insert(pid, Process { started: start_tick(child), ..inherited }, 0).is_err() {
        warn!(&context, "the role table is full: process {} runs as a tool", pid);
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> i32 {
    let (pid, task) = (current_pid(), Object::at(context.arg(0)));
    let forked = match current_process() {
        Some(forked @ Process { role: role::FORKED, .. }) => forked,
        Some(wrapper @ Process { role: role::WRAPPER, .. }) => return count_exec(pid, wrapper),
        _ => return 0,
    };
    // The first may have been skipped.
    let is_first = task.read::<u64>(Field::TaskExecs) == task.read::<u64>(Field::TaskExecsAtFork) + 1;
    if !is_first || PROCESSES.insert(pid, Process { role: role::LAUNCHED, ..forked }, 0).is_err() {
        let _ = PROCESSES.remove(pid);
        return 0;
    }
    if !report_arguments(task.follow(Field::TaskMemory), kind::LAUNCHED, forked.started) {
        warn!(&context, "the event ring is full: process {} runs as a tool", pid);
    }
    0
}

#[inline(always)]
fn count_exec(pid: u32, wrapper: Process) -> i32 {
    /// No agent is started through more wrappers, and a build must not fill the table.
    const MOST: u16 = 4;
    let counted = Process { late_execs: wrapper.late_execs.saturating_add(1), ..wrapper };
    if session(wrapper.session).is_none_or(|session| session.state() != State::Clean)
        && (counted.late_execs > MOST || PROCESSES.insert(pid, counted, 0).is_err())
    {
        let _ = PROCESSES.remove(pid);
    }
    0
}

/// Attached to `sched_process_exec` too, also while there is no session. The daemon has the last word.
#[raw_tracepoint]
fn agent_starts(context: RawTracePointContext) -> i32 {
    let may_be_agent = matches!(
        current_actor().program,
        [b'c', b'l', b'a', b'u', b'd', b'e', ..]
            | [b'c', b'o', b'd', b'e', b'x', ..]
            | [b'n', b'o', b'd', b'e', 0, ..]
            | [b'b', b'u', b'n', 0, ..]
            // Claude Code's own installer names the file for its version.
            | [b'0'..=b'9', b'.', ..]
    );
    if may_be_agent
        && !report_arguments(Object::at(context.arg(0)).follow(Field::TaskMemory), kind::AGENT_STARTS, 0)
    {
        warn!(&context, "the event ring is full: the hooks of process {} go unchecked", current_pid());
    }
    0
}

/// Reports the current process, whose `mm_struct` is `memory`. Returns whether there was room.
#[inline(always)]
pub fn report_arguments(memory: Object, kind: u32, detail: u32) -> bool {
    let Some(mut entry) = EVENTS.reserve_untyped::<Text>(0) else { return false };
    let start: u64 = memory.read(Field::ArgumentsStart);
    let length = memory.read::<u64>(Field::ArgumentsEnd).wrapping_sub(start);
    // SAFETY: the ring gave room for a whole `Text`, and the copy is bounded by its buffer.
    unsafe {
        let text = &mut *entry.as_mut_ptr();
        text.header = Header { actor: current_actor(), kind, detail };
        text.length = length;
        let size = length.min(TEXT_BYTES as u64) as u32;
        bpf_probe_read_user(text.bytes.as_mut_ptr().cast(), size, start as *const _);
    }
    entry.submit(0);
    true
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    let ids = bpf_get_current_pid_tgid();
    if ids >> 32 == ids & u64::from(u32::MAX) {
        let _ = PROCESSES.remove(ids as u32);
    }
    0
}
