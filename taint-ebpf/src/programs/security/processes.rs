//! Other processes, privilege, and the terminal.

use taint_ebpf::event::action;
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::role;
use taint_rules::Role;
use taint_rules::processes::{TYPING_REQUESTS, Target, is_harmless_signal, judge_signal, judge_trace};

use super::inode::Inode;
use super::path::Entry;
use super::{Member, ReturnCode, current_task, is_on_behalf, programs};
use crate::kernel::Object;
use crate::maps;

impl Member {
    #[inline(always)]
    fn target(&self, task: Object) -> Target {
        let pid = task.read(Field::TaskTgid);
        match maps::process(pid).map_or(role::TOOL, |process| process.role) {
            _ if pid == maps::current_pid() => Target::Itself,
            role::ENFORCER => Target::Enforcer,
            _ if !self.owns_cgroup(task.follow(Field::TaskCgroups).follow(Field::UnifiedCgroup)) => {
                Target::Outsider
            }
            role::FORKED | role::LAUNCHED | role::WRAPPER => Target::Member(Role::Agent),
            role => Target::Member(Role::from_number(role)),
        }
    }

    #[inline(always)]
    fn may_enter(&self, task: Object) -> bool {
        !judge_trace(self.state(), self.role(), self.target(task)).is_refused()
    }

    #[inline(always)]
    fn judge_signal(&self, task: Object, signal: u32) -> Option<ReturnCode> {
        let is_root = current_task().follow(Field::TaskCredentials).read::<u32>(Field::EffectiveUser) == 0;
        judge_signal(self.state(), signal, is_root, self.target(task))
            .is_refused()
            .then(|| self.refuse(action::SIGNAL))
    }

    /// The kernel checks a process's `mem` and `environ` only when they are opened.
    #[inline(always)]
    pub(super) fn judge_window(&self, entry: Entry, inode: Inode) -> Option<ReturnCode> {
        let name = entry.name_ends().0;
        if name as u32 != u32::from_le_bytes(*b"mem\0") && name != u64::from_le_bytes(*b"environ\0") {
            return None;
        }
        let pid = inode.0.container(Field::ProcInode).follow(Field::ProcPid);
        let task = pid.follow(Field::PidTask).container(Field::TaskPidLink);
        (!pid.is_null() && !self.may_enter(task)).then(|| self.refuse(action::TRACE))
    }

    /// `is_quiet` marks a check that programs make in passing, whose failure is no news.
    #[inline(always)]
    fn refuse_unless_quiet(&self, is_quiet: bool, action: u32) -> i32 {
        if is_quiet { self.refusal() } else { self.refuse(action) }
    }
}

#[inline(always)]
fn judge_ioctl(request: u32) -> Option<i32> {
    TYPING_REQUESTS
        .into_iter()
        .any(|typing| typing == request)
        .then(Member::guarded)?
        .map(|member| member.refuse(action::TYPE_INTO_TERMINAL))
}

programs! {
    /// Also guards `/proc/PID/{mem,fd,environ}`, `process_vm_writev` and `pidfd_getfd`.
    fn ptrace_access_check(target: Object, mode: u32) {
        const ATTACH: u32 = 0x2;
        let member = Member::guarded()?;
        (!member.may_enter(target)).then(|| member.refuse_unless_quiet(mode & ATTACH == 0, action::TRACE))
    }

    fn task_kill(target: Object, _: u64, signal: u32) {
        Member::guarded().filter(|_| !is_harmless_signal(signal))?.judge_signal(target, signal)
    }

    /// A limit on time or descriptors ends a process as surely as a signal.
    fn task_setrlimit(target: Object) {
        const SIGKILL: u32 = 9;
        Member::guarded()?.judge_signal(target, SIGKILL)
    }

    fn task_alloc(_: u64, flags: u64) {
        const INTO_CGROUP: u64 = 1 << 33;
        (flags & INTO_CGROUP != 0).then(Member::any)?.map(|member| member.refuse(action::LEAVE_CGROUP))
    }

    /// Sandboxes need their capabilities in a user namespace. Root would mount a /proc of its own with them.
    fn capable(credentials: Object, namespace: Object, capability: u32, options: u32) {
        const NO_AUDIT: u32 = 0x2;
        const DAC_READ_SEARCH: u32 = 2;
        let member = Member::guarded()?;
        let has_it = credentials.read::<u64>(Field::EffectiveCapabilities) >> (capability & 63) & 1 != 0;
        let is_root = credentials.read::<u32>(Field::EffectiveUser) == 0;
        let applies = has_it && (is_root || namespace.read::<u32>(Field::NamespaceLevel) == 0) && !is_on_behalf();
        applies.then(|| member.refuse_unless_quiet(options & NO_AUDIT != 0 || capability <= DAC_READ_SEARCH, action::PRIVILEGE))
    }

    /// It would look like the kernel acting for someone else.
    fn uring_override_creds() {
        Some(Member::guarded()?.refuse(action::PRIVILEGE))
    }

    /// Changing a map takes no capability, only a descriptor, which root could open.
    fn bpf() {
        Some(Member::guarded()?.refuse(action::USE_BPF))
    }

    fn file_ioctl(_: u64, request: u32) {
        judge_ioctl(request)
    }

    fn file_ioctl_compat(_: u64, request: u32) {
        judge_ioctl(request)
    }
}
