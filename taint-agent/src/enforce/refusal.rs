//! What a mechanism reports when it says no.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub pid: u32,
    /// The process's own name for itself, so not to be trusted.
    pub program: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Target {
    /// A connection or datagram, new or cut.
    Address {
        address: SocketAddr,
    },
    /// A name that was looked up, or sent in a TLS hello or HTTP request.
    Host {
        name: String,
        port: Option<u16>,
    },
    /// An outsider at one of the session's own listeners.
    Listener {
        port: u16,
    },
    /// A Unix socket. An abstract name starts with `@`.
    Socket {
        path: PathBuf,
    },
    Credential {
        path: PathBuf,
    },
    /// A change to a protected or published path.
    Write {
        path: PathBuf,
    },
    /// Anything that no grant opens, as a verb phrase: "trace process 12".
    Action {
        what: String,
    },
    /// A tool call, judged at the hook.
    Tool {
        name: String,
        rule: String,
    },
}
