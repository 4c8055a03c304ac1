//! What Docker's default seccomp profile refuses, as far as a supervisor could want it.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::*;

const REFUSED: [c_long; 10] = [
    SYS_pidfd_getfd,
    SYS_kcmp,
    SYS_unshare,
    SYS_setns,
    SYS_mount,
    SYS_bpf,
    SYS_fanotify_init,
    SYS_userfaultfd,
    SYS_perf_event_open,
    SYS_io_uring_setup,
];

/// Has `command` start under a filter like a container's.
pub fn confine(command: &mut Command) -> &mut Command {
    confine_further(command, &[])
}

pub fn confine_further<'a>(command: &'a mut Command, more: &[c_long]) -> &'a mut Command {
    let step = |code: u32, k: u32, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &number in REFUSED.iter().chain(more) {
        filter.push(step(BPF_JMP | BPF_JEQ, number as u32, 1));
        filter.push(step(BPF_RET, SECCOMP_RET_ERRNO | EPERM as u32, 0));
    }
    filter.push(step(BPF_RET, SECCOMP_RET_ALLOW, 0));
    // SAFETY: the closure makes system calls only, on memory that it owns.
    unsafe {
        command.pre_exec(move || {
            let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            nix::sys::prctl::set_no_new_privs()?;
            nix::errno::Errno::result(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const program))?;
            Ok(())
        })
    }
}
