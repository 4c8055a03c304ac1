//! Remembers the hook processes that the agent has started, and the MCP calls that are running.

use std::collections::{HashSet, VecDeque};

use taint_system::process::{Identity, Process};

const MOST_HOOKS: usize = 256;
const MOST_CALLS: usize = 256;

#[derive(Default)]
pub struct Launches {
    /// Recent hook processes that the agent itself started.
    hooks: VecDeque<Identity>,
    /// The same for the programs that it runs for its own upkeep.
    helpers: VecDeque<Identity>,
    /// The ids of the MCP calls that are running.
    calls: HashSet<String>,
    /// The same for the shell.
    commands: HashSet<String>,
}

impl Launches {
    pub fn hook_starts(&mut self, hook: Identity) {
        self.hooks.truncate(MOST_HOOKS - 1);
        self.hooks.push_front(hook);
    }

    pub fn helper_starts(&mut self, helper: Identity) {
        self.helpers.truncate(MOST_HOOKS - 1);
        self.helpers.push_front(helper);
    }

    pub fn is_helper(&self, process: Process) -> bool {
        process.identity().is_ok_and(|identity| self.helpers.contains(&identity))
    }

    pub fn is_hook(&self, process: Process) -> bool {
        process.identity().is_ok_and(|identity| self.hooks.contains(&identity))
    }

    pub fn call_starts(&mut self, id: &str, tool: &str) {
        if tool.starts_with("mcp__") && self.calls.len() < MOST_CALLS {
            self.calls.insert(id.into());
        } else if tool == "Bash" && self.commands.len() < MOST_CALLS {
            self.commands.insert(id.into());
        }
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    pub fn call_ends(&mut self, id: &str) {
        self.commands.remove(id);
        self.calls.remove(id);
    }
}
