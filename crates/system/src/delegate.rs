//! Starts a delegate: a process of ours that works with a user's ids, outside every session.

use std::io::BufRead;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getuid, seteuid};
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
