//! Starts a command that waits to be let go, and then stands in for it towards our own parent.
#![expect(unsafe_code, reason = "forks, and hands signal dispositions on")]

use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork};
use rustix::process::{WaitOptions, waitpid};

use crate::process::Process;
use crate::text::plain;
use crate::user::User;

/// The status of our own failure, as `env` and `timeout` have it.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

const FORWARDED: [Signal; 10] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT]
};

/// Turns the forked child into the parent of the command, which it starts behind the gate.
pub type Supervise<'a> = &'a dyn Fn(&mut Command, Arc<Gate>) -> Result<()>;

pub struct Launched {
    pub pid: Pid,
    /// The command's parent, if that is not us.
    supervisor: Option<Pid>,
    gate: UnixStream,
    signals: SignalFd,
    inherited_mask: SigSet,
}

/// The far end of `run`'s line to the command and its supervisor.
pub struct Gate {
    stream: UnixStream,
    inherited_mask: SigSet,
}

pub enum News {
    Ended(u8),
    Stopped,
}

impl Gate {
    /// For the command: returns once it is let go. It makes system calls only.
    pub fn pause(&self) {
        let mut stream = &self.stream;
        if stream
            .write_all(&std::process::id().to_ne_bytes())
            .and_then(|()| stream.read_exact(&mut [0]))
            .is_err()
        {
            // SAFETY: the call takes no pointer.
            unsafe { libc::_exit(OWN_FAILURE.into()) };
        }
        let _ = self.inherited_mask.thread_set_mask();
    }

    /// For the supervisor. `run` may have gone.
    pub fn tell(&self, news: News) {
        let _ = (&self.stream).write_all(&match news {
            News::Ended(status) => [0, status],
            News::Stopped => [1, 0],
        });
    }
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Replaces this process. Returns only the status for why it could not.
pub fn execute(command: &mut Command) -> u8 {
    let error = command.exec();
    cannot_run(command, &error)
}

pub fn cannot_run(command: &Command, error: &std::io::Error) -> u8 {
    eprintln!("taint-agent: cannot run {}: {error}", plain(command.get_program().display()));
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }
}

impl Launched {
    /// Call it while there is only one thread. The child becomes `user`, and runs nothing if we die.
    pub fn paused(
        command: &mut Command,
        user: Option<&User>,
        supervision: Option<Supervise>,
    ) -> Result<Self> {
        let (mut gate, stream) = UnixStream::pair()?;
        let watched: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
        let inherited_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. If SIGCHLD were ignored, the exit status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: there is only one thread.
        let ForkResult::Parent { child } = (unsafe { fork() })? else {
            drop(gate);
            let status = start(command, user, supervision, Gate { stream, inherited_mask });
            let status = status.inspect_err(|error| eprintln!("taint-agent: {error:#}"));
            std::process::exit(status.unwrap_or(OWN_FAILURE).into());
        };
        drop(stream);
        let mut pid = [0; 4];
        if gate.read_exact(&mut pid).is_err() {
            // It is about to say why.
            nix::sys::wait::waitpid(child, None)?;
            bail!("the command was not started");
        }
        let (pid, supervisor) = (Pid::from_raw(i32::from_ne_bytes(pid)), supervision.map(|_| child));
        Ok(Self {
            pid,
            supervisor,
            gate,
            inherited_mask,
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?,
        })
    }

    pub fn release(&mut self) -> Result<()> {
        Ok(self.gate.write_all(&[0])?)
    }

    /// Has the command exit without running, and undoes [`Self::paused`].
    pub fn abandon(self) -> Result<()> {
        drop(self.gate);
        nix::sys::wait::waitpid(self.supervisor.unwrap_or(self.pid), None)?;
        Ok(self.inherited_mask.thread_set_mask()?)
    }

    /// Passes signals and stops on until the command ends, and returns its status as a shell would.
    /// Returns None early if `other` becomes readable or `timeout` passes.
    pub fn wait(&self, other: Option<BorrowedFd>, timeout: PollTimeout) -> Result<Option<u8>> {
        loop {
            let news = self.supervisor.map(|_| self.gate.as_fd());
            let mut sources: Vec<_> = [Some(self.signals.as_fd()), news, other]
                .into_iter()
                .flatten()
                .map(|source| PollFd::new(source, PollFlags::POLLIN))
                .collect();
            if poll(&mut sources, timeout).is_err() {
                continue;
            }
            if news.is_some() && sources[1].any() == Some(true) {
                match self.supervisors_news()? {
                    News::Ended(status) => return Ok(Some(status)),
                    News::Stopped => self.stop_with_command()?,
                }
                continue;
            }
            if sources[0].any() != Some(true) {
                return Ok(None);
            }
            let Some(received) = self.signals.read_signal()? else { continue };
            match Signal::try_from(received.ssi_signo.cast_signed())? {
                Signal::SIGCHLD if news.is_some() => {}
                Signal::SIGCHLD => {
                    let child = rustix::process::Pid::from_raw(self.pid.as_raw());
                    let Some((_, status)) = waitpid(child, WaitOptions::NOHANG | WaitOptions::UNTRACED)?
                    else {
                        continue;
                    };
                    match status.exit_status().or(status.terminating_signal().map(|number| 128 + number)) {
                        Some(status) => return Ok(Some(status as u8)),
                        None => self.stop_with_command()?,
                    }
                }
                // The terminal signals the whole process group, so the command has it already.
                signal if received.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP => {}
                signal => _ = kill(self.pid, signal),
            }
        }
    }

    /// The shell takes the terminal back only when its own child stops.
    fn stop_with_command(&self) -> Result<()> {
        let is_stopped = Process(self.pid.as_raw().cast_unsigned()).stat().is_ok_and(|it| it.state == 'T');
        Ok(is_stopped.then_some(Signal::SIGSTOP).map_or(Ok(()), raise)?)
    }

    fn supervisors_news(&self) -> Result<News> {
        let mut news = [0; 2];
        if (&self.gate).read_exact(&mut news).is_ok() {
            return Ok(if news[0] == 0 { News::Ended(news[1]) } else { News::Stopped });
        }
        eprintln!(
            "taint-agent: the supervisor was killed, so the session's trapped calls all fail; end the command"
        );
        // It still has the terminal, and its signals are ours to die of now.
        FORWARDED.into_iter().collect::<SigSet>().thread_unblock()?;
        if let Ok(command) = Process(self.pid.as_raw().cast_unsigned()).handle() {
            let _ = poll(&mut [PollFd::new(command.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        }
        Ok(News::Ended(OWN_FAILURE))
    }
}

/// The forked child's part. Returns its exit status.
fn start(
    command: &mut Command,
    user: Option<&User>,
    supervision: Option<Supervise>,
    gate: Gate,
) -> Result<u8> {
    user.map_or(Ok(()), User::assume).context("cannot become the user")?;
    match supervision {
        Some(supervision) => supervision(command, Arc::new(gate)).map(|()| 0),
        None => {
            gate.pause();
            Ok(execute(command))
        }
    }
}
