//! Starts a delegate: a process of ours that works with a user's ids, outside every session.

use std::io::BufRead;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getuid, seteuid};
use parking_lot::Mutex;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::lines;
use crate::process::own_command;
use crate::user::User;

/// Keeps sessions from signalling the process with this id.
pub static SHIELD: OnceLock<Box<dyn Fn(u32) -> Result<()> + Send + Sync>> = OnceLock::new();

/// Ends the process when it is dropped.
pub struct Delegate(pub Child);

impl Delegate {
    /// Also gives our end of the socket that is its standard input, and by default its output too.
    /// It waits there for a line with its [`User`].
    pub fn start(subcommand: &str, output: Option<OwnedFd>) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let output = output.map_or_else(|| theirs.try_clone().map(OwnedFd::from), Ok)?;
        let mut command = own_command(subcommand);
        command.env_clear().stdin(OwnedFd::from(theirs)).stdout(output).stderr(Stdio::null());
        let delegate = Self(command.spawn().with_context(|| format!("cannot start a {subcommand}"))?);
        SHIELD.get().map(|shield| shield(delegate.0.id())).transpose()?;
        Ok((delegate, ours))
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Delegate {
    fn drop(&mut self) {
        if self.is_running() && self.0.kill().is_ok() {
            // Its exit takes a while, and nobody need wait for that.
            let child = Pid::from_raw(self.0.id().cast_signed());
            let _ = std::thread::Builder::new().spawn(move || waitpid(child, None));
        }
    }
}

/// Has a delegate started ahead of need, since its start takes longer than most of its work. `Ends` are our ends of its sockets.
pub struct Spare<Ends> {
    start: fn() -> Result<(Delegate, Ends)>,
    supply: Mutex<Option<Receiver<(Delegate, Ends)>>>,
}

impl<Ends: Send + 'static> Spare<Ends> {
    pub const fn new(start: fn() -> Result<(Delegate, Ends)>) -> Self {
        Self { start, supply: Mutex::new(None) }
    }

    /// Keeps one ready from now on. Each starts with the calling thread's rights, so those must not be borrowed.
    pub fn keep(&self) {
        let (start, (offer, supply)) = (self.start, sync_channel(0));
        let mut kept = self.supply.lock();
        let supply_all = move || std::iter::from_fn(|| start().ok()).try_for_each(|it| offer.send(it));
        if kept.is_none() && std::thread::Builder::new().spawn(supply_all).is_ok() {
            *kept = Some(supply);
        }
    }

    pub fn stop_keeping(&self) {
        self.supply.lock().take();
    }

    /// The one that is ready, or else a new one.
    pub fn take(&self) -> Result<(Delegate, Ends)> {
        let mut supply = self.supply.lock();
        let offer = supply.as_ref().map(Receiver::try_recv);
        // A start has failed. The next `keep` tries again.
        supply.take_if(|_| matches!(offer, Some(Err(TryRecvError::Disconnected))));
        drop(supply);
        let ready = offer.and_then(Result::ok);
        ready.and_then(|mut it| it.0.is_running().then_some(it)).map_or_else(self.start, Ok)
    }
}

/// The delegate's first step: becomes the user that the first line names.
pub fn become_user(input: &mut impl BufRead) -> Result<User> {
    let user: User = lines::receive(input)?.context("no user was named")?;
    if getuid().is_root() && user.uid != 0 {
        // The thread that started this process may have had borrowed rights.
        seteuid(getuid())?;
        user.assume()?;
    }
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(user)
}
