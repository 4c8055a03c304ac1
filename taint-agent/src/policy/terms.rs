//! The words in which verdicts are given.

use serde::{Deserialize, Serialize};

/// How much a session's labels close.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// No label: nothing is closed.
    #[default]
    Clean,
    /// The session cannot disarm or outgrow its enforcer.
    Guarded,
    /// Guarded, with no way out and no credential opens.
    Restricted,
}

/// What a process is to its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The process that talks to the model. Never inherited.
    Agent,
    /// An MCP server that the agent started from its recorded configuration, or a child of one.
    Server,
    /// Everything else.
    Tool,
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
