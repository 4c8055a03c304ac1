//! Where a file really is. A process can give it any name in a mount namespace of its own.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::node::HANDLE;
use super::{Files, Node};
use crate::enforce::seccomp::task::Task;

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

pub struct Mount {
    id: u64,
    pub device: (u32, u32),
    /// The folder of the filesystem that is mounted.
    root: PathBuf,
    pub point: PathBuf,
    filesystem: Vec<u8>,
}

impl Mount {
    pub fn all(task: Task) -> Result<Vec<Self>> {
        Ok(task.file("mountinfo")?.split(|&byte| byte == b'\n').filter_map(Self::parse).collect())
    }

    pub fn own() -> Result<Vec<Self>> {
        Self::all(Task(std::process::id()))
    }

    /// From bytes: a process chooses these names, and they need not be UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let words: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let text = |at: usize| str::from_utf8(words.get(at)?).ok();
        let (major, minor) = text(2)?.split_once(':')?;
        Some(Self {
            id: text(0)?.parse().ok()?,
            device: (major.parse().ok()?, minor.parse().ok()?),
            root: unescape(words.get(3)?),
            point: unescape(words.get(4)?),
            filesystem: words.iter().skip(6).skip_while(|word| **word != b"-").nth(1)?.to_vec(),
        })
    }

    /// Every name that `mounts` have for what is at `path` in this mount.
    pub fn names_in(&self, mounts: &[Mount], path: &Path) -> Vec<PathBuf> {
        self.in_filesystem(path).map(|inside| Self::names(mounts, self.device, &inside)).unwrap_or_default()
    }

    /// Where `path` in this mount is, from its filesystem's root.
    pub fn in_filesystem(&self, path: &Path) -> Option<PathBuf> {
        Some(self.root.join(path.strip_prefix(&self.point).ok()?).iter().collect())
    }

    /// The way back from [`Self::in_filesystem`].
    pub fn names(mounts: &[Mount], device: (u32, u32), inside: &Path) -> Vec<PathBuf> {
        let same = mounts.iter().filter(|mount| mount.device == device);
        same.filter_map(|it| Some(it.point.join(inside.strip_prefix(&it.root).ok()?).iter().collect()))
            .collect()
    }

    pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
        let above = mounts.iter().filter(|mount| path.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }
}

fn unescape(word: &[u8]) -> PathBuf {
    let mut parts = word.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (octal, rest) = part.split_at(part.len().min(3));
        bytes.push(octal.iter().fold(0, |sum, digit| sum << 3 | digit & 7));
        bytes.extend_from_slice(rest);
    }
    OsString::from_vec(bytes).into()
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
pub fn device_of(task: Task, node: &Node) -> Result<(u32, u32)> {
    let find = |mounts: Vec<Mount>| mounts.into_iter().find(|it| it.id == node.stat.stx_mnt_id);
    match node.stat.stx_dev_major {
        0 => find(Mount::all(task)?).or(find(Mount::own()?)).map(|it| it.device).ok_or(Errno::NOENT),
        major => Ok((major, node.stat.stx_dev_minor)),
    }
}

pub fn locate(files: &Files, task: Task, node: &Node) -> Result<Location> {
    let shown = PathBuf::from(OsString::from_vec(node.shown_name(files)?));
    if !shown.is_absolute() || node.stat.stx_nlink == 0 {
        return Ok(Location::Private);
    }
    if files.own_kind(node)?.is_some() {
        return Ok(Location::At(shown));
    }
    let (ours, theirs) = (Mount::own()?, Mount::all(task)?);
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
