//! Remembers the hook processes that the agent has started, and the MCP calls that are running.

use std::collections::{HashSet, VecDeque};

use taint_system::process::{Identity, Process};

const MOST_HOOKS: usize = 256;
const MOST_CALLS: usize = 256;

#[derive(Default)]
pub struct Launches {
    /// Recent hook processes that the agent itself started.
    hooks: VecDeque<Identity>,
    /// The ids of the MCP calls that are running.
    calls: HashSet<String>,
}

impl Launches {
    pub fn hook_starts(&mut self, hook: Identity) {
        self.hooks.truncate(MOST_HOOKS - 1);
        self.hooks.push_front(hook);
    }

    pub fn is_hook(&self, process: Process) -> bool {
        process.identity().is_ok_and(|identity| self.hooks.contains(&identity))
    }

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
