//! Who is on the control socket, from the kernel's word alone.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use taint_system::process::Process;
use tokio::net::UnixStream;

pub struct Peer {
    pub uid: u32,
    pub process: Process,
    /// Tells when the process has exited, after which its id could be anyone's.
    pub handle: OwnedFd,
    /// The seccomp supervisor that connected on the process's behalf.
    pub supervisor: Option<u32>,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> Result<Self> {
        let credentials = stream.peer_cred()?;
        let process = Process(credentials.pid().unwrap_or(0).cast_unsigned());
        // Before Linux 6.5, only the id is to be had.
        let handle = match getsockopt(stream, sockopt::PeerPidfd) {
            Err(nix::errno::Errno::ENOPROTOOPT) => process.handle()?,
            handle => handle?,
        };
        Ok(Self { uid: credentials.uid(), process, handle, supervisor: None })
    }

    pub fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
    }

    /// Whose sessions it may see: everyone's when absent.
    pub fn sees(&self) -> Option<u32> {
        Some(self.uid).filter(|&uid| uid != 0)
    }
}
