//! Tells what the agent has just started: an MCP server, its hook, or a tool.

use anyhow::{Context, Result};
use taint_agents::setup::Server;
use taint_agents::{Agent, is_hook_command};
use taint_policy::BuiltInSource;
use taint_rules::Role;
use taint_store::labels::Durability;
use taint_system::process::{Identity, Process, program_name};

use crate::{Live, Session};

/// What Claude Code runs by itself: to update its plugins, and to know its terminal and its pull request.
pub const AGENTS_HELPERS: [&str; 5] = ["gh", "git", "npm", "ssh", "tmux"];

impl Session {
    /// `arguments` must be those of the first exec of a process that the agent forked. Any later
    /// one is the process's own choice.
    pub fn launched(&self, process: Process, arguments: &[String]) -> Role {
        let server = self.info.setup.servers.iter().position(|server| server.is_started_by(arguments));
        // Claude Code starts each of the model's commands through a shell.
        let is_helper = self.info.agent == Some(Agent::Claude)
            && arguments.first().is_some_and(|program| AGENTS_HELPERS.contains(&program_name(program)));
        if server.is_none() && !is_helper && !is_hook_command(arguments) {
            return Role::Tool;
        }
        let Ok(identity) = process.identity() else { return Role::Tool };
        let live = &mut *self.live.lock();
        if let Some(server) = server {
            self.note_server(live, identity, server);
            return Role::Server;
        }
        if is_helper {
            live.launches.helper_starts(identity);
        } else {
            live.launches.hook_starts(identity);
        }
        Role::Tool
    }

    fn note_server(&self, live: &mut Live, process: Identity, place: usize) {
        live.history.servers.retain(|(earlier, _)| earlier.is_alive());
        live.history.servers.push((process, place));
        self.store_or_complain(live);
    }

    /// Whether a child of the agent can count as a server, where their configuration cannot be read. It can until
    /// the first tool call, since only the user's own program has had a say by then.
    pub fn may_be_unnamed_server(&self, process: Process) -> bool {
        let live = self.live.lock();
        self.info.setup.servers.iter().any(Server::is_unnamed)
            && !live.has_had_call
            && process.parent() == Ok(self.leader())
            && live.history.sources.iter().all(|source| source.rule != BuiltInSource::Unreviewed.id())
    }

    pub fn add_unnamed_server(&self, process: Process) -> Result<()> {
        let place = self.info.setup.servers.iter().position(Server::is_unnamed).context("it has none")?;
        self.note_server(&mut self.live.lock(), process.identity()?, place);
        Ok(())
    }

    pub fn agents(&self) -> Vec<Identity> {
        self.info.agents(&self.live.lock().history)
    }

    /// For one more agent of a wrapper's.
    pub fn add_agent(&self, agent: Identity) -> Result<()> {
        let live = &mut *self.live.lock();
        live.history.later_agents.retain(|earlier| earlier.is_alive());
        live.history.later_agents.push(agent);
        self.store(live, Durability::Crash)
    }

    pub(crate) fn is_agent(&self, live: &Live, pid: u32) -> bool {
        self.info.agents(&live.history).iter().any(|agent| agent.pid == pid)
    }

    /// Where no kernel table has the roles. Never the agent's, which is not inherited.
    pub fn role_of(&self, process: Process) -> Role {
        self.live.lock().history.server_of(process).map_or(Role::Tool, |_| Role::Server)
    }

    /// Whether a hook message from this process comes from the agent. Any tool can send one too.
    pub fn is_agents_hook(&self, sender: Process) -> bool {
        let is_known = |process| self.live.lock().launches.is_hook(process);
        // A shell that runs the hook may fork it.
        is_known(sender) || sender.parent().is_ok_and(is_known)
    }

    /// Whether a shell given this line would be taken for a server or the hook. Codex passes a command
    /// on unchanged, and lets the model type into it.
    pub(crate) fn would_pose(&self, line: &str) -> bool {
        is_hook_command(&["sh", "-c", line].map(String::from))
            || self.info.setup.servers.iter().any(|server| !server.is_helper && server.is_shell_running(line))
    }
}
