//! What a backend reports when it refuses something, and the grant that would let it through.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use taint_policy::{Act, Destination};
use taint_system::text::{plain, quoted};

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
    /// A change to a path that is protected, published or outside the places where a session works.
    Write {
        path: PathBuf,
    },
    /// Anything that no grant opens, as a verb phrase: "trace process 12".
    Action {
        what: String,
    },
    /// A request to a service, as a verb phrase, with the grant that would let it through.
    Service {
        what: String,
        grant: Option<Act>,
    },
    /// A tool call, judged at the hook.
    Tool {
        name: String,
        rule: String,
    },
}

impl Target {
    /// The grant that would let it through, where there is one.
    pub fn destination(&self) -> Option<Destination> {
        let text = match self {
            Self::Address { address } if address.port() == 0 => address.ip().to_string(),
            Self::Address { address } => address.to_string(),
            // A session picks the name, so it must not be able to suggest a pattern, a file or a flag.
            Self::Host { name, .. }
                if name.starts_with('-')
                    || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) =>
            {
                return None;
            }
            Self::Host { name, port: None } => name.clone(),
            Self::Host { name, port: Some(port) } => format!("{name}:{port}"),
            Self::Listener { port } => return Some(Destination::Listen(*port)),
            Self::Socket { path } => return Some(Destination::Unix(path.clone())),
            Self::Credential { path } => return Some(Destination::File(path.clone())),
            Self::Service { grant, .. } => return grant.clone().map(Destination::Service),
            Self::Write { path } => return Some(Destination::Write(path.clone())),
            Self::Action { .. } | Self::Tool { .. } => return None,
        };
        text.parse()
            .ok()
            .filter(|destination: &Destination| destination.relay().is_none())
            .filter(|parsed| matches!(parsed, Destination::Host { .. } | Destination::Network { .. }))
    }

    /// Applies `change` to the text that the session chose.
    pub fn map_text(self, change: impl Fn(&str) -> String) -> Self {
        let path = |path: PathBuf| PathBuf::from(change(&path.to_string_lossy()));
        match self {
            Self::Host { name, port } => Self::Host { name: change(&name), port },
            Self::Socket { path: socket } => Self::Socket { path: path(socket) },
            Self::Credential { path: file } => Self::Credential { path: path(file) },
            Self::Write { path: file } => Self::Write { path: path(file) },
            Self::Action { what } => Self::Action { what: change(&what) },
            Self::Service { what, grant } => {
                let grant = match grant {
                    Some(Act::Package(name)) => Act::package(&change(&name)),
                    other => other,
                };
                Self::Service { what: change(&what), grant }
            }
            Self::Tool { name, rule } => Self::Tool { name: change(&name), rule },
            Self::Address { .. } | Self::Listener { .. } => self,
        }
    }
}

/// Completes "tried to".
impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address { address } if address.port() == 0 => write!(formatter, "reach {}", address.ip()),
            Self::Address { address } => write!(formatter, "reach {address}"),
            Self::Host { name, port: None } => write!(formatter, "reach {}", quoted(name)),
            Self::Host { name, port: Some(port) } => write!(formatter, "reach {}:{port}", quoted(name)),
            Self::Listener { port } => write!(formatter, "answer an outsider on port {port}"),
            Self::Socket { path } => write!(formatter, "use the socket {}", quoted(path.display())),
            Self::Credential { path } => write!(formatter, "open the credential {}", quoted(path.display())),
            Self::Write { path } => write!(formatter, "change {}", quoted(path.display())),
            Self::Action { what } | Self::Service { what, .. } => write!(formatter, "{}", plain(what)),
            Self::Tool { name, .. } => write!(formatter, "call {}", quoted(name)),
        }
    }
}

/// A program's name, ready to be shown. It is not always known.
pub fn program(name: &str) -> String {
    if name.is_empty() { "a program".into() } else { quoted(name) }
}
