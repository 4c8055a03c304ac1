//! The seccomp supervisor, which holds a session by trapping its system calls and needs no privilege.
//!
//! It is the whole `seccomp` backend, and the doors of the `hybrid` one. `run` forks it ([`Supervision`]). It starts
//! the command under a filter, judges each call that the filter stops, and makes the call itself. The daemon
//! keeps the labels, and sends it the session's rules over the control socket. It needs Linux 5.19.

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
pub mod sys;
mod traps;
mod waits;
mod workers;

pub use sockets::unix::on_behalf_of;
pub use supervise::Supervision;
