//! New sockets. Kinds that no rule can judge do not exist for a restricted session.

use std::os::fd::{AsFd, OwnedFd};

use libc::*;
use rustix::io::Errno;
use taint_rules::channels::{SocketKind, judge_socket_kind};

use crate::call::{Call, Outcome, Reply};
use crate::sys::socket::{create, create_pair};

pub const KIND: i32 = 0xf;

/// From the arguments of socket(2). A value that is out of range is none that the rules know.
pub fn socket_kind(domain: i32, kind: i32, protocol: i32) -> SocketKind {
    let [family, kind, protocol] =
        [domain, kind & KIND, protocol].map(|value| value.try_into().unwrap_or(u16::MAX));
    SocketKind { family, kind, protocol }
}

pub fn check_kind(call: &Call, socket: SocketKind) -> Outcome<()> {
    let SocketKind { family, kind, protocol } = socket;
    if !socket.can_be_judged() && judge_socket_kind(call.state(), call.caller()?.role, socket).is_refused() {
        call.refuse_to(format!("use a socket of family {family}, type {kind} and protocol {protocol}"))?;
    }
    Ok(())
}

/// `(domain, type, protocol)`
pub fn socket(call: &Call) -> Outcome {
    let (domain, kind, protocol) = (call.int(0), call.int(1), call.int(2));
    check_kind(call, socket_kind(domain, kind, protocol))?;
    // Its peer can name more addresses. Programs fall back to plain TCP.
    if call.is_restricted() && protocol == IPPROTO_MPTCP && !call.view.enforcement.rules.audit_only {
        return Err(Errno::PROTONOSUPPORT.into());
    }
    if !keeps_copy(call) {
        return Ok(Reply::Continue);
    }
    let socket = create(domain, kind | SOCK_CLOEXEC, protocol)?;
    Ok(Reply::Value(give(call, socket, kind)?))
}

/// `(domain, type, protocol, pair)`
pub fn socketpair(call: &Call) -> Outcome {
    if !keeps_copy(call) {
        return Ok(Reply::Continue);
    }
    call.task.write(call.args[3], &[0xff; 8])?;
    let [first, second] = create_pair(call.int(0), call.int(1) | SOCK_CLOEXEC, call.int(2))?;
    let numbers = [give(call, first, call.int(1))?, give(call, second, call.int(1))?];
    call.task.write(call.args[3], numbers.map(|number| (number as i32).to_ne_bytes()).as_flattened())?;
    Ok(Reply::Value(0))
}

/// Our copy of a socket that was just closed must not keep its address taken.
pub fn bind(call: &Call) -> Outcome {
    if let Some(copies) = &call.supervisor.sockets.copies {
        copies.collect(&call.supervisor.tree);
    }
    Ok(Reply::Continue)
}

fn keeps_copy(call: &Call) -> bool {
    call.supervisor.sockets.copies.is_some() && call.task.shares_namespace("net")
}

/// Gives the caller `socket`, and returns its number there. `flags` may hold `SOCK_CLOEXEC`.
pub fn give(call: &Call, socket: OwnedFd, flags: i32) -> Result<i64, Errno> {
    let give = |socket: &OwnedFd| {
        call.supervisor.listener.give(call.id, socket.as_fd(), flags & SOCK_CLOEXEC != 0, false)
    };
    match &call.supervisor.sockets.copies {
        Some(copies) => copies.keep(socket, call.task, give),
        None => give(&socket),
    }
}
