//! What the supervisor needs of the kernel, checked before the command starts.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities};
use taint_system::process::Process;
use taint_system::sock_diag;
use taint_wire::backend::Scope;

use crate::sys::inject::Seized;

pub const CONTAINER_HINT: &str =
    "In a container, use the default profile or `--security-opt seccomp=unconfined`";

pub fn check(scope: Scope) -> Result<()> {
    let refused = |call: &str| format!("{call} is refused. {CONTAINER_HINT}");
    let own = Process::own();
    let shown = std::fs::read_link("/proc/self").context("/proc is not mounted")?;
    ensure!(
        shown.to_str() == Some(&own.0.to_string()),
        "/proc belongs to another PID namespace; mount it anew"
    );

    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may_trace = capabilities(None)?.permitted.contains(CapabilitySet::SYS_PTRACE);
    let is_allowed = matches!((yama.trim(), may_trace), ("" | "0" | "1", _) | ("2", true));
    ensure!(
        is_allowed,
        "the kernel lets no process look at its children; set the sysctl kernel.yama.ptrace_scope to 1"
    );
    own.read(std::ptr::from_ref(&own) as u64, 1).with_context(|| refused("process_vm_readv"))?;
    // No process has the id 0, so the kernel answers ESRCH unless a filter answers first.
    ensure!(Seized::new(Process(0)).err() == Some(Errno::SRCH), refused("ptrace"));
    rustix::fs::openat2(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::empty())
        .with_context(|| refused("openat2"))?;

    let module = |name: &str| format!("the kernel does not list its sockets; run `modprobe {name}`");
    sock_diag::check_unix().with_context(|| module("unix_diag"))?;
    if scope == Scope::Everything {
        sock_diag::receivers(libc::IPPROTO_TCP, (Ipv4Addr::LOCALHOST, 1).into())
            .with_context(|| module("tcp_diag"))?;
        sock_diag::receivers(libc::IPPROTO_UDP, (Ipv4Addr::LOCALHOST, 1).into())
            .with_context(|| module("udp_diag"))?;
    }
    Ok(())
}
