//! The seccomp supervisor: holds a session by trapping its system calls, with no privilege.
//!
//! `run` forks the supervisor ([`Supervision`]), which starts the command under a filter and answers the
//! calls that the filter stops. The daemon keeps the labels, and sends it [`messages`] over the control socket.

mod call;
mod domains;
mod files;
mod foreign;
mod link;
mod process_tree;
mod processes;
mod requirements;
mod signals;
mod sockets;
mod supervise;
mod supervisor;
mod sweep;
mod sys;
mod traps;
mod waits;
mod workers;

pub use sockets::unix::on_behalf_of;
pub use supervise::Supervision;
