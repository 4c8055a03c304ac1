//! Opens a file on a process's behalf, once it is known which file that is.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use taint_policy::doors::Change;
use taint_rules::channels::{ChannelVerdict, judge_outside_channel};
use taint_system::process::Descriptor;
use taint_system::syscall::field;
use taint_wire::backend::Scope;
use taint_wire::refusal::Target;
use taint_wire::supervisor::{Query, Step};

use super::mounts::Kind;
use super::resolve::{Found, Lookup};
use super::{Location, Node, Passage, check_unless, handle, locate, masked, procfs, restore};
use crate::call::{Call, Outcome, Reply, Stop};

const CONTROLLING_TERMINAL: (u32, u32) = (5, 0);

struct Request {
    flags: OFlags,
    mode: u64,
    limits: ResolveFlags,
}

impl Request {
    fn writes(&self) -> bool {
        self.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
    }

    fn only_writes(&self) -> bool {
        self.flags & OFlags::ACCMODE == OFlags::WRONLY
    }

    fn find(&self, call: &Call) -> Outcome<Found> {
        let mut lookup = Lookup::new(call, call.int(0));
        lookup.create = self.flags.contains(OFlags::CREATE);
        lookup.follow =
            !self.flags.contains(OFlags::NOFOLLOW) && !self.flags.contains(OFlags::CREATE | OFlags::EXCL);
        (lookup.write, lookup.limits) = (self.writes(), self.limits);
        let path = call.path(1)?;
        if lookup.create && path.ends_with(b"/") {
            return lookup.entry(&path).and(Err(Errno::ISDIR.into()));
        }
        match lookup.find(&path)? {
            Found::Existing(node)
                if self.flags.contains(OFlags::DIRECTORY) && node.kind() != FileType::Directory =>
            {
                Err(Errno::NOTDIR.into())
            }
            found => Ok(found),
        }
    }
}

/// `(folder, path, flags, mode)`
pub fn openat(call: &Call) -> Outcome {
    let flags = OFlags::from_bits_retain(call.int(2) as u32);
    if flags.contains(OFlags::PATH) {
        return Ok(Reply::Continue);
    }
    open(call, &Request { flags, mode: call.args[3], limits: ResolveFlags::empty() })
}

/// `(folder, path, how, size)`
pub fn openat2(call: &Call) -> Outcome {
    const HOW_BYTES: usize = 24;
    if call.is_clean() && !watches_clean_opens(call) {
        return Ok(Reply::Continue);
    }
    let how = match call.args[3] as usize {
        ..HOW_BYTES => return Err(Errno::INVAL.into()),
        size @ ..=4096 => call.task.read(call.args[2], size)?,
        _ => return Err(Errno::TOOBIG.into()),
    };
    let [flags, mode, limits] = [0, 8, 16].map(|at| field(&how, at).map_or(0, u64::from_ne_bytes));
    let flags = OFlags::from_bits_retain(flags.try_into().map_err(|_| Errno::INVAL)?);
    let limits = ResolveFlags::from_bits_retain(limits);
    if how[HOW_BYTES..].iter().any(|&byte| byte != 0) {
        return Err(Errno::TOOBIG.into());
    }
    // The kernel checks the combination before it looks at the empty path.
    let checked =
        rustix::fs::openat2(rustix::fs::CWD, c"", flags, Mode::from_bits_retain(mode as u32), limits);
    match checked {
        Err(Errno::INVAL) => Err(Errno::INVAL.into()),
        _ if !flags.contains(OFlags::PATH) => open(call, &Request { flags, mode, limits }),
        _ if call.is_clean() => Ok(Reply::Continue),
        _ => match (Request { flags, mode, limits }).find(call)? {
            Found::Existing(node) => handle::give(call, &node, flags),
            Found::Missing { .. } => Err(Errno::NOENT.into()),
        },
    }
}

fn watches_clean_opens(call: &Call) -> bool {
    call.supervisor.scope == Scope::Everything || call.supervisor.privileged
}

