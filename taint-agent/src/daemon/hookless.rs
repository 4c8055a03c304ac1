//! Stops an agent that would work without its hooks: in a session or, after `install`, anywhere on the machine.

use std::collections::HashMap;
use std::fs::read_link;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{Signal, pidfd_send_signal};
use taint_agents::command_line::CommandLine;
use taint_agents::setup::Invocation;
use taint_reader::Reader;
use taint_rules::State;
use taint_system::process::{Identity, Process, numbers_in};
use taint_system::text::plain;
use taint_system::time::Time;
use taint_system::user::User;
use taint_wire::audit::{AGENT_STOPPED, Entry};
use taint_wire::protocol::Start;
use taint_wire::refusal::{Refusal, Target};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Daemon;
use super::enrol::start_of;
use super::registry::Place;
use super::reload::administrators_policy;

/// Each has a thread, since a look at a user's files can hang.
const MOST_AGENTS_A_USER: usize = 256;
/// A supervisor reports an exec before it happens.
const EXEC_PATIENCE: Duration = Duration::from_secs(60);
/// A process's start is known no more closely.
const CLOCK_TICK: Duration = Duration::from_millis(10);
const MOST_FAILED_CHECKS: usize = 3;
/// An agent fetches its organisation's settings as it starts, and seldom after that.
const START_UP: Duration = Duration::from_secs(10);

pub async fn watch(daemon: Arc<Daemon>, mut new_agents: UnboundedReceiver<Process>) {
    let scanning = daemon.clone();
    std::thread::spawn(move || announce_missed(&scanning));
    let mut watched: HashMap<Identity, (u64, Weak<()>)> = HashMap::new();
    while let Some(process) = new_agents.recv().await {
        watched.retain(|_, (_, thread)| thread.strong_count() > 0);
        let (Ok(handle), Ok(identity), Ok(uid)) =
            (process.handle(), process.identity(), process.status().and_then(|it| it.number("Uid", 10)))
        else {
            continue;
        };
        if watched.contains_key(&identity) {
            continue;
        }
        if watched.values().filter(|(user, _)| *user == uid).count() >= MOST_AGENTS_A_USER {
            tracing::warn!(
                "user {uid} has over {MOST_AGENTS_A_USER} agents, so the hooks of process {} go unchecked",
                process.0
            );
            continue;
        }
        let (agent, is_watched) = (Watched { daemon: daemon.clone(), process, handle }, Arc::new(()));
        watched.insert(identity, (uid, Arc::downgrade(&is_watched)));
        let complain = move |error: anyhow::Error| {
            tracing::error!("cannot check the hooks of process {}: {error:#}", process.0)
        };
        let follow = move || {
            agent.follow().err().filter(|_| !agent.ends_within(0)).into_iter().for_each(complain);
            drop(is_watched);
        };
        if let Err(error) = std::thread::Builder::new().spawn(follow) {
            complain(error.into());
        }
    }
}

/// For agents that started while no daemon was running. One from before `install` is left to finish its work.
fn announce_missed(daemon: &Daemon) {
    let Ok(installed) = daemon.paths.receipt().metadata().and_then(|receipt| receipt.modified()) else {
        return;
    };
    let is_later = |process: &Process| {
        process.stat().is_ok_and(|stat| Time::ago(stat.age().saturating_sub(CLOCK_TICK)) > installed.into())
    };
    for process in numbers_in("/proc").into_iter().map(Process).filter(is_later) {
        daemon.registry.agent_starts(process, &process.arguments());
    }
}

struct Watched {
    daemon: Arc<Daemon>,
    process: Process,
    handle: OwnedFd,
}

impl Watched {
    fn ends_within(&self, milliseconds: u16) -> bool {
        poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
    }

