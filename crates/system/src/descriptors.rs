//! Descriptors that a daemon inherits, watches or lets go of.
#![expect(unsafe_code, reason = "takes over, and closes, inherited descriptors")]

use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, fork, setsid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn watch(descriptor: OwnedFd, interest: Interest) -> Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }.map_err(std::io::Error::from)?)
}

pub fn raise_limit() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

/// The socket that systemd has passed, if any.
pub fn activated_socket() -> Result<Option<UnixListener>> {
    // SAFETY: systemd passes the descriptor for this process to own.
    Ok(sd_notify::listen_fds()?.next().map(|number| unsafe { UnixListener::from_raw_fd(number) }))
}

/// Leaves the caller's terminal, process tree and pipes. Call it before any thread or file exists.
pub fn detach() -> Result<()> {
    // SAFETY: there is only one thread.
    if let ForkResult::Parent { .. } = unsafe { fork() }? {
        std::process::exit(0);
    }
    setsid()?;
    SigSet::empty().thread_set_mask()?;
    // SAFETY: nothing in this process owns a descriptor above standard error yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    Ok(())
}
