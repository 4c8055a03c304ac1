//! Compiles a list of rules to a seccomp filter, and installs it.

use std::os::fd::{FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::io::{Errno, Result};
use taint_system::syscall::check;

#[cfg(target_arch = "x86_64")]
pub const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub const NATIVE_ARCH: u32 = 0xc000_00b7;

/// Numbers from here on are x32's.
pub const X32_BIT: u32 = 0x4000_0000;

/// A test of one argument, given by its position. Only `NotNull` looks at the upper 32 bits,
/// which the kernel ignores in an `int`.
#[derive(Clone, Copy)]
pub enum Test {
    Is(u32, u32),
    AnyBit(u32, u32),
    NoBit(u32, u32),
    NotNull(u32),
}

#[derive(Clone, Copy)]
pub enum Action {
    Allow,
    Notify,
    Fail(Errno),
    /// Return 0 without doing it.
    Ignore,
}

/// The first rule whose number matches and whose tests all pass decides.
pub struct Rule {
    pub number: libc::c_long,
    pub tests: Vec<Test>,
    pub action: Action,
}

const NUMBER: u32 = 0;
const ARCH: u32 = 4;

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn argument(index: u32) -> u32 {
    16 + 8 * index
}

fn jump(test: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: if_true as u8, jf: if_false as u8, k }
}

fn finish(k: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k }
}

/// Built back to front, so that each failed test knows how far it has to jump.
fn block(rule: &Rule) -> Vec<sock_filter> {
    let mut code = vec![finish(match rule.action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno.raw_os_error() as u32,
        Action::Ignore => libc::SECCOMP_RET_ERRNO,
    })];
    for test in &rule.tests {
        let out = code.len();
        let head = match *test {
            Test::Is(at, value) => vec![load(argument(at)), jump(BPF_JEQ, value, 0, out)],
            Test::AnyBit(at, bits) => vec![load(argument(at)), jump(BPF_JSET, bits, 0, out)],
            Test::NoBit(at, bits) => vec![load(argument(at)), jump(BPF_JSET, bits, out, 0)],
            Test::NotNull(at) => vec![
                load(argument(at)),
                jump(BPF_JEQ, 0, 0, 2),
                load(argument(at) + 4),
                jump(BPF_JEQ, 0, out, 0),
            ],
        };
        code.splice(0..0, head);
    }
    let out = code.len();
    code.splice(0..0, [load(NUMBER), jump(BPF_JEQ, rule.number as u32, 0, out)]);
    code
}

/// Filters the calling thread and all that it starts. Every 32-bit and x32 call is notified,
/// and a call with a number above `newest` does not exist.
pub fn install(rules: &[Rule], newest: u32) -> Result<OwnedFd> {
    let mut code = vec![
        load(ARCH),
        jump(BPF_JEQ, NATIVE_ARCH, 0, 2),
        load(NUMBER),
        jump(BPF_JGE, X32_BIT, 0, 1),
        finish(libc::SECCOMP_RET_USER_NOTIF),
        jump(BPF_JGE, newest + 1, 0, 1),
        finish(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    code.extend(rules.iter().flat_map(block));
    code.push(finish(libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // A signal must not restart a call that the supervisor has already begun on its behalf.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` points into `code`, which outlives the call, and the result is a new descriptor.
    unsafe {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        let listener = check(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program))?;
        Ok(OwnedFd::from_raw_fd(listener as i32))
    }
}
