//! Tells what the agent has just started: an MCP server, its hook, or a tool.

use std::collections::{HashSet, VecDeque};

use super::Session;
use crate::hook::is_hook_command;
use crate::policy::Role;
use crate::system::process::{Identity, Process};

const MOST_HOOKS: usize = 256;
const MOST_CALLS: usize = 256;

#[derive(Default)]
pub struct Launches {
    /// Recent hook processes that the agent itself started.
    hooks: VecDeque<Identity>,
    /// The ids of the MCP calls that are running.
    calls: HashSet<String>,
}

impl Session {
    /// `arguments` must be those of the first exec of a process that the agent forked. Any later
    /// one is the process's own choice.
    pub fn launched(&self, process: Process, arguments: &[String]) -> Role {
        let server = self.origin.setup.servers.iter().position(|server| server.is_started_by(arguments));
        if server.is_none() && !is_hook_command(arguments) {
            return Role::Tool;
        }
        let Ok(identity) = process.identity() else { return Role::Tool };
        let progress = &mut *self.progress.lock();
        if let Some(server) = server {
            progress.ledger.servers.retain(|(earlier, _)| earlier.is_alive());
            progress.ledger.servers.push((identity, server));
            self.store_or_complain(progress);
            return Role::Server;
        }
        progress.launches.hooks.truncate(MOST_HOOKS - 1);
        progress.launches.hooks.push_front(identity);
        Role::Tool
    }

    /// Whether a shell given this line would be taken for a server or the hook. Codex passes a command
    /// on unchanged, and lets the model type into it.
    pub(super) fn would_pose(&self, line: &str) -> bool {
        is_hook_command(&["sh", "-c", line].map(String::from))
            || self.origin.setup.servers.iter().any(|server| server.is_shell_running(line))
    }

    /// Where no kernel table has the roles. Never the agent's, which is not inherited.
    pub fn role_of(&self, process: Process) -> Role {
        self.progress.lock().ledger.server_of(process).map_or(Role::Tool, |_| Role::Server)
    }

    /// Whether a hook message from this process comes from the agent. Any tool can send one too.
    pub fn is_agents_hook(&self, sender: Process) -> bool {
        let is_known = |process: Process| {
            process.identity().is_ok_and(|identity| self.progress.lock().launches.hooks.contains(&identity))
        };
        // A shell that runs the hook may fork it.
        is_known(sender) || sender.parent().is_ok_and(is_known)
    }
}

impl Launches {
    pub fn call_starts(&mut self, id: &str, tool: &str) {
        if tool.starts_with("mcp__") && self.calls.len() < MOST_CALLS {
            self.calls.insert(id.into());
        }
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn call_ends(&mut self, id: &str) {
        self.calls.remove(id);
    }
}
