//! Connects a process's socket for it, to the address that was judged.

use std::os::fd::AsFd;

use rustix::io::Errno;

use super::{Socket, address, inet, unix};
use crate::enforce::seccomp::call::{Call, Outcome, Reply, Stop};
use crate::enforce::seccomp::files::Node;
use crate::enforce::seccomp::kernel::socket;
use crate::policy::Role;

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
        libc::AF_UNIX => unix::judge(call, Some(socket), address),
        libc::AF_INET | libc::AF_INET6 => inet::judge(call, socket, address, connecting).map(Into::into),
        _ if !call.is_restricted()
            || super::create::is_judged(socket.domain, socket.kind, socket.protocol) =>
        {
            Ok(address.into())
        }
        domain => call.refuse_to(format!("use a socket of family {domain}")).map(|()| address.into()),
    }
}

/// `(socket, address, length)`
pub fn connect(call: &Call) -> Outcome {
    if call.is_clean() {
        return match watch(call) {
            Err(stop @ (Stop::Ask(_) | Stop::Fail(Errno::PERM))) => Err(stop),
            _ => Ok(Reply::Continue),
        };
    }
    let socket = Socket::of(call, 0)?;
    let to = judge(call, &socket, address::read(call.task, call.args[1], call.int(2))?, true)?;
    if call.caller()?.role != Role::Server {
        call.supervisor.ledger.watch(&socket);
    }
    let connect = || socket::connect(socket.as_fd(), &to.address);
    // A second Landlock domain would be cut off from the abstract sockets of the caller's.
    if socket.is_inet() { call.act_blocking(connect) } else { call.blocking(connect) }.map(Reply::Value)
}

/// A clean session connects by itself. Only a service that hands out credentials matters.
fn watch(call: &Call) -> Outcome<()> {
    let address = address::read(call.task, call.args[1], call.int(2)).map_err(|_| Errno::FAULT)?;
    match address::family(&address)? {
        libc::AF_UNIX => unix::judge(call, None, address).map(drop),
        _ => inet::trip(call, address::inet(&address)?).map(drop),
    }
}
