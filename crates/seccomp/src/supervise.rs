//! The supervisor's process, from its fork to the exit of the session's last process.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use taint_system::launch::{Gate, News, cannot_run};
use taint_system::process::{Descriptor, Process};
use taint_system::{landlock, rights};
use taint_wire::backend::Scope;

use crate::files::Files;
use crate::link::DaemonLink;
use crate::process_tree::ProcessTree;
use crate::requirements;
use crate::sockets::Sockets;
use crate::supervisor::Supervisor;
use crate::sweep::Channels;
use crate::sys::filter;
use crate::sys::listener::Listener;
use crate::sys::process::{
    Fate, {self as own},
};
use crate::traps::Traps;
use crate::workers::Workers;

pub struct Supervision {
    pub scope: Scope,
    /// The command is a known agent.
    pub has_agent: bool,
    /// The daemon's.
    pub socket: PathBuf,
}

impl Supervision {
    /// Turns this process, a child of `run` with one thread, into the supervisor and parent of `command`.
    pub fn run(&self, command: &mut Command, gate: Arc<Gate>) -> Result<()> {
        let (inherited, private): (Vec<_>, Vec<_>) =
            Process::own().descriptors().into_iter().partition(survives_exec);
        private
            .iter()
            .filter(|descriptor| descriptor.number != gate.as_fd().as_raw_fd())
            .for_each(|descriptor| own::close_forked(descriptor.number));
        let null = File::options().read(true).write(true).open("/dev/null")?;
        requirements::check(self.scope)?;
        let waiting = gate.clone();
        own::before_exec(command, process::umask(rustix::fs::Mode::empty()), move || waiting.pause());
        let supervisor = self.install(Channels::new(inherited)?)?;

        let pid = match command.spawn() {
            Ok(child) => child.id(),
            Err(error) => {
                gate.tell(News::Ended(cannot_run(command, &error)));
                return Ok(());
            }
        };
        step_aside(&supervisor, &null)?;
        reap(&supervisor, pid, &gate);
        Ok(())
    }

    /// Only this thread gets the filter, and the command inherits it. All others descend from one made before.
    fn install(&self, channels: Channels) -> Result<Arc<Supervisor>> {
        let (files, sockets, link) =
            (Files::new()?, Sockets::new()?, Arc::new(DaemonLink::new(self.socket.clone())));
        // The session has our user. This keeps it out of our memory and descriptors.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        process::set_child_subreaper(Some(process::getpid()))?;
        own::let_calls_be_interrupted()?;
        SigSet::all().thread_block()?;
        SigSet::from(own::INTERRUPT).thread_unblock()?;

        let (traps, tree) =
            (Traps::new(self.scope, sockets.copies.is_some()), ProcessTree::new(self.has_agent));
        let ((hand_over, take_over), obeying) = (mpsc::channel(), link.clone());
        thread::Builder::new()
            .spawn(move || take_over.recv().map(|(supervisor, traps)| serve(supervisor, traps, obeying)))?;
        let supervisor = Arc::new(Supervisor {
            scope: self.scope,
            listener: Listener::new(
                filter::install(&traps.rules, crate::traps::NEWEST_KNOWN).map_err(explain_filter)?,
            ),
            daemon: link,
            launcher: nix::unistd::getppid().as_raw().cast_unsigned(),
            privileged: rights::is_privileged(),
            confines_tools: self.scope == Scope::Doors && landlock::has_scopes(),
            repairs: Default::default(),
            tree,
            domains: Default::default(),
            files,
            sockets,
            channels,
            credentials: Default::default(),
            suspects: Default::default(),
            is_unswept: false.into(),
            waits: Default::default(),
            view: Default::default(),
            gate: Default::default(),
            last_refusal: Default::default(),
        });
        supervisor
            .sockets
            .copies
            .iter()
            .for_each(|copies| copies.keep_inherited(&supervisor.channels.inherited));
        hand_over.send((supervisor.clone(), traps)).ok().context("the supervisor's threads did not start")?;
        Ok(supervisor)
    }
}

fn survives_exec(descriptor: &Descriptor) -> bool {
    let flags = Process::own().descriptor_info(descriptor.number).and_then(|info| info.number("flags", 8));
    flags.is_ok_and(|flags| flags as i32 & libc::O_CLOEXEC == 0)
}

fn serve(supervisor: Arc<Supervisor>, traps: Traps, link: Arc<DaemonLink>) {
    thread::scope(|scope| {
        scope.spawn(|| link.obey(&supervisor));
        scope.spawn(|| supervisor.waits.patrol(&supervisor.listener));
        if let Some(copies) = &supervisor.sockets.copies {
            scope.spawn(|| copies.patrol(&supervisor.tree));
        }
        Workers::serve(supervisor.clone(), traps);
    });
}

/// Tells `run` what becomes of the command, and returns when the session has no process left.
fn reap(supervisor: &Supervisor, command: u32, gate: &Gate) {
    let mut command = Some(command);
    while let Ok((child, fate)) = own::next_fate() {
        if command != Some(child) {
            continue;
        }
        let status = match fate {
            Fate::Exited(code) => Some(code),
            Fate::Killed(signal) => Some(128 + signal),
            Fate::Stopped => {
                gate.tell(News::Stopped);
                continue;
            }
            Fate::Continued => None,
        };
        if let Some(status) = status {
            command = None;
            supervisor.tree.forget_agent();
            gate.tell(News::Ended(status as u8));
        }
        // `run` stops when the command does, and may not have been woken with it.
        if Process(supervisor.launcher).stat().is_ok_and(|run| run.state == 'T') {
            let _ = own::signal_process(supervisor.launcher, libc::SIGCONT);
        }
    }
}

/// Lets go of the caller's terminal, pipes and folder, since we may outlive the command.
fn step_aside(supervisor: &Supervisor, null: &File) -> Result<()> {
    process::setsid()?;
    process::chdir("/")?;
    for descriptor in &supervisor.channels.inherited {
        own::overwrite_inherited(descriptor.number, null.as_fd())?;
    }
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    Ok(process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

fn explain_filter(errno: Errno) -> anyhow::Error {
    anyhow::anyhow!(match errno {
        Errno::INVAL => "the seccomp supervisor needs Linux 5.19 or later".into(),
        Errno::BUSY =>
            "another seccomp supervisor already holds this process, and the kernel allows only one".into(),
        errno => format!("cannot install a seccomp filter: {errno}. {}", requirements::CONTAINER_HINT),
    })
}
