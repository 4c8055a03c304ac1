//! Sends that can name a destination. Plain writes are never trapped.

use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use libc::{cmsghdr, mmsghdr, msghdr};
use rustix::io::Errno;
use taint_system::process::Process;
use taint_system::syscall::field;

use super::connect::{Destination, judge};
use super::{Socket, address};
use crate::call::{Call, Outcome, Reply, Stop};
use crate::sys::process::signal_thread;
use crate::sys::socket;

/// A longer write to a stream is a short one.
const MOST_BYTES: usize = 16 << 20;
/// A stream that does not wait takes little at a time, so copying more is wasted.
const MOST_BYTES_AT_ONCE: usize = 256 << 10;
const MOST_CONTROL_BYTES: usize = 128 << 10;
const MOST_PARTS: usize = libc::UIO_MAXIOV as usize;
const CONTROL_HEADER: usize = size_of::<cmsghdr>();

/// A `msghdr`, as addresses and lengths in the caller's memory.
#[derive(Default)]
pub struct Message {
    pub name: (u64, i32),
    pub parts: Vec<(u64, usize)>,
    pub control: (u64, usize),
}

impl Message {
    pub fn read(task: Process, at: u64) -> Result<Self, Errno> {
        let header = task.read(at, size_of::<msghdr>())?;
        let word = |bytes: &[u8], offset| field(bytes, offset).map(u64::from_ne_bytes);
        let count = word(&header, offset_of!(msghdr, msg_iovlen))? as usize;
        if count > MOST_PARTS {
            return Err(Errno::MSGSIZE);
        }
        let list = task.read(word(&header, offset_of!(msghdr, msg_iov))?, count * 16)?;
        let parts = list.chunks(16).map(|part| Ok((word(part, 0)?, word(part, 8)? as usize)));
        Ok(Self {
            name: (word(&header, 0)?, i32::from_ne_bytes(field(&header, offset_of!(msghdr, msg_namelen))?)),
            parts: parts.collect::<Result<_, Errno>>()?,
            control: (
                word(&header, offset_of!(msghdr, msg_control))?,
                word(&header, offset_of!(msghdr, msg_controllen))? as usize,
            ),
        })
    }
}

/// `(socket, data, length, flags, address, address length)`
pub fn sendto(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let (name, parts) = ((call.args[4], call.int(5)), vec![(call.args[1], call.args[2] as usize)]);
    send(call, &Socket::of(call, 0)?, &Message { name, parts, control: (0, 0) }, call.int(3))
        .map(Reply::Value)
}

/// `(socket, message, flags)`
pub fn sendmsg(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let socket = Socket::of(call, 0)?;
    // The socket is looked at again, now that nobody can put another under its number.
    if has_fixed_peer(&socket) && is_alone(call) && has_fixed_peer(&Socket::of(call, 0)?) {
        return Ok(Reply::Continue);
    }
    send(call, &socket, &Message::read(call.task, call.args[1])?, call.int(2)).map(Reply::Value)
}

/// Whether no message can name another destination. The caller may then send by itself, and the receiver
/// sees who did: Chromium learns its zygote's children that way.
fn has_fixed_peer(socket: &Socket) -> bool {
    socket.domain == libc::AF_UNIX && matches!(socket.kind, libc::SOCK_STREAM | libc::SOCK_SEQPACKET)
}

/// Whether only the waiting thread can change its descriptors.
fn is_alone(call: &Call) -> bool {
    call.task.status().and_then(|status| status.number("Threads", 10)) == Ok(1)
        && !call.supervisor.tree.shares_descriptors.load(SeqCst)
}

/// `(socket, messages, count, flags)`
pub fn sendmmsg(call: &Call) -> Outcome {
    if call.is_clean() {
        return Ok(Reply::Continue);
    }
    let (socket, count) = (Socket::of(call, 0)?, MOST_PARTS.min(call.int(2) as u32 as usize));
    for index in 0..count {
        let at = call.args[1].wrapping_add((index * size_of::<mmsghdr>()) as u64);
        let sent = Message::read(call.task, at)
            .map_err(Stop::from)
            .and_then(|it| send(call, &socket, &it, call.int(3)));
        match sent {
            Ok(length) => {
                call.task.write(at + offset_of!(mmsghdr, msg_len) as u64, &(length as u32).to_ne_bytes())?
            }
            Err(stop) if index == 0 => return Err(stop),
            Err(_) => return Ok(Reply::Value(index as i64)),
        }
    }
    Ok(Reply::Value(count as i64))
}

