//! Starts a command that waits to be let go, and then stands in for it towards our own parent.
#![expect(unsafe_code, reason = "forks, and hands signal dispositions on")]

use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork};
use rustix::process::{WaitOptions, waitpid};

use super::user::User;
use crate::text::plain;

/// The status of our own failure, as `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

const FORWARDED: [Signal; 10] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT]
};

pub struct Launched {
    pub pid: Pid,
    gate: UnixStream,
    signals: SignalFd,
}

/// Replaces this process. Returns only the status for why it could not.
pub fn execute(command: &mut Command) -> u8 {
    let error = command.exec();
    eprintln!("taint-agent: cannot run {}: {error}", plain(command.get_program().display()));
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }
}

impl Launched {
    /// Call it while there is only one thread. The child becomes `user`, and runs nothing if we die.
    pub fn paused(command: &mut Command, user: Option<&User>) -> Result<Self> {
        let (mut gate, mut childs_gate) = UnixStream::pair()?;
        let watched: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
        let inherited_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. If SIGCHLD were ignored, the exit status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: there is only one thread.
        let ForkResult::Parent { child } = (unsafe { fork() })? else {
            drop(gate);
            let ready = user
                .map_or(Ok(()), User::assume)
                .inspect_err(|error| eprintln!("taint-agent: cannot become the user: {error}"));
            let released = ready.is_ok()
                && childs_gate.write_all(&[0]).is_ok()
                && childs_gate.read_exact(&mut [0]).is_ok();
            let _ = inherited_mask.thread_set_mask();
            std::process::exit(if released { execute(command) } else { OWN_FAILURE }.into());
        };
        drop(childs_gate);
        gate.read_exact(&mut [0]).context("the command could not be prepared")?;
        Ok(Self { pid: child, gate, signals: SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)? })
    }

    pub fn release(&mut self) -> Result<()> {
        Ok(self.gate.write_all(&[0])?)
    }

    /// Passes signals and stops on until the command ends, and returns its status as a shell would.
    /// Returns None early if `other` becomes readable or `timeout` passes.
    pub fn wait(&self, other: Option<BorrowedFd>, timeout: PollTimeout) -> Result<Option<u8>> {
        loop {
            let mut sources: Vec<_> = [Some(self.signals.as_fd()), other]
                .into_iter()
                .flatten()
                .map(|source| PollFd::new(source, PollFlags::POLLIN))
                .collect();
            if poll(&mut sources, timeout).is_err() {
                continue;
            }
            if sources[0].any() != Some(true) {
                return Ok(None);
            }
            let Some(received) = self.signals.read_signal()? else { continue };
            match Signal::try_from(received.ssi_signo.cast_signed())? {
                Signal::SIGCHLD => {
                    let child = rustix::process::Pid::from_raw(self.pid.as_raw());
                    let Some((_, status)) = waitpid(child, WaitOptions::NOHANG | WaitOptions::UNTRACED)?
                    else {
                        continue;
                    };
                    match status.exit_status().or(status.terminating_signal().map(|number| 128 + number)) {
                        Some(status) => return Ok(Some(status as u8)),
                        // The shell takes the terminal back only when its own child stops.
                        None => raise(Signal::SIGSTOP)?,
                    }
                }
                // The terminal signals the whole process group, so the command has it already.
                signal if received.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP => {}
                signal => _ = kill(self.pid, signal),
            }
        }
    }
}
