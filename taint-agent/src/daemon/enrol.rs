//! Makes a session of an agent that is already running, when its hook first reports.

use std::collections::HashMap;
use std::fs::read_link;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use taint_agents::claude::shell::has_prefix;
use taint_agents::command_line::CommandLine;
use taint_agents::{Agent, is_hook_command};
use taint_system::paths::SHELL_NAME;
use taint_system::process::{Process, program_name};
use taint_wire::backend::Mechanism;
use taint_wire::protocol::Start;

use super::peer::Peer;
use super::registry::{Place, UNKNOWN_SESSION};
use super::{Daemon, Running};

const NO_DOORS: &str = "this kernel cannot close local ways out of an agent that is already running, so shell calls will be \
                        refused once the session is restricted. Start it with `taint-agent run` to keep them";

/// A lock for each agent that is being enrolled.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<Process, Arc<Mutex<()>>>>);

impl Turns {
    pub fn of(&self, agent: Process) -> Arc<Mutex<()>> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry(agent).or_default().clone()
    }
}

impl Daemon {
    pub(super) fn enrol(self: &Arc<Self>, peer: &Peer, agent: Agent) -> Result<Arc<Running>> {
        // An agent starts its servers and its first hook at the same moment.
        let leader = agent_behind(peer.process)?;
        let turn = self.enrolments.of(leader);
        let _one_at_a_time = turn.lock();
        match self.registry.place_of(leader)? {
            Place::Inside(running) => return Ok(running),
            Place::Unknown => bail!(UNKNOWN_SESSION),
            Place::Outside => {}
        }
        let (running, mut warnings) = self.begin(peer, None, start_of(leader, agent)?)?;
        if running.session.info.mechanisms.doors == Mechanism::None
            && !peer.process.environment().is_ok_and(|it| has_prefix(&it))
        {
            warnings.push(NO_DOORS.into());
        }
        running.session.tell_user(warnings);
        Ok(running)
    }
}

/// The sender's parent, or its grandparent if a shell stands between them only to run it.
pub fn agent_behind(sender: Process) -> Result<Process> {
    let parent = sender.parent()?;
    let arguments = parent.arguments();
    let runs_prefix = |line: &String| {
        shlex::split(line).is_some_and(|words| words.len() == 2 && program_name(&words[0]) == SHELL_NAME)
    };
    let is_go_between = matches!(arguments.as_slice(), [_, flag, line] if flag == "-c" && (runs_prefix(line) || is_hook_command(&arguments)));
    let agent = if is_go_between { parent.parent()? } else { parent };
    // An orphan's parent is init or a service manager, whose tree is the whole machine or login.
    let is_manager = agent.0 <= 1 || agent.name() == "systemd";
    ensure!(!is_manager, "the agent that started this hook has exited");
    let daemon = Process::own();
    daemon
        .ancestors()
        .all(|ancestor| ancestor != agent)
        .then_some(agent)
        .context("the daemon cannot be part of a session: start it from another process")
}

/// How a running agent was started.
pub fn start_of(process: Process, agent: Agent) -> Result<Start> {
    let arguments = CommandLine::of(process).map_or_else(|| process.arguments(), |line| line.arguments);
    Ok(Start {
        pid: process.0,
        headless: agent.is_headless(&arguments, is_terminal(process, "fd/1")),
        arguments,
        environment: process.environment()?,
        folder: read_link(process.path("cwd"))?,
        agent: Some(agent),
        ..Start::default()
    })
}

pub fn is_terminal(process: Process, descriptor: &str) -> bool {
    let target = read_link(process.path(descriptor)).unwrap_or_default();
    target.starts_with("/dev/pts") || target.to_string_lossy().starts_with("/dev/tty")
}
