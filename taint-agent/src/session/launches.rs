//! Tells what the agent has just started: an MCP server, its hook, or a tool.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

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
    /// Running servers, each with its place in the recorded set-up.
    servers: Vec<(Identity, usize)>,
    /// The ids of the MCP calls that are running.
    calls: HashSet<String>,
    /// The credentials that each server has opened as its own.
    claimed: HashSet<(Option<String>, PathBuf)>,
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
        let launches = &mut self.progress.lock().launches;
        if let Some(server) = server {
            launches.servers.retain(|(earlier, _)| earlier.is_alive());
            launches.servers.push((identity, server));
            return Role::Server;
        }
        launches.hooks.truncate(MOST_HOOKS - 1);
        launches.hooks.push_front(identity);
        Role::Tool
    }

    /// Where no kernel table has the roles. Never the agent's, which is not inherited.
    pub fn role_of(&self, process: Process) -> Role {
        self.progress.lock().launches.server_of(process).map_or(Role::Tool, |_| Role::Server)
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
    /// The place in the set-up of the server that `process` is part of.
    pub fn server_of(&self, process: Process) -> Option<usize> {
        process
            .ancestors()
            .find_map(|ancestor| self.servers.iter().find(|(server, _)| server.pid == ancestor.0))
            .map(|(_, index)| *index)
    }

    pub fn call_starts(&mut self, id: &str, tool: &str) {
        if tool.starts_with("mcp__") && self.calls.len() < MOST_CALLS {
            self.calls.insert(id.into());
        }
    }

    pub fn call_ends(&mut self, id: &str) {
        self.calls.remove(id);
    }

    /// Whether `path` is the server's own: it `belongs`, was opened before, or is opened while no
    /// MCP tool is running.
    pub fn claim(&mut self, server: Option<&str>, path: &Path, belongs: bool) -> bool {
        let claim = (server.map(str::to_owned), path.to_owned());
        if belongs || self.calls.is_empty() {
            self.claimed.insert(claim.clone());
        }
        self.claimed.contains(&claim)
    }
}
