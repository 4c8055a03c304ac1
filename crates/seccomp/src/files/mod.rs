//! Calls that open or change files.

pub mod attributes;
pub mod change;
mod git_settings;
mod handle;
pub mod mounting;
mod mounts;
mod node;
pub mod open;
mod procfs;
pub mod resolve;
pub mod restore;

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

pub use mounts::{Location, device_of, locate};
pub use node::Node;
use parking_lot::{Mutex, RwLock};
pub use procfs::window_into;
use rustix::io::Result;
use taint_policy::doors::{Change, DoorVerdict};
use taint_rules::Role;
use taint_system::file::Inode;
use taint_system::process::Process;
use taint_wire::refusal::Target;
use taint_wire::supervisor::Query;

use crate::call::{Call, Outcome};

pub struct Files {
    root: Node,
    /// Our own `/proc/self/fd`, through which a judged handle is opened for real.
    handles: Node,
    /// Until a process mounts something or changes its root, all see what the supervisor sees.
    remounted: AtomicBool,
    /// By mount id. `None` for a mount that is not ours.
    own_mounts: RwLock<HashMap<u64, Option<mounts::Kind>>>,
    /// The FIFOs that the session made. Any other may have a reader outside.
    pub fifos: Mutex<HashSet<Inode>>,
}

impl Files {
    pub fn new() -> Result<Self> {
        let own = Process::own();
        Ok(Self {
            root: Node::new(own.follow("root")?)?,
            handles: Node::new(own.follow("fd")?)?,
            remounted: false.into(),
            own_mounts: RwLock::default(),
            fifos: Mutex::default(),
        })
    }

    pub fn is_in_proc(&self, file: Inode) -> bool {
        file.0 == self.handles.id().0
    }

    fn is_remounted(&self) -> bool {
        self.remounted.load(Ordering::SeqCst)
    }
}

/// How a change that is not refused goes on.
#[derive(PartialEq)]
enum Passage {
    Open,
    /// It replaces the repository's settings at this path.
    Settings(PathBuf),
    /// The path is closed, and the change was excused.
    Excused,
}

/// Judges a change to `node`, or to the entry `name` in it.
fn check(call: &Call, node: &Node, name: Option<&[u8]>, change: Change) -> Outcome<Passage> {
    check_unless(call, node, name, change, |_| Ok(false))
}

/// The same, where `is_excused` can let a change to a closed path through.
fn check_unless(
    call: &Call,
    node: &Node,
    name: Option<&[u8]>,
    change: Change,
    is_excused: impl FnOnce(&Path) -> Outcome<bool>,
) -> Outcome<Passage> {
    let files = &call.supervisor.files;
    let mut path = match locate(files, call.task, node)? {
        Location::At(path) => path,
        Location::Private => return Ok(Passage::Open),
        Location::Unknown => {
            return call.refuse_to("write through a mount that hides where it leads").map(|()| Passage::Open);
        }
    };
    if let Some(name) = name {
        path.push(std::ffi::OsStr::from_bytes(name.split(|&byte| byte == b'/').next().unwrap_or(name)));
    }
    let linked = name.is_none().then(|| node.id());
    let judge = |role| call.view.doors.judge(call.state(), role, &path, linked, change);
    let verdict = match judge(Role::Tool) {
        DoorVerdict::Closed => judge(call.caller()?.role),
        verdict => verdict,
    };
    match verdict {
        DoorVerdict::GitSettings => return Ok(Passage::Settings(path)),
        DoorVerdict::Closed => {
            if name.is_some() || change == Change::Write {
                node.check_writable()?;
            }
            if name.is_some()
                && call.view.doors.doors.is_fresh(&path)
                && let Some(path) = path.to_str()
            {
                call.ask(Query::Claim { pid: call.caller()?.pid, path: path.into() })?;
            }
            if is_excused(&path)? {
                call.confirm()?;
                return Ok(Passage::Excused);
            }
            call.refuse(Target::Write { path })?
        }
        DoorVerdict::Open if files.kind(node)? == mounts::Kind::Cgroup => {
            call.refuse_to("change a cgroup")?
        }
        DoorVerdict::Open => {}
    }
    call.confirm()?;
    Ok(Passage::Open)
}

/// The mode that the kernel would give the caller's new file in `folder`. Our own umask is 0.
fn masked(call: &Call, folder: &Node, mode: u64) -> Result<rustix::fs::Mode> {
    let has_default_acl =
        || rustix::fs::getxattr(folder.proc_path(), "system.posix_acl_default", &mut [0u8; 0]).is_ok();
    // Read anew each time. A trap on umask(2) could fail with `EINTR`, which no program checks for.
    let umask = call.task.status()?.number("Umask", 8)?;
    let umask = if mode & umask != 0 && has_default_acl() { 0 } else { umask };
    Ok(rustix::fs::Mode::from_raw_mode((mode & !umask & 0o7777 & !set_id_bits(call, false)) as u32))
}

/// A set-id program that root leaves behind would hand root to whoever runs it.
fn set_id_bits(call: &Call, is_folder: bool) -> u64 {
    if call.supervisor.privileged && !is_folder && !call.is_clean() { 0o6000 } else { 0 }
}
