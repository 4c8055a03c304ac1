//! Which Unix sockets a session may reach.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Socket;
use super::connect::Destination;
use crate::enforce::refusal::Target;
use crate::enforce::seccomp::call::{Call, Outcome};
use crate::enforce::seccomp::files::resolve::Lookup;
use crate::enforce::seccomp::files::{Location, Node, device_of, locate};
use crate::enforce::seccomp::kernel::diag;
use crate::enforce::seccomp::messages::Question;
use crate::enforce::seccomp::task::Task;
use crate::policy::Role;

const CALLER_PREFIX: &str = "taint-agent/for/";

/// How a socket's name is shown and granted: an abstract one starts with `@`.
pub fn shown(name: &[u8]) -> PathBuf {
    match name {
        [0, rest @ ..] => OsStr::from_bytes(&[b"@", rest].concat()).into(),
        _ => OsStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or(name)).into(),
    }
}

pub fn has_descriptors_queued(socket: BorrowedFd) -> bool {
    let info = Task(std::process::id()).descriptor_info(socket.as_raw_fd());
    info.and_then(|info| info.number("scm_fds", 10)).is_ok_and(|queued| queued > 0)
}

/// `socket` is absent in a clean session, which makes its own connections.
pub fn judge(call: &Call, socket: Option<&Socket>, address: Vec<u8>) -> Outcome<Destination> {
    let name = address.get(2..).filter(|name| !name.is_empty()).ok_or(Errno::INVAL)?;
    if name[0] == 0 {
        // An abstract name belongs to a network namespace.
        if !socket.is_some_and(|socket| call.supervisor.sockets.is_apart(socket)) {
            check(call, &shown(name), name, None)?;
        }
        return Ok(address.into());
    }
    let node = Lookup::new(call, libc::AT_FDCWD).existing(shown(name).as_os_str().as_bytes())?;
    if node.kind() != FileType::Socket {
        return Err(Errno::CONNREFUSED.into());
    }
    match locate(&call.supervisor.files, call.task, &node)? {
        Location::At(path) if call.view.doors.is_control_socket(&path) => {
            socket.map_or(Ok(()), |socket| name_caller(call, socket))?
        }
        Location::At(path) => check(call, &path, name, Some(&node))?,
        // Only the session can have bound a socket in its own tmpfs.
        Location::Private if node.stat.stx_nlink > 0 => {}
        _ if call.is_clean() => {}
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
    let doors = &call.view.doors.doors;
    let (is_key_agent, is_launcher) = (doors.is_key_agent(path), doors.is_launcher(path) && !call.is_clean());
    if !(is_key_agent || is_launcher || call.is_restricted()) || call.view.doors.is_open(path) {
        return Ok(());
    }
    let caller = call.caller()?;
    if caller.role == Role::Server {
        return Ok(());
    }
    let file = match node {
        Some(node) => {
            let (major, minor) = device_of(call.task, node)?;
            Some((major, minor, node.stat.stx_ino as u32))
        }
        None => None,
    };
    let mut receivers = diag::unix_sockets()?;
    receivers.retain(|it| it.receives && it.file == file && (file.is_some() || it.name == name));
    let (sockets, family) = (&call.supervisor.sockets, &call.supervisor.family);
    match receivers.is_empty() {
        false if receivers.iter().all(|it| sockets.may_reach(family, caller.role, it.inode)) => Ok(()),
        true if node.is_none() && !call.view.orders.rules.audit_only => Err(Errno::CONNREFUSED.into()),
        _ if is_key_agent => {
            call.require_once(Question::KeyAgent { pid: caller.pid, socket: path.to_string_lossy().into() })
        }
        _ => call.refuse(Target::Socket { path: path.to_owned() }),
    }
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
