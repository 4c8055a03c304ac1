//! The control socket's messages. docs/protocol.md describes them for other hook layers.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use taint_agents::{Agent, event};
use taint_policy::{Destination, Layer, Preset};
use taint_rules::{Role, State};
use taint_system::process::Environment;

use crate::audit::Filter;
use crate::backend::{Mechanisms, Scope};
use crate::broker::StandIns;
use crate::question::Response;
use crate::session::Report;

pub const VERSION: u32 = 1;
pub const LONGEST_REQUEST: usize = 32 << 20;
/// A parsed value takes many times the room of its text.
pub const MOST_VALUES: usize = 100_000;
/// Starts the error for a session whose files root cannot watch. A daemon with the user's own rights can.
pub const UNWATCHABLE: &str = "root cannot watch";

#[derive(Serialize)]
pub struct Versioned<T> {
    #[serde(rename = "v")]
    pub version: u32,
    #[serde(flatten)]
    pub request: T,
}

/// Wherever there is a `session`, any unambiguous start of its id will do, and it can be left out
/// inside a session or by a user who has just one.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Request {
    /// Answered with a [`Description`].
    Describe {
        /// Has the daemon get ready for a [`Self::Start`].
        #[serde(default)]
        will_start: bool,
    },
    /// Answered with [`Started`].
    Start(Box<Start>),
    /// Answered with an [`event::Answer`].
    Hook(event::HookReport),
    /// From the shell prefix, before it starts something. Answered with [`Launch`].
    Launch {
        is_command: bool,
        /// The agent has sent it an MCP request.
        #[serde(default)]
        speaks_mcp: bool,
    },
    /// From a seccomp supervisor, with the state that it enforces. The connection is its link from then on.
    Supervise {
        state: State,
    },
    /// This and the next three are answered with the session's [`Report`].
    Label {
        session: Option<String>,
        labels: Vec<String>,
    },
    Clear {
        session: Option<String>,
        #[serde(default)]
        labels: Vec<String>,
    },
    Allow {
        session: Option<String>,
        destinations: Vec<Destination>,
        duration: Option<Duration>,
    },
    /// From the agent's `taint-agent ask`. From then on the connection carries the question to show, or
    /// null, whenever that changes, and each [`Response`] back.
    Ask,
    /// Answered with the list of waiting [`crate::question::Question`]s. A watcher asks again and again,
    /// and so counts as a person who can be asked.
    Questions {
        #[serde(default)]
        is_watcher: bool,
    },
    Answer {
        session: Option<String>,
        #[serde(flatten)]
        response: Response,
    },
    /// Answered with the list of [`crate::work::Unreviewed`] files of the workspace that `folder` is in. If
    /// `accept` is that list's fingerprint, they count as reviewed from then on.
    Review {
        folder: PathBuf,
        #[serde(default)]
        accept: Option<String>,
    },
    /// Also for a session that has ended.
    Why {
        session: Option<String>,
    },
    /// Answered with [`Health`].
    Health,
    /// Both are answered with the session's [`Report`].
    Revoke {
        session: Option<String>,
        destinations: Vec<Destination>,
    },
    Stop {
        session: Option<String>,
    },
    /// Answered with [`Status`].
    Status,
    /// Answered with an [`crate::audit::Page`].
    Log(Filter),
    /// Answered with a list of [`crate::audit::Verification`].
    Verify,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Ok(Value),
    Error(String),
}

impl From<anyhow::Result<Value>> for Reply {
    fn from(result: anyhow::Result<Value>) -> Self {
        result.map_or_else(|error| Self::Error(format!("{error:#}")), Self::Ok)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub version: String,
    pub pid: u32,
    /// It was started by `run` or another command, and exits when idle.
    pub on_demand: bool,
    /// What it has proven that it can enforce with.
    pub mechanisms: Mechanisms,
    /// Why it has no kernel planes.
    pub problem: Option<String>,
    /// Why its kernel planes leave the doors to a seccomp supervisor.
    pub doors_problem: Option<String>,
    /// The session that the asker is in.
    pub inside: Option<String>,
    /// Where it makes each session's folder of stand-ins.
    #[serde(default)]
    pub stand_ins: Option<PathBuf>,
}

/// Makes a session of a waiting descendant of the sender.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub pid: u32,
    /// How much the process's parent, a seccomp supervisor, holds.
    pub supervised: Option<Scope>,
    pub arguments: Vec<String>,
    pub environment: Environment,
    pub folder: PathBuf,
    pub agent: Option<Agent>,
    /// The command is the user's own program, which starts an agent.
    pub starts_agent: bool,
    pub headless: bool,
    pub preset: Option<Preset>,
    pub audit_only: bool,
    pub allow: Vec<Destination>,
    /// On top of those that the daemon reads itself.
    pub layers: Vec<Layer>,
    pub labels: Vec<String>,
    /// Names the folder of stand-ins, if the command's variables lead to it already.
    pub stand_ins: Option<u64>,
    /// The command is our own probe. The daemon sets this itself.
    pub is_rehearsal: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub session: String,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub role: Role,
    pub state: State,
    pub mechanisms: Mechanisms,
    /// For a command that starts restricted.
    #[serde(default)]
    pub stand_ins: StandIns,
    /// It would be a server if it spoke MCP.
    #[serde(default)]
    pub may_be_server: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub sessions: Vec<Report>,
}

/// What a machine's monitoring needs to know.
#[derive(Serialize, Deserialize)]
pub struct Health {
    pub is_hook_installed: bool,
    /// Why the administrator's policy cannot be used.
    pub policy_problem: Option<String>,
    pub is_audit_only: bool,
    /// The same and more, in Prometheus's text format.
    pub metrics: String,
}
