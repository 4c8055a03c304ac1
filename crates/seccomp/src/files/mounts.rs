//! Finds a file's path as the supervisor sees it. A process can give it any other in a mount namespace of its own.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use taint_system::mounts::Mount;
use taint_system::process::Process;

use super::node::HANDLE;
use super::{Files, Node};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Proc,
    Cgroup,
    /// It shows other files under new inodes.
    Layered,
}

pub enum Location {
    /// Its path for the supervisor.
    At(PathBuf),
    /// It has no name outside the session: a pipe, a deleted file, the session's own tmpfs.
    Private,
    Unknown,
}

impl Files {
    /// The kind of `node`'s mount, if that is one of ours. Ids are reused once mounts come and go.
    fn own_kind(&self, node: &Node) -> Result<Option<Kind>> {
        let id = node.stat.stx_mnt_id;
        if !self.is_remounted()
            && let Some(&kind) = self.own_mounts.read().get(&id)
        {
            return Ok(kind);
        }
        let is_own = Mount::own()?.iter().any(|mount| mount.id == id);
        let kind = if is_own { Some(ask_kind(node)?) } else { None };
        self.own_mounts.write().insert(id, kind);
        Ok(kind)
    }

    pub(super) fn kind(&self, node: &Node) -> Result<Kind> {
        if node.stat.stx_dev_major != 0 {
            return Ok(Kind::Plain);
        }
        let known = if self.is_remounted() { None } else { self.own_kind(node)? };
        match known {
            // The supervisor sees the same inodes on a layered mount of its own.
            Some(Kind::Layered) => Ok(Kind::Plain),
            Some(kind) => Ok(kind),
            None => ask_kind(node),
        }
    }
}

fn ask_kind(node: &Node) -> Result<Kind> {
    Ok(match rustix::fs::fstatfs(node)?.f_type {
        libc::PROC_SUPER_MAGIC => Kind::Proc,
        libc::CGROUP2_SUPER_MAGIC | libc::CGROUP_SUPER_MAGIC => Kind::Cgroup,
        libc::OVERLAYFS_SUPER_MAGIC | libc::FUSE_SUPER_MAGIC => Kind::Layered,
        _ => Kind::Plain,
    })
}

/// The device of `node`'s filesystem, which `stat` does not give on overlays and subvolumes.
pub fn device_of(task: Process, node: &Node) -> Result<(u32, u32)> {
    let find = |mounts: Vec<Mount>| mounts.into_iter().find(|it| it.id == node.stat.stx_mnt_id);
    match node.stat.stx_dev_major {
        0 => find(Mount::all(task.0)?).or(find(Mount::own()?)).map(|it| it.device).ok_or(Errno::NOENT),
        major => Ok((major, node.stat.stx_dev_minor)),
    }
}

pub fn locate(files: &Files, task: Process, node: &Node) -> Result<Location> {
    let shown = PathBuf::from(OsString::from_vec(node.shown_name(files)?));
    if !shown.is_absolute() || node.stat.stx_nlink == 0 {
        return Ok(Location::Private);
    }
    if files.own_kind(node)?.is_some() {
        return Ok(Location::At(shown));
    }
    let (ours, theirs) = (Mount::own()?, Mount::all(task.0)?);
    let Some(mount) = theirs.iter().find(|mount| mount.id == node.stat.stx_mnt_id) else {
        return Ok(Location::Unknown);
    };
    if !ours.iter().any(|own| own.device == mount.device) {
        let starts_empty =
            matches!(&*mount.filesystem, b"tmpfs" | b"ramfs" | b"devpts" | b"proc" | b"mqueue");
        return Ok(if starts_empty { Location::Private } else { Location::Unknown });
    }
    // A process's mount points are given from its own root.
    let root = rustix::fs::readlink(task.path("root"), [])?;
    let seen = shown.strip_prefix(std::ffi::OsStr::from_bytes(root.as_bytes())).unwrap_or(&shown);
    let mut names = mount.names_in(&ours, &Path::new("/").join(seen)).into_iter();
    // The mounts may have moved since they were read, so a name counts only if it leads back here.
    Ok(names.find(|name| leads_to(name, node)).map_or(Location::Unknown, Location::At))
}

fn leads_to(path: &Path, node: &Node) -> bool {
    let flags = HANDLE | OFlags::NOFOLLOW;
    let handle = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    handle.and_then(Node::new).is_ok_and(|found| found.id() == node.id())
}
