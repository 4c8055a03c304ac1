//! What passes between a supervisor and the daemon, which holds the labels and the policy.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use taint_rules::Role;
use taint_system::file;

use crate::refusal::Refusal;
use crate::rules::Enforcement;

/// The rare decisions that the daemon makes itself. It may add a label before it says yes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "snake_case")]
pub enum Query {
    /// The command is about to be executed. The answer comes after the first rules.
    Start {
        pid: u32,
    },
    /// Is this first exec by a child of the agent a recorded MCP server?
    Launch {
        pid: u32,
        arguments: Vec<String>,
    },
    Credential {
        pid: u32,
        role: Role,
        file: file::FileId,
        write_only: bool,
        /// Its path, if the file is no known credential and is only asked about for its name.
        #[serde(default)]
        suspect: Option<String>,
    },
    /// May it make this entry? After a yes, the rules say so.
    Claim {
        pid: u32,
        path: String,
    },
    KeyAgent {
        pid: u32,
        socket: String,
    },
    #[serde(rename = "tripwire")]
    CredentialService {
        pid: u32,
        address: SocketAddr,
    },
    /// What next reaches the relay from this port was meant for `wanted`.
    Redirect {
        pid: u32,
        role: Role,
        port: u16,
        stream: bool,
        wanted: SocketAddr,
    },
    /// May it take this step at a closed path?
    Restore {
        pid: u32,
        path: String,
        step: Step,
    },
    /// git is about to lock an index. Yes stops it, so that git works while the daemon is away.
    StopsGit {
        pid: u32,
        lock: String,
    },
}

/// A step by which a program replaces a protected file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Remove,
    RemoveFolder,
    MakeFolder,
    Create,
    /// Open it, only to write.
    Open,
    /// Cut it to no length.
    Empty,
    SetMode,
    /// The daemon makes the write, and the program's own has no effect.
    Write(Vec<u8>),
}

impl Step {
    /// A longer write is a short one.
    pub const MOST_BYTES: usize = 256 << 10;
}

impl Query {
    pub fn pid(&self) -> u32 {
        let (Self::Start { pid }
        | Self::Launch { pid, .. }
        | Self::Credential { pid, .. }
        | Self::KeyAgent { pid, .. }
        | Self::Claim { pid, .. }
        | Self::CredentialService { pid, .. }
        | Self::Redirect { pid, .. }
        | Self::Restore { pid, .. }
        | Self::StopsGit { pid, .. }) = self;
        *pid
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromDaemon {
    Enforce {
        serial: u64,
        #[serde(rename = "orders")]
        enforcement: Box<Enforcement>,
    },
    /// From now on, opening one of these is the daemon's decision.
    #[serde(rename = "cover")]
    Protect {
        serial: u64,
        files: Vec<file::FileId>,
        #[serde(default)]
        suspects: Suspects,
    },
    Answer {
        serial: u64,
        yes: bool,
    },
    /// Fails unless only wrappers have led to this process since the first label.
    Vouch {
        serial: u64,
        pid: u32,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromSupervisor {
    /// The message with this serial has taken effect.
    Done {
        serial: u64,
        /// Why it has not, after all.
        #[serde(default)]
        failure: Option<String>,
    },
    Ask {
        serial: u64,
        #[serde(rename = "question")]
        query: Query,
    },
    Refused(Refusal),
    /// A tool is reaching the outside.
    Fetching {
        pid: u32,
        arguments: Vec<String>,
    },
    /// A process is about to execute an agent.
    AgentStarts {
        pid: u32,
        arguments: Vec<String>,
    },
}

/// Where a credential may turn up before a scan has seen it, as when an editor saves one anew.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspects {
    /// File names, in which `*` stands for any text.
    pub names: Vec<String>,
    /// Where credentials have been found, with no links on the way.
    pub paths: Vec<String>,
}