/// A clean session makes its own opens. It only takes the label for a credential, and root stays in its cgroup.
fn watch(call: &Call, request: &Request) -> Outcome {
    if watches_clean_opens(call)
        && let Ok(Found::Existing(node)) = request.find(call)
    {
        let supervisor = call.supervisor;
        if supervisor.scope == Scope::Everything {
            check_credential(call, request, &node)?;
        } else if request.writes() && supervisor.files.kind(&node)? == Kind::Cgroup {
            call.refuse_to("change a cgroup")?;
        }
    }
    Ok(Reply::Continue)
}

fn open(call: &Call, request: &Request) -> Outcome {
    if call.is_clean() {
        return watch(call, request);
    }
    let cloexec = request.flags.contains(OFlags::CLOEXEC);
    let file = match request.find(call)? {
        Found::Missing { folder, name } => match create(call, request, &folder, &name)? {
            (file, Passage::Excused) => return restore::give(call, file, cloexec),
            (file, _) => file,
        },
        Found::Existing(folder) if request.flags.contains(OFlags::TMPFILE) => {
            let mode = masked(call, &folder, request.mode)?;
            call.act(|| rustix::fs::openat(&folder, c".", request.flags | OFlags::CLOEXEC, mode))?
        }
        Found::Existing(node) => match check_existing(call, request, &node)? {
            Passage::Excused => {
                return restore::give(call, node.open(&call.supervisor.files, OFlags::RDONLY)?, cloexec);
            }
            _ => reopen(call, request, &node)?,
        },
    };
    if request.writes() { call.give_away(file, cloexec) } else { call.give(file, cloexec) }
}

fn create(call: &Call, request: &Request, folder: &Node, name: &[u8]) -> Outcome<(OwnedFd, Passage)> {
    if !request.flags.contains(OFlags::CREATE) {
        return Err(Errno::NOENT.into());
    }
    let mut flags = request.flags;
    // libgit2 starts a repository's settings as an empty file, and writes nothing to it.
    let change = if flags.contains(OFlags::EXCL) { Change::Write } else { Change::Replace };
    restore::check_lock(call, folder, name)?;
    let is_for_mount = is_mount_point(call, folder, name);
    let is_excused = |path: &_| Ok(request.only_writes() && restore::allows(call, path, Step::Create)?);
    let passage = if is_for_mount {
        Passage::Open
    } else {
        check_unless(call, folder, Some(name), change, is_excused)?
    };
    if is_for_mount || passage != Passage::Open {
        flags -= OFlags::ACCMODE;
    }
    let flags = flags | OFlags::EXCL | OFlags::CLOEXEC | OFlags::NOCTTY;
    let mode = masked(call, folder, request.mode)?;
    match call.act(|| rustix::fs::openat(folder, name, flags, mode)) {
        // Something took the name meanwhile, and has not been judged.
        Err(Stop::Fail(Errno::EXIST)) => Err(Stop::Retry),
        opened => Ok((opened?, passage)),
    }
}

fn is_mount_point(call: &Call, folder: &Node, name: &[u8]) -> bool {
    let name = OsStr::from_bytes(name);
    call.view.doors.doors.mount_points.iter().filter(|point| point.file_name() == Some(name)).any(|point| {
        matches!(locate(&call.supervisor.files, call.task, folder), Ok(Location::At(path)) if path.join(name) == *point)
    })
}

fn check_existing(call: &Call, request: &Request, node: &Node) -> Outcome<Passage> {
    match node.kind() {
        _ if request.flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST.into()),
        FileType::Directory if request.flags.contains(OFlags::CREATE) || request.writes() => {
            return Err(Errno::ISDIR.into());
        }
        FileType::Symlink => return Err(Errno::LOOP.into()),
        FileType::BlockDevice => call.refuse_to("open a disk")?,
        FileType::Fifo if request.writes() => check_fifo(call, node)?,
        _ => {}
    }
    if !request.writes() {
        return Ok(Passage::Open);
    }
    check_unless(call, node, None, Change::Write, |path| {
        // The caller would get a descriptor that reads.
        let is_plain = node.kind() == FileType::RegularFile
            && !node.file_id().is_in(&call.supervisor.credentials.read());
        let step = if request.flags.contains(OFlags::TRUNC) { Step::Empty } else { Step::Open };
        Ok(is_plain && request.only_writes() && restore::allows(call, path, step)?)
    })
}

