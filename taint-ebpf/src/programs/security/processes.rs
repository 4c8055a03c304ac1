//! Other processes, privilege, and the terminal.

use taint_ebpf::event::action;
use taint_ebpf::kernel_field::Field;
use taint_ebpf::table::role;

use super::inode::Inode;
use super::path::Entry;
use super::{Inmate, Verdict, current_task, is_on_behalf, programs};
use crate::kernel::Object;
use crate::maps;

impl Inmate {
    #[inline(always)]
    fn shares_session_with(&self, task: Object) -> bool {
        self.owns_cgroup(task.follow(Field::TaskCgroups).follow(Field::UnifiedCgroup))
    }

    #[inline(always)]
    fn may_enter(&self, task: Object) -> bool {
        let (role, pid) = (self.role(), task.read(Field::TaskTgid));
        let theirs = maps::process(pid).map_or(role::TOOL, |process| process.role);
        self.shares_session_with(task)
            && (role == role::AGENT || theirs == role || pid == maps::current_pid())
    }

    /// The kernel checks a process's `mem` and `environ` only when they are opened.
    #[inline(always)]
    pub(super) fn judge_window(&self, entry: Entry, inode: Inode) -> Option<Verdict> {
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

/// TIOCSTI and TIOCLINUX.
#[inline(always)]
fn judge_ioctl(request: u32) -> Option<i32> {
    matches!(request, 0x5412 | 0x541c)
        .then(Inmate::guarded)?
        .map(|inmate| inmate.refuse(action::TYPE_INTO_TERMINAL))
}

programs! {
    /// Also guards `/proc/PID/{mem,fd,environ}`, `process_vm_writev` and `pidfd_getfd`.
    fn ptrace_access_check(target: Object, mode: u32) {
        const ATTACH: u32 = 0x2;
        let inmate = Inmate::guarded()?;
        (!inmate.may_enter(target)).then(|| inmate.refuse_unless_quiet(mode & ATTACH == 0, action::TRACE))
    }

    fn task_kill(target: Object, _: u64, signal: u32) {
        // None, SIGCONT, SIGTSTP and SIGWINCH: an agent sends these to its whole process group.
        let inmate = Inmate::guarded().filter(|_| !matches!(signal, 0 | 18 | 20 | 28))?;
        let is_enforcer = maps::process(target.read(Field::TaskTgid)).is_some_and(|process| process.role == role::ENFORCER);
        let is_root = current_task().follow(Field::TaskCredentials).read::<u32>(Field::EffectiveUser) == 0;
        (is_enforcer || is_root && !inmate.shares_session_with(target)).then(|| inmate.refuse(action::SIGNAL))
    }

    fn task_alloc(_: u64, flags: u64) {
        const INTO_CGROUP: u64 = 1 << 33;
        (flags & INTO_CGROUP != 0).then(Inmate::any)?.map(|inmate| inmate.refuse(action::LEAVE_CGROUP))
    }

    /// Sandboxes need their capabilities in a user namespace. Root would mount a /proc of its own with them.
    fn capable(credentials: Object, namespace: Object, capability: u32, options: u32) {
        const NO_AUDIT: u32 = 0x2;
        const DAC_READ_SEARCH: u32 = 2;
        let inmate = Inmate::guarded()?;
        let has_it = credentials.read::<u64>(Field::EffectiveCapabilities) >> (capability & 63) & 1 != 0;
        let is_root = credentials.read::<u32>(Field::EffectiveUser) == 0;
        let applies = has_it && (is_root || namespace.read::<u32>(Field::NamespaceLevel) == 0) && !is_on_behalf();
        applies.then(|| inmate.refuse_unless_quiet(options & NO_AUDIT != 0 || capability <= DAC_READ_SEARCH, action::PRIVILEGE))
    }

    /// It would look like the kernel acting for someone else.
    fn uring_override_creds() {
        Some(Inmate::guarded()?.refuse(action::PRIVILEGE))
    }

    /// Changing a map takes no capability, only a descriptor, which root could open.
    fn bpf() {
        Some(Inmate::guarded()?.refuse(action::USE_BPF))
    }

    fn file_ioctl(_: u64, request: u32) {
        judge_ioctl(request)
    }

    fn file_ioctl_compat(_: u64, request: u32) {
        judge_ioctl(request)
    }
}
