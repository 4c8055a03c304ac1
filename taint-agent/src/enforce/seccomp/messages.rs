//! What passes between a supervisor and the daemon, which holds the labels and the policy.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::enforce::orders::Orders;
use crate::enforce::refusal::Refusal;
use crate::policy::Role;
use crate::system::file;

/// How much of a session the supervisor holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// A root daemon has the network and the credentials.
    Doors,
    Everything,
}

/// The rare decisions that the daemon makes itself. It may add a label before it says yes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "snake_case")]
pub enum Question {
    /// The command is about to be executed. The answer comes after the first orders.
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
    },
    KeyAgent {
        pid: u32,
        socket: String,
    },
    Tripwire {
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
}

impl Question {
    pub fn pid(&self) -> u32 {
        let (Self::Start { pid }
        | Self::Launch { pid, .. }
        | Self::Credential { pid, .. }
        | Self::KeyAgent { pid, .. }
        | Self::Tripwire { pid, .. }
        | Self::Redirect { pid, .. }) = self;
        *pid
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromDaemon {
    Enforce {
        serial: u64,
        orders: Box<Orders>,
    },
    /// From now on, opening one of these is the daemon's decision.
    Cover {
        serial: u64,
        files: Vec<file::FileId>,
    },
    Answer {
        serial: u64,
        yes: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromSupervisor {
    /// The message with this serial has taken effect.
    Done {
        serial: u64,
    },
    Ask {
        serial: u64,
        question: Question,
    },
    Refused(Refusal),
}

/// The daemon, as the supervisor sees it.
pub trait Authority: Send + Sync {
    /// No, when the daemon is away.
    fn ask(&self, question: &Question) -> bool;
    fn report(&self, refusal: Refusal);
}