fn reopen(call: &Call, request: &Request, node: &Node) -> Outcome<OwnedFd> {
    let (files, flags) = (&call.supervisor.files, request.flags - OFlags::CREATE - OFlags::NOFOLLOW);
    match files.kind(node)? {
        Kind::Proc if node.kind() != FileType::Directory => {
            procfs::check_open(call, node, request.writes())?;
            // From inside a Landlock domain, we could not even open the caller's own entries.
            return Ok(
                procfs::open_for_namespace(call, node, flags)?.map_or_else(|| node.open(files, flags), Ok)?
            );
        }
        Kind::Layered if matches!(locate(files, call.task, node)?, Location::Unknown) => {
            call.refuse_to("read through a mount that hides where it leads")?;
        }
        _ => {}
    }
    check_credential(call, request, node)?;
    match (node.kind(), (node.stat.stx_rdev_major, node.stat.stx_rdev_minor)) {
        (FileType::RegularFile | FileType::Directory, _) => call.act(|| node.open(files, flags)),
        (FileType::CharacterDevice, CONTROLLING_TERMINAL) => Ok(terminal(call, flags)?),
        (kind, _) => {
            let file = call.act_blocking(|| node.open(files, flags))?;
            if kind == FileType::Fifo && request.writes() {
                call.supervisor.channels.watch(&file);
            }
            Ok(file)
        }
    }
}

fn check_credential(call: &Call, request: &Request, node: &Node) -> Outcome<()> {
    let (supervisor, file) = (call.supervisor, node.file_id());
    let write_only = request.only_writes();
    // The daemon's answer may have made the file a known one, and still stands.
    let was_suspect = call.answers.iter().find_map(|(query, _)| match query {
        Query::Credential { file: asked, suspect, .. } if *asked == file => suspect.clone(),
        _ => None,
    });
    let suspect = if was_suspect.is_some() || file.is_in(&supervisor.credentials.read()) {
        was_suspect
    } else if supervisor.scope == Scope::Doors
        || write_only
        || node.kind() != FileType::RegularFile
        || node.stat.stx_size == 0
    {
        return Ok(());
    } else {
        let name = node.shown_name(&supervisor.files).ok();
        let path = name.as_deref().map(String::from_utf8_lossy);
        if !supervisor.suspects.read().matches(path.as_deref()) {
            return Ok(());
        }
        Some(path.unwrap_or_default().into_owned())
    };
    let caller = call.caller()?;
    call.require(Query::Credential { pid: caller.pid, role: caller.role, file, write_only, suspect })
}

fn check_fifo(call: &Call, node: &Node) -> Outcome<()> {
    let supervisor = call.supervisor;
    let is_own =
        supervisor.files.fifos.lock().contains(&node.id()) || supervisor.channels.is_standard(node.id());
    if call.is_restricted()
        && !is_own
        && let Location::At(path) = locate(&supervisor.files, call.task, node)?
        && judge_outside_channel(call.state(), call.caller()?.role, call.view.doors.channel(&path))
            == ChannelVerdict::Refuse
    {
        call.refuse(Target::Socket { path })?;
    }
    Ok(())
}

/// `/dev/tty` is the caller's terminal, and we have none.
fn terminal(call: &Call, flags: OFlags) -> Result<OwnedFd, Errno> {
    let wanted = call.task.stat()?.terminal;
    let (major, minor) = (rustix::fs::major(wanted), rustix::fs::minor(wanted));
    let is_wanted = |node: &Node| {
        let device = (node.stat.stx_rdev_major, node.stat.stx_rdev_minor);
        node.kind() == FileType::CharacterDevice && device == (major, minor)
    };
    for Descriptor { number, .. } in call.task.descriptors() {
        if let Ok(node) = Lookup::new(call, number).start()
            && is_wanted(&node)
        {
            // After `su`, the terminal belongs to another user.
            let opened = node.open(&call.supervisor.files, flags);
            return opened.or_else(|_| call.supervisor.sockets.borrow(call.task, number));
        }
    }
    let named = [format!("/dev/pts/{minor}"), format!("/dev/tty{minor}")].into_iter();
    let mut nodes = named.filter_map(|path| Lookup::new(call, libc::AT_FDCWD).existing(path.as_bytes()).ok());
    nodes.find(is_wanted).ok_or(Errno::NXIO)?.open(&call.supervisor.files, flags)
}
