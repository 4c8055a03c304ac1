//! Makes the relay's answers come from the name server that was asked. Resolvers drop any others.

use std::mem::offset_of;
use std::net::SocketAddr;

use libc::msghdr;
use rustix::net::RecvFlags;

use super::send::Message;
use super::{Socket, address};
use crate::call::{Call, Outcome, Reply};

const LARGEST_DATAGRAM: usize = 1 << 16;

/// The socket and its name server, if it was redirected. No verdict rests on this.
fn redirected(call: &Call) -> Option<(Socket, SocketAddr)> {
    let resolvers = &call.supervisor.sockets.resolvers;
    if resolvers.lock().is_empty() {
        return None;
    }
    let inode = call.task.descriptor(call.int(0)).ok()?.id.1;
    let server = resolvers.lock().get(&inode).copied()?;
    Some((Socket::of(call, 0).ok()?, server))
}

/// Fills `parts`. Gives the call's result, the sender, and whether the datagram was cut short.
fn receive(
    call: &Call,
    (socket, server): (Socket, SocketAddr),
    parts: &[(u64, usize)],
    flags: i32,
) -> Outcome<(i64, Vec<u8>, bool)> {
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    let wanted = RecvFlags::from_bits_retain(flags as u32);
    let (length, _, from) = call.blocking(|| rustix::net::recvfrom(&socket, &mut buffer[..], wanted))?;
    let from = from.and_then(|from| SocketAddr::try_from(from).ok()).map(address::canonical);
    let relay = call.view.enforcement.rules.relay.map(|relay| relay.resolver);
    let from = from.filter(|&from| Some(from) != relay).unwrap_or(server);
    let mut rest = &buffer[..length];
    for &(at, room) in parts {
        let (part, after) = rest.split_at(room.min(rest.len()));
        call.task.write(at, part)?;
        rest = after;
    }
    let result = if wanted.contains(RecvFlags::TRUNC) { length } else { length - rest.len() };
    Ok((result as i64, address::bytes(socket.domain, from), !rest.is_empty()))
}

/// `(socket, buffer, length, flags, address, address length)`
pub fn recvfrom(call: &Call) -> Outcome {
    let Some(socket) = redirected(call) else { return Ok(Reply::Continue) };
    let (result, from, _) = receive(call, socket, &[(call.args[1], call.args[2] as usize)], call.int(3))?;
    address::write(call.task, call.args[4], call.args[5], &from)?;
    Ok(Reply::Value(result))
}

/// `(socket, message, flags)`
pub fn recvmsg(call: &Call) -> Outcome {
    let Some(socket) = redirected(call) else { return Ok(Reply::Continue) };
    let (message, at) =
        (Message::read(call.task, call.args[1])?, |offset: usize| call.args[1] + offset as u64);
    let (result, from, short) = receive(call, socket, &message.parts, call.int(2))?;
    if message.name.0 != 0 {
        address::write(call.task, message.name.0, at(offset_of!(msghdr, msg_namelen)), &from)?;
    }
    call.task.write(at(offset_of!(msghdr, msg_controllen)), &[0; 8])?;
    call.task
        .write(at(offset_of!(msghdr, msg_flags)), &(if short { libc::MSG_TRUNC } else { 0 }).to_ne_bytes())?;
    Ok(Reply::Value(result))
}
