//! Connects a process's socket for it, to the address that was judged.

use std::os::fd::AsFd;

use super::{Socket, address, inet, unix};
use crate::call::{Call, Outcome, Reply};
use crate::files::Node;
use crate::sys::socket;
use taint_rules::Role;
use taint_rules::network::{Flow, Protocol, may_fetch};
use taint_wire::backend::Scope;
use taint_wire::supervisor::FromSupervisor;

/// An address that may be used.
pub struct Destination {
    pub address: Vec<u8>,
    /// The socket file that `address` leads to for as long as this lives.
    pub _pinned: Option<Node>,
}

impl From<Vec<u8>> for Destination {
    fn from(address: Vec<u8>) -> Self {
        Self { address, _pinned: None }
    }
}

pub fn judge(call: &Call, socket: &Socket, address: Vec<u8>, connecting: bool) -> Outcome<Destination> {
    let disconnects = connecting && address::family(&address)? == libc::AF_UNSPEC;
    match socket.domain {
        _ if disconnects => Ok(address.into()),
        libc::AF_UNIX => unix::judge(call, socket, address),
        libc::AF_INET | libc::AF_INET6 => inet::judge(call, socket, address, connecting).map(Into::into),
        _ => super::create::check_kind(call, socket.socket_kind()).map(|()| address.into()),
    }
}

/// The caller could change the address behind this, but nobody has told it to yet.
fn report_fetch(call: &Call) -> Outcome<()> {
    let to = address::inet(&address::read(call.task, call.args[1], call.int(2))?)?;
    let flow = |role| Flow { role, protocol: Protocol::Other, remote: to.into(), accepted_on: 0 };
    let is_fetch = |role| may_fetch(&call.view.enforcement.rules, &flow(role));
    if is_fetch(Role::Tool) && is_fetch(call.caller()?.role) {
        call.supervisor
            .daemon
            .report(&FromSupervisor::Fetching { pid: call.caller()?.pid, arguments: call.task.arguments() });
    }
    Ok(())
}

/// `(socket, address, length)`
pub fn connect(call: &Call) -> Outcome {
    if call.view.enforcement.rules.reports_fetches && call.supervisor.scope == Scope::Everything {
        let _ = report_fetch(call);
    }
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let socket = Socket::of(call, 0)?;
    let to = judge(call, &socket, address::read(call.task, call.args[1], call.int(2))?, true)?;
    if !socket.is_left_to_ebpf(call) && !call.caller()?.role.keeps_sockets() {
        call.supervisor.channels.watch(&socket);
    }
    let connect = || socket::connect(socket.as_fd(), &to.address);
    // A second Landlock domain would be cut off from the abstract sockets of the caller's.
    if socket.is_inet() { call.act_blocking(connect) } else { call.blocking(connect) }.map(Reply::Value)
}
