//! The network, socket and process rules, as pure functions from facts to a verdict.
//!
//! Each rule is written here and nowhere else. The eBPF programs, the seccomp supervisor and the
//! sweeps gather the facts in their own ways, call these functions, and carry the verdict out. The
//! crate is `no_std` and has no loop that the eBPF verifier would have to follow.

#![no_std]
#![forbid(unsafe_code)]

pub mod address;
pub mod channels;
pub mod names;
pub mod network;
pub mod processes;
pub mod routes;

/// How much a session's labels close.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum State {
    /// No label: nothing is closed.
    #[default]
    Clean,
    /// The session cannot disarm or outgrow its enforcer.
    Guarded,
    /// Guarded, with no way out and no credential opens.
    Restricted,
}

impl core::fmt::Display for State {
    fn fmt(&self, formatter: &mut core::fmt::Formatter) -> core::fmt::Result {
        formatter.pad(match self {
            Self::Clean => "clean",
            Self::Guarded => "guarded",
            Self::Restricted => "restricted",
        })
    }
}

/// What a process is to its session. The numbers are those in the eBPF maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[repr(u16)]
pub enum Role {
    /// Every process that is neither of the others.
    Tool = 0,
    /// The process that talks to the model. Never inherited.
    Agent = 1,
    /// An MCP server that the agent started from its recorded configuration, or a child of one.
    Server = 2,
}

impl Role {
    /// Whether its sockets stay open in every state. What it sends is judged at the hook.
    #[inline(always)]
    pub const fn keeps_sockets(self) -> bool {
        matches!(self, Self::Server)
    }
    /// A number that is no role's gives the role with the fewest rights.
    #[inline(always)]
    pub const fn from_number(number: u16) -> Self {
        match number {
            1 => Self::Agent,
            2 => Self::Server,
            _ => Self::Tool,
        }
    }
}

/// The verdict of a rule that has only two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Access {
    Allow,
    Refuse,
}

impl Access {
    #[inline(always)]
    pub const fn allow_if(condition: bool) -> Self {
        if condition { Self::Allow } else { Self::Refuse }
    }

    #[inline(always)]
    pub const fn is_refused(self) -> bool {
        matches!(self, Self::Refuse)
    }
}
