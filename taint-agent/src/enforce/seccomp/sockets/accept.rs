//! Accepts connections for the session, and turns outsiders away once it is restricted.
//!
//! This is done in a clean session too: a call that was left to wait in the kernel would outlast the label.

use std::os::fd::AsFd;

use super::{Socket, address, create};
use crate::enforce::refusal::Target;
use crate::enforce::seccomp::call::{Call, Outcome, Reply};
use crate::enforce::seccomp::kernel::{diag, field, socket};
use crate::enforce::seccomp::messages::Scope;
use crate::enforce::seccomp::supervisor::Supervisor;
use crate::enforce::seccomp::task::Task;
use crate::policy::Role;

/// `(listener, address, length, flags)`
pub fn accept4(call: &Call) -> Outcome {
    let listener = match Socket::of(call, 0) {
        Err(_) if call.is_clean() => return Ok(Reply::Continue),
        listener => listener?,
    };
    loop {
        let (accepted, peer) =
            call.blocking(|| socket::accept(listener.as_fd(), call.int(3) | libc::SOCK_CLOEXEC))?;
        let accepted = Socket::new(accepted)?;
        if !call.is_clean() && call.caller()?.role != Role::Server {
            if call.is_restricted()
                && let Some(target) = outsider(call, &accepted)
                && call.refuse(target).is_err()
            {
                accepted.cut();
                continue;
            }
            call.supervisor.ledger.watch(&accepted);
        }
        if call.args[1] != 0 {
            address::write(call.task, call.args[1], call.args[2], &peer)?;
        }
        return Ok(Reply::Value(create::give(call, accepted.handle, call.int(3))?));
    }
}

fn outsider(call: &Call, accepted: &Socket) -> Option<Target> {
    let (supervisor, orders) = (call.supervisor, &call.view.orders);
    if accepted.domain == libc::AF_UNIX {
        let path = super::unix::own_name(accepted);
        let welcome = is_from_session(supervisor, accepted) || call.view.doors.is_open(&path);
        return (!welcome).then_some(Target::Socket { path });
    }
    if supervisor.scope == Scope::Doors {
        // The cgroup's programs have let it in.
        return None;
    }
    let port = accepted.local().map_or(0, |own| own.port());
    let from_session = accepted.local().zip(accepted.peer()).is_some_and(|(own, peer)| {
        match diag::tcp_end(peer, own) {
            _ if supervisor.sockets.is_apart(accepted) => peer.ip().is_loopback(),
            _ if !address::is_this_machine(peer.ip()) => false,
            // The client has closed its end, and can be told nothing.
            None | Some(0) => true,
            Some(inode) => supervisor.sockets.owner(&supervisor.family, inode).is_some(),
        }
    });
    let was_reset = accepted.is_tcp() && accepted.peer().is_none();
    (!from_session && !was_reset && !orders.rules.open_ports.contains(&port))
        .then_some(Target::Listener { port })
}

/// Whether a process of the session made the other end of a Unix socket. We connect for them.
pub fn is_from_session(supervisor: &Supervisor, socket: &Socket) -> bool {
    let credentials = socket::option::<12>(socket.as_fd(), libc::SO_PEERCRED);
    credentials
        .and_then(|bytes| field(&bytes, 0))
        .map(u32::from_ne_bytes)
        .is_ok_and(|pid| pid == supervisor.family.supervisor || supervisor.family.member(Task(pid)).is_some())
}
