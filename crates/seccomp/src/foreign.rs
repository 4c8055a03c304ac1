//! Calls made through the 32-bit and x32 interfaces. They work only while the session is clean.

use std::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;

use crate::call::{Call, Outcome, Reply};
use crate::files::open;

// The first numbers are the same on i386 and on 32-bit Arm.
const EXIT: u32 = 1;
const OPEN: u32 = 5;
const CLONE: u32 = 120;
#[cfg(target_arch = "x86_64")]
const EXIT_GROUP_OPENAT_SECCOMP: [u32; 3] = [252, 295, 354];
#[cfg(target_arch = "aarch64")]
const EXIT_GROUP_OPENAT_SECCOMP: [u32; 3] = [248, 322, 383];

pub fn judge(call: &mut Call, number: u32) -> Outcome {
    let [exit_group, openat, seccomp] = EXIT_GROUP_OPENAT_SECCOMP;
    let blind = (libc::SYS_io_uring_setup..=libc::SYS_io_uring_register).contains(&number.into())
        || [libc::SYS_clone3, libc::SYS_openat2, seccomp.into()].contains(&number.into());
    if number == EXIT || number == exit_group {
        return Ok(Reply::Continue);
    }
    if blind || number > crate::traps::NEWEST_KNOWN {
        return Err(Errno::NOSYS.into());
    }
    if number == CLONE && call.int(0) & libc::CLONE_FILES != 0 {
        call.supervisor.tree.shares_descriptors.store(true, SeqCst);
    }
    if !call.is_clean() {
        call.refuse_to("make 32-bit system calls")?;
        return Ok(Reply::Continue);
    }
    let [first, second, third, fourth, ..] = call.args.map(|wide| wide as u32 as u64);
    call.args = match number {
        OPEN => [libc::AT_FDCWD as u64, first, second, third, 0, 0],
        _ if number == openat => [first, second, third, fourth, 0, 0],
        _ => return Ok(Reply::Continue),
    };
    open::openat(call)
}