fn send(call: &Call, socket: &Socket, message: &Message, flags: i32) -> Outcome<i64> {
    let opens = flags & libc::MSG_FASTOPEN != 0;
    let to = match message.name {
        (0, _) | (_, 0) => Destination::from(Vec::new()),
        // A connected stream ignores the address.
        _ if socket.is_tcp() && !opens => Destination::from(Vec::new()),
        (at, length) => match judge(call, socket, address::read(call.task, at, length)?, false) {
            // A datagram to a port where nobody listens is lost without a word. This one is never sent.
            Err(Stop::Fail(Errno::CONNREFUSED)) if socket.is_udp() => {
                let length = message.parts.iter().fold(0, |sum: usize, part| sum.saturating_add(part.1));
                return Ok(u16::try_from(length).map_err(|_| Errno::MSGSIZE)?.into());
            }
            judged => judged?,
        },
    };
    if flags & libc::MSG_ZEROCOPY != 0 {
        return Err(Errno::NOBUFS.into());
    }
    if opens {
        call.supervisor.channels.watch(socket);
    }
    let waits = flags & libc::MSG_DONTWAIT == 0
        && !rustix::fs::fcntl_getfl(socket)?.contains(rustix::fs::OFlags::NONBLOCK);
    let (mut data, most) =
        (Vec::new(), if waits || socket.kind != libc::SOCK_STREAM { MOST_BYTES } else { MOST_BYTES_AT_ONCE });
    for &(at, length) in &message.parts {
        data.extend(call.task.read(at, length.min(most - data.len()))?);
    }
    let (control, _passed) = control(call, message.control)?;
    call.confirm()?;
    let sent = call
        .blocking(|| socket::send(socket.as_fd(), &to.address, &data, &control, flags | libc::MSG_NOSIGNAL));
    if matches!(sent, Err(Stop::Fail(Errno::PIPE))) && flags & libc::MSG_NOSIGNAL == 0 {
        signal_thread(call.task.pid()?, call.task.0, libc::SIGPIPE)?;
    }
    sent
}

/// Rebuilds the control data piece by piece, so the kernel sees no descriptor number but those put here.
fn control(call: &Call, (at, length): (u64, usize)) -> Result<(Vec<u8>, Vec<OwnedFd>), Errno> {
    if length > MOST_CONTROL_BYTES {
        return Err(Errno::NOBUFS);
    }
    let (given, mut built, mut passed) = (call.task.read(at, length)?, Vec::new(), Vec::new());
    let mut rest = &given[..];
    while rest.len() >= CONTROL_HEADER {
        let length = u64::from_ne_bytes(field(rest, 0)?) as usize;
        let mut data = rest.get(CONTROL_HEADER..length).ok_or(Errno::INVAL)?.to_vec();
        match (i32::from_ne_bytes(field(rest, 8)?), i32::from_ne_bytes(field(rest, 12)?)) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                for number in data.as_chunks_mut().0 {
                    let file = call.supervisor.sockets.borrow(call.task, i32::from_ne_bytes(*number))?;
                    *number = file.as_raw_fd().to_ne_bytes();
                    passed.push(file);
                }
            }
            // The kernel lets a sender name only itself.
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) if data.len() >= 4 => {
                data[..4].copy_from_slice(&std::process::id().to_ne_bytes());
            }
            (libc::IPPROTO_IP, libc::IP_RETOPTS)
            | (libc::IPPROTO_IPV6, libc::IPV6_RTHDR | libc::IPV6_2292RTHDR) => return Err(Errno::PERM),
            (libc::IPPROTO_IP, libc::IP_PKTINFO) => check_interface(call, field(&data, 0)?)?,
            (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO | libc::IPV6_2292PKTINFO) => {
                check_interface(call, field(&data, 16)?)?
            }
            _ => {}
        }
        built.extend_from_slice(&rest[..CONTROL_HEADER]);
        built.extend(data);
        built.resize(built.len().next_multiple_of(8), 0);
        rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok((built, passed))
}

/// A named interface would put a packet for this machine on the wire.
fn check_interface(call: &Call, index: [u8; 4]) -> Result<(), Errno> {
    const LOOPBACK: u32 = 1;
    let is_held = call.is_restricted()
        && !call.view.enforcement.rules.audit_only
        && !call.caller()?.role.keeps_sockets();
    if is_held && u32::from_ne_bytes(index) > LOOPBACK { Err(Errno::PERM) } else { Ok(()) }
}
