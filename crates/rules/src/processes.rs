//! What a session's process may do to another process.

use crate::{Access, Role, State};

/// The other process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Itself,
    /// A process of the same session, by whose memory and descriptors it has. A hook, and a child of
    /// the agent before its exec, count as the agent.
    Member(Role),
    /// The daemon, its keeper, a supervisor or a `run`.
    Enforcer,
    Outsider,
}

/// For ptrace, and for reading or changing a process's memory, environment or descriptors.
#[inline(always)]
pub fn judge_trace(state: State, role: Role, target: Target) -> Access {
    Access::allow_if(match target {
        _ if state == State::Clean => true,
        Target::Itself => true,
        Target::Member(owner) => role == Role::Agent || role == owner,
        Target::Enforcer | Target::Outsider => false,
    })
}

/// No signal at all, SIGCONT, SIGTSTP and SIGWINCH, which an agent sends to its whole process group.
/// Also SIGURG, which does nothing by default, and with which Go and PostgreSQL wake their own workers.
pub const HARMLESS_SIGNALS: [u32; 5] = [0, 18, 20, 28, 23];

#[inline(always)]
pub fn is_harmless_signal(signal: u32) -> bool {
    HARMLESS_SIGNALS.into_iter().any(|harmless| harmless == signal)
}

/// Root needs no capability to signal the machine's services, so it is kept to its own session.
#[inline(always)]
pub fn judge_signal(state: State, signal: u32, is_root: bool, target: Target) -> Access {
    Access::allow_if(match target {
        _ if state == State::Clean || is_harmless_signal(signal) => true,
        Target::Itself | Target::Member(_) => true,
        Target::Enforcer => false,
        Target::Outsider => !is_root,
    })
}

/// The ioctl requests that type into a terminal: TIOCSTI and TIOCLINUX. Any label closes them.
pub const TYPING_REQUESTS: [u32; 2] = [0x5412, 0x541c];