    /// Returns once it has ended, has been stopped, or has turned out to be none of our business.
    fn follow(&self) -> Result<()> {
        let Self { daemon, process, .. } = self;
        let _runtime = daemon.registry.runtime.enter();
        let began = Instant::now();
        let line = loop {
            match CommandLine::of(*process).filter(|_| process.stat().is_ok_and(|it| !it.only_forked)) {
                Some(line) => break line,
                None if began.elapsed() > EXEC_PATIENCE
                    || self.ends_within(1 + began.elapsed().as_millis() as u16 / 10) =>
                {
                    return Ok(());
                }
                None => {}
            }
        };
        let place = daemon.registry.place_of(*process)?;
        if !line.converses() || !self.is_ours(&place) {
            return Ok(());
        }
        let start = start_of(*process, line.agent)?;
        let user = User::of(*process, &start.environment)?;
        // It needs its login and its model before its first hook.
        if let Place::Inside(running) = place
            && !line.is_script
            && running.session.state() != State::Clean
            && let Err(error) = daemon.admit(running, *process, line.agent)
        {
            return self.stop(&user, &start, &format!("{error:#}"));
        }
        let Start { arguments, environment, folder, .. } = &start;
        let switches =
            line.agent.hook_switches(&Invocation { arguments, environment, folder, home: &user.home });
        let (mut checked, mut failures) = (None, 0);
        loop {
            let changed = |path: &std::path::PathBuf| {
                path.metadata().ok().map(|file| (Time::of_change(&file), file.len()))
            };
            let now: Vec<_> = user.with_rights(|| switches.iter().map(changed).collect());
            if checked.as_ref() != Some(&now) {
                match Reader::new(&user).hook_fault(&start, line.is_script, &daemon.paths.socket) {
                    Ok(None) => checked = Some(now),
                    Ok(Some(fault)) => return self.stop_for_its_hooks(&user, &start, &fault),
                    Err(error) if failures >= MOST_FAILED_CHECKS => {
                        return self.stop_for_its_hooks(
                            &user,
                            &start,
                            &format!("its hooks cannot be checked: {error:#}"),
                        );
                    }
                    Err(_) => failures += 1,
                }
            }
            if switches.is_empty() && checked.is_some()
                || self.ends_within(if began.elapsed() < START_UP { 20 } else { 500 })
            {
                return Ok(());
            }
        }
    }

    fn is_ours(&self, place: &Place) -> bool {
        match place {
            // What an agent's tool starts is a tool, and held as one.
            Place::Inside(running) => {
                let (info, agents) = (&running.session.info, running.session.agents());
                let is_agent = |process: Process| process.identity().is_ok_and(|it| agents.contains(&it));
                is_agent(self.process) || !info.has_direct_agent() && !self.process.ancestors().any(is_agent)
            }
            // A container has settings of its own, and no way to us.
            Place::Outside => {
                let namespaces =
                    |process: Process| ["ns/net", "ns/pid"].map(|link| read_link(process.path(link)).ok());
                self.daemon.kernel.is_ok()
                    && self.daemon.paths.receipt().exists()
                    && namespaces(self.process) == namespaces(Process::own())
            }
            Place::Unknown => false,
        }
    }

    fn stop_for_its_hooks(&self, user: &User, start: &Start, fault: &str) -> Result<()> {
        let is_audit_only = match self.daemon.registry.place_of(self.process)? {
            Place::Inside(running) => {
                let target = Target::Action { what: "work without its hooks".into() };
                running.session.refused(Refusal {
                    pid: self.process.0,
                    program: self.process.name(),
                    target,
                });
                running.session.policy().audit_only()
            }
            _ => administrators_policy().is_ok_and(|policy| policy.audit_only()),
        };
        if !is_audit_only {
            return self.stop(user, start, fault);
        }
        self.log(user, start, "would have stopped an agent", fault);
        Ok(())
    }

    fn stop(&self, user: &User, start: &Start, why: &str) -> Result<()> {
        self.log(user, start, AGENT_STOPPED, why);
        // A copy has only the rights that the process has, which opening it anew would not.
        if let Ok(errors) = self.process.copy_descriptor(libc::STDERR_FILENO)
            && poll(&mut [PollFd::new(errors.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
        {
            let line =
                format!("taint-agent: stopped {}: {}\r\n", start.agent.unwrap_or_default(), plain(why));
            let _ = user.with_rights(|| rustix::io::write(errors, line.as_bytes()));
        }
        Ok(pidfd_send_signal(&self.handle, Signal::KILL)?)
    }

    fn log(&self, user: &User, start: &Start, what: &str, why: &str) {
        let what = format!(
            "{what}, {} (process {}): {}",
            start.agent.unwrap_or_default(),
            self.process.0,
            plain(why)
        );
        self.daemon.shared.audit.append(user.uid, "", Entry::Daemon { what });
    }
}
