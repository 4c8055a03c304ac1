//! Judges opens under `/proc`, where a file can be another process's memory, and `self` would mean the supervisor.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use taint_system::process::{Fields, Process};

use super::node::HANDLE;
use super::{Location, Node, locate};
use crate::call::{Call, Outcome};
use crate::sys::process::open_in_namespace;

/// Entries that show a process's memory or descriptors.
const INSIDES: [&str; 12] = [
    "mem",
    "environ",
    "auxv",
    "maps",
    "smaps",
    "smaps_rollup",
    "numa_maps",
    "pagemap",
    "stack",
    "syscall",
    "fdinfo",
    "map_files",
];
const ID_MAPS: [&str; 3] = ["uid_map", "gid_map", "setgroups"];

/// What `self` or `thread-self` means to the caller in the `/proc` whose root is `root`.
pub fn own_folder(call: &Call, root: &Node, name: &[u8]) -> Result<Vec<u8>, Errno> {
    let status = call.task.status()?;
    let is_ours = root.id().0 == call.supervisor.files.handles.id().0
        || rustix::fs::readlinkat(root, c"self", []).is_ok();
    let id = |field| if is_ours { status.words(field).next() } else { status.words(field).last() };
    let (pid, tid) = id("NStgid").zip(id("NSpid")).ok_or(Errno::NOENT)?;
    Ok(if name == b"self" { pid.into() } else { format!("{pid}/task/{tid}").into() })
}

/// The task that `path` lets one read or steer. With `any`, every entry of a task counts.
pub fn window_into(path: &Path, any: bool) -> Option<Process> {
    let names: Vec<&str> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
    let below = &names[names.iter().rposition(|name| *name == "proc").unwrap_or(0)..];
    let ([_, "task", id, rest @ ..] | [id, rest @ ..]) =
        &below[below.iter().position(|name| name.parse::<u32>().is_ok())?..]
    else {
        return None;
    };
    (any || rest.first().is_some_and(|entry| INSIDES.contains(entry))).then_some(Process(id.parse().ok()?))
}

/// A `/proc` that the session mounted shows only its own processes.
pub fn check_open(call: &Call, node: &Node, write: bool) -> Outcome<()> {
    match locate(&call.supervisor.files, call.task, node)? {
        Location::At(path) => window_into(&path, write || node.kind() == FileType::Directory)
            .map_or(Ok(()), |task| check_entry(call, node, task, write)),
        Location::Private => Ok(()),
        Location::Unknown => Err(Errno::ACCESS.into()),
    }
}

fn check_entry(call: &Call, node: &Node, task: Process, write: bool) -> Outcome<()> {
    let tree = &call.supervisor.tree;
    if call.is_clean() || tree.may_enter(&call.caller()?, task) {
        return Ok(());
    }
    // `ps` and its kind try to read every process, and do without.
    if write {
        if node.kind() == FileType::RegularFile {
            node.check_writable()?;
        }
        call.refuse_to(format!("change process {}", task.0))?;
    }
    // Even a session that is only audited must not be lent our way into ourselves.
    let is_let_through = call.view.enforcement.rules.audit_only && task.pid()? != tree.supervisor;
    if is_let_through { Ok(()) } else { Err(Errno::ACCESS.into()) }
}

/// Follows a link such as `fd/3` or `cwd`, which leads to a file and not to a name.
pub fn jump(call: &Call, folder: &Node, name: &[u8], write: bool) -> Outcome<Node> {
    check_open(call, folder, write)?;
    let node = Node::new(rustix::fs::openat(folder, name, HANDLE, Mode::empty())?)?;
    let is_pipe = node.kind() == FileType::Fifo;
    if !call.is_clean() && (is_pipe || node.stat.stx_nlink == 0) {
        // A mere handle on another process's pipe can be had unseen. It must not grow into more.
        let info = [b"../fdinfo/", name].concat();
        let info = rustix::fs::openat(folder, info, OFlags::CLOEXEC, Mode::empty());
        let Ok(info) = info else { return if is_pipe { Err(Errno::ACCESS.into()) } else { Ok(node) } };
        let info = Fields::read(info)?;
        let flags = info.number("flags", 8)? as i32;
        let widens = flags & libc::O_PATH != 0 || (write && flags & libc::O_ACCMODE == libc::O_RDONLY);
        let is_temporary = flags & libc::O_TMPFILE == libc::O_TMPFILE;
        if (widens && !is_temporary) || !node.is_described_by(&info) {
            call.refuse_to("reopen a descriptor with more access than it has")?;
        }
    }
    Ok(node)
}

/// Opens a user namespace's id map or limit from inside the caller's, as nested sandboxes need.
pub fn open_for_namespace(call: &Call, node: &Node, flags: OFlags) -> Result<Option<OwnedFd>, Errno> {
    let shown = node.shown_name(&call.supervisor.files)?;
    let shown = Path::new(OsStr::from_bytes(&shown));
    // A limit's name leads to the file of whoever looks it up.
    let limit =
        shown.file_name().filter(|_| shown.parent().is_some_and(|folder| folder.ends_with("sys/user")));
    if limit.is_none() && !ID_MAPS.iter().any(|name| shown.ends_with(name))
        || call.task.shares_namespace("user")
    {
        return Ok(None);
    }
    let namespace = rustix::fs::open(call.task.path("ns/user"), OFlags::CLOEXEC, Mode::empty())?;
    let path = limit.map_or_else(|| node.proc_path(), |name| format!("/proc/sys/user/{}", name.display()));
    let path = CString::new(path).map_err(|_| Errno::INVAL)?;
    open_in_namespace(namespace.as_fd(), rustix::fs::CWD, &path, flags).map(Some)
}
