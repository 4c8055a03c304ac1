//! Which Unix sockets a session may reach.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use taint_rules::Role;
use taint_rules::channels::{Channel, ChannelVerdict, judge_outside_channel};
use taint_system::process::Process;
use taint_system::sock_diag;
use taint_wire::refusal::Target;
use taint_wire::supervisor::Query;

use super::Socket;
use super::connect::Destination;
use crate::call::{Call, Outcome};
use crate::files::resolve::Lookup;
use crate::files::{Location, Node, device_of, locate};

const CALLER_PREFIX: &str = "taint-agent/for/";

/// How a socket's name is shown and granted: an abstract one starts with `@`.
pub fn shown(name: &[u8]) -> PathBuf {
    match name {
        [0, rest @ ..] => OsStr::from_bytes(&[b"@", rest].concat()).into(),
        _ => OsStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or(name)).into(),
    }
}

pub fn has_descriptors_queued(socket: BorrowedFd) -> bool {
    let info = Process::own().descriptor_info(socket.as_raw_fd());
    info.and_then(|info| info.number("scm_fds", 10)).is_ok_and(|queued| queued > 0)
}

pub fn judge(call: &Call, socket: &Socket, address: Vec<u8>) -> Outcome<Destination> {
    let name = address.get(2..).filter(|name| !name.is_empty()).ok_or(Errno::INVAL)?;
    if name[0] == 0 {
        // An abstract name belongs to a network namespace.
        if !call.supervisor.sockets.is_apart(socket) {
            check(call, &shown(name), name, None)?;
        }
        return Ok(address.into());
    }
    let node = Lookup::new(call, libc::AT_FDCWD).existing(shown(name).as_os_str().as_bytes())?;
    if node.kind() != FileType::Socket {
        return Err(Errno::CONNREFUSED.into());
    }
    match locate(&call.supervisor.files, call.task, &node)? {
        Location::At(path) if call.view.doors.is_control_socket(&path) => name_caller(call, socket)?,
        Location::At(path) => check(call, &path, name, Some(&node))?,
        // Only the session can have bound a socket in its own tmpfs.
        Location::Private if node.stat.stx_nlink > 0 => {}

        _ => call.refuse(Target::Socket { path: shown(name) })?,
    }
    let address = [&address[..2], node.proc_path().as_bytes(), &[0]].concat();
    Ok(Destination { address, _pinned: Some(node) })
}

/// The daemon would see only that the supervisor connected. The socket's name tells it for whom.
fn name_caller(call: &Call, socket: &Socket) -> Outcome<()> {
    let name = format!("{CALLER_PREFIX}{}/{}", call.caller()?.pid, socket.inode);
    // If the process has named the socket itself, it stays unconnected.
    let _ = rustix::net::bind(socket, &rustix::net::SocketAddrUnix::new_abstract_name(name.as_bytes())?);
    if own_name(socket).as_os_str() == &*format!("@{name}") { Ok(()) } else { Err(Errno::INVAL.into()) }
}

/// The process for which a supervisor connected a socket with this abstract name.
pub fn on_behalf_of(name: &[u8]) -> Option<u32> {
    str::from_utf8(name).ok()?.strip_prefix(CALLER_PREFIX)?.split('/').next()?.parse().ok()
}

fn check(call: &Call, path: &Path, name: &[u8], node: Option<&Node>) -> Outcome<()> {
    let channel = call.view.doors.channel(path);
    let judge = |role| judge_outside_channel(call.state(), role, channel);
    // What a tool may use, every role may, and finding the caller's takes time.
    if judge(Role::Tool) == ChannelVerdict::Allow || judge(call.caller()?.role) == ChannelVerdict::Allow {
        return Ok(());
    }
    let caller = call.caller()?;
    let file = match node {
        Some(node) => {
            let (major, minor) = device_of(call.task, node)?;
            Some((major, minor, node.stat.stx_ino as u32))
        }
        None => None,
    };
    let mut receivers = sock_diag::unix_sockets()?;
    receivers.retain(|it| it.receives && it.file == file && (file.is_some() || it.name == name));
    let (sockets, tree) = (&call.supervisor.sockets, &call.supervisor.tree);
    match receivers.is_empty() {
        false if receivers.iter().all(|it| sockets.may_reach(tree, caller.role, it.inode)) => Ok(()),
        true if node.is_none() && !call.view.enforcement.rules.audit_only => Err(Errno::CONNREFUSED.into()),
        true if node.is_some_and(is_abandoned) => Err(Errno::CONNREFUSED.into()),
        // The daemon's yes has restricted the session by the time that the call is judged again.
        _ if judge(caller.role) == ChannelVerdict::UsesCredential
            || channel == Channel::KeyAgent && !call.answers.is_empty() =>
        {
            call.require_once(Query::KeyAgent { pid: caller.pid, socket: path.to_string_lossy().into() })
        }
        _ => call.refuse(Target::Socket { path: path.to_owned() }),
    }
}

/// Whether no socket is bound to this file, in any network namespace. Its owner would not notice the attempt.
fn is_abandoned(node: &Node) -> bool {
    let attempt = || {
        let probe = crate::sys::socket::create(libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0)?;
        rustix::net::connect(probe, &rustix::net::SocketAddrUnix::new(node.proc_path())?)
    };
    attempt() == Err(Errno::CONNREFUSED)
}

fn name_of(address: Option<rustix::net::SocketAddrAny>) -> PathBuf {
    let Some(Ok(address)) = address.map(rustix::net::SocketAddrUnix::try_from) else { return PathBuf::new() };
    match address.abstract_name() {
        Some(name @ [_, ..]) => shown(&[&[0], name].concat()),
        _ => shown(address.path_bytes().unwrap_or_default()),
    }
}

/// Empty for a socket with no name.
pub fn own_name(socket: &Socket) -> PathBuf {
    name_of(rustix::net::getsockname(socket).ok())
}

/// `None` unless it is connected.
pub fn peer_name(socket: &Socket) -> Option<PathBuf> {
    rustix::net::getpeername(socket).ok().map(name_of)
}
