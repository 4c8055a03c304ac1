//! New sockets. Kinds that no rule can judge do not exist for a session with a label.

use std::os::fd::{AsFd, OwnedFd};

use libc::*;
use rustix::io::Errno;

use crate::enforce::seccomp::call::{Call, Outcome, Reply};
use crate::enforce::seccomp::kernel::socket::{create, create_pair};

const KIND: i32 = 0xf;

/// Whether all that it sends goes to the kernel, or to an address that a trapped call names.
pub fn is_judged(domain: i32, kind: i32, protocol: i32) -> bool {
    match (domain, kind) {
        (AF_UNIX | AF_ALG, _) => true,
        (AF_NETLINK, _) => matches!(
            protocol,
            NETLINK_ROUTE | NETLINK_SOCK_DIAG | NETLINK_KOBJECT_UEVENT | NETLINK_AUDIT | NETLINK_GENERIC
        ),
        (AF_INET | AF_INET6, SOCK_STREAM) => matches!(protocol, 0 | IPPROTO_TCP | IPPROTO_MPTCP),
        (AF_INET | AF_INET6, SOCK_DGRAM) => {
            matches!(protocol, 0 | IPPROTO_UDP | IPPROTO_ICMP | IPPROTO_ICMPV6)
        }
        _ => false,
    }
}

/// `(domain, type, protocol)`
pub fn socket(call: &Call) -> Outcome {
    let (domain, kind, protocol) = (call.int(0), call.int(1), call.int(2));
    let is_vsock = domain == AF_VSOCK && !call.is_restricted();
    if !call.is_clean() && !is_vsock && !is_judged(domain, kind & KIND, protocol) {
        call.refuse_to(format!(
            "open a socket of family {domain}, type {} and protocol {protocol}",
            kind & KIND
        ))?;
    }
    // Its peer can name more addresses. Programs fall back to plain TCP.
    if call.is_restricted() && protocol == IPPROTO_MPTCP && !call.view.orders.rules.audit_only {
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
        copies.collect(&call.supervisor.family);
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
