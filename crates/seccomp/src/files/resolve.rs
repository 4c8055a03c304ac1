//! Looks a path up as the caller would: from its root and folder, with its own `/proc/self`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::mounts::Kind;
use super::node::HANDLE;
use super::{Node, procfs};
use crate::call::{Call, Outcome};

const MOST_LINKS: usize = 40;
const PROC_ROOT_INODE: u64 = 1;

pub enum Found {
    Existing(Node),
    Missing { folder: Node, name: Vec<u8> },
}

#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    call: &'a Call<'a>,
    start: i32,
    /// Whether a link at the end is followed.
    pub follow: bool,
    /// Whether the caller needs the folder of a missing file.
    pub create: bool,
    pub write: bool,
    pub limits: ResolveFlags,
}

impl<'a> Lookup<'a> {
    /// `start` is the caller's descriptor for relative paths, or `AT_FDCWD`.
    pub fn new(call: &'a Call<'a>, start: i32) -> Self {
        Self { call, start, follow: true, create: false, write: false, limits: ResolveFlags::empty() }
    }

    /// What the caller's `start` itself refers to.
    pub fn start(&self) -> Result<Node, Errno> {
        Node::new(self.start_handle()?)
    }

    fn start_handle(&self) -> Result<OwnedFd, Errno> {
        match self.start {
            libc::AT_FDCWD => self.call.task.follow("cwd"),
            number => self.call.task.follow(format_args!("fd/{number}")).map_err(|_| Errno::BADF),
        }
    }

    fn root(&self) -> Result<Node, Errno> {
        let files = &self.call.supervisor.files;
        if self.limits.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH) {
            self.start()
        } else if files.is_remounted() {
            Node::new(self.call.task.follow("root")?)
        } else {
            files.root.try_clone()
        }
    }

    pub fn existing(&self, path: &[u8]) -> Outcome<Node> {
        match self.find(path)? {
            Found::Existing(node) => Ok(node),
            Found::Missing { .. } => Err(Errno::NOENT.into()),
        }
    }

    /// The folder that holds the last part of `path`, and that part with any slashes after it.
    pub fn entry(&self, path: &[u8]) -> Outcome<(Node, Vec<u8>)> {
        let Some(last) = path.iter().rposition(|&byte| byte != b'/') else {
            return Ok((self.existing(path)?, b".".to_vec()));
        };
        Ok(match path[..last].iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (self.existing(&path[..=slash])?, path[slash + 1..].to_vec()),
            None => (self.start()?, path.to_vec()),
        })
    }

    pub fn find(&self, path: &[u8]) -> Outcome<Found> {
        if path.is_empty() {
            return Err(Errno::NOENT.into());
        }
        // A file that has to be new nearly always is.
        if let Some(missing) = (self.create && !self.follow).then(|| self.new_entry(path)).flatten() {
            return Ok(missing);
        }
        // One call does it, unless the way leads through `/proc`, where the result depends on who asks.
        match self.in_one_call(path, ResolveFlags::NO_MAGICLINKS) {
            Ok(node) if self.call.supervisor.files.kind(&node)? != Kind::Proc => Ok(Found::Existing(node)),
            Err(Errno::NOENT) if self.create => self.new_entry(path).map_or_else(|| self.walk(path), Ok),
            Ok(_) | Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => self.walk(path),
            Err(errno) if self.in_one_call(path, ResolveFlags::NO_SYMLINKS).err() == Some(errno) => {
                Err(errno.into())
            }
            Err(_) => self.walk(path),
        }
    }

    /// The usual case of a path that leads nowhere: only its last part is missing.
    fn new_entry(&self, path: &[u8]) -> Option<Found> {
        let (folder, name) =
            path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
        let folder = self
            .in_one_call(if folder.is_empty() { b"." } else { folder }, ResolveFlags::NO_MAGICLINKS)
            .ok()?;
        let is_new = !name.is_empty()
            && self.call.supervisor.files.kind(&folder).ok()? != Kind::Proc
            && folder.child(name).err() == Some(Errno::NOENT);
        is_new.then(|| Found::Missing { folder, name: name.into() })
    }

    fn in_one_call(&self, path: &[u8], links: ResolveFlags) -> Result<Node, Errno> {
        let flags = if self.follow { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        let limits = self.limits | links;
        let open = |from: BorrowedFd, limits| rustix::fs::openat2(from, path, flags, Mode::empty(), limits);
        let files = &self.call.supervisor.files;
        let confined = limits.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH);
        Node::new(match (path.starts_with(b"/") && !confined, files.is_remounted() && !confined) {
            (true, false) => open(files.root.as_fd(), limits)?,
            (true, true) => open(self.root()?.as_fd(), limits | ResolveFlags::IN_ROOT)?,
            (false, false) => open(self.start_handle()?.as_fd(), limits)?,
            (false, true) => open(self.start_handle()?.as_fd(), limits | ResolveFlags::BENEATH)?,
        })
    }

    fn walk(&self, path: &[u8]) -> Outcome<Found> {
        let limit = |flags, errno| if self.limits.intersects(flags) { Err(errno) } else { Ok(()) };
        let root = self.root()?;
        let to_root = || limit(ResolveFlags::BENEATH, Errno::XDEV).and_then(|()| root.try_clone());
        let mut here = if path.starts_with(b"/") { to_root()? } else { self.start()? };
        let (mut rest, mut links, first_mount) = (parts(path), 0, here.stat.stx_mnt_id);
        while let Some(name) = rest.pop() {
            if name == b".." && here.is_same_place(&root) {
                here = to_root()?;
                continue;
            }
            let next = match here.child(&name) {
                Err(Errno::NOENT) if rest.is_empty() => return Ok(Found::Missing { folder: here, name }),
                Err(Errno::NOENT) if self.create && rest == [b"."] => return Err(Errno::ISDIR.into()),
                next => next?,
            };
            if next.kind() != FileType::Symlink || (rest.is_empty() && !self.follow) {
                here = next;
            } else {
                links += 1;
                limit(ResolveFlags::NO_SYMLINKS, Errno::LOOP)?;
                if links > MOST_LINKS {
                    return Err(Errno::LOOP.into());
                }
                let in_proc = self.call.supervisor.files.kind(&here)? == Kind::Proc;
                if in_proc && here.stat.stx_ino != PROC_ROOT_INODE {
                    limit(ResolveFlags::NO_MAGICLINKS, Errno::LOOP)?;
                    limit(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH, Errno::XDEV)?;
                    here = procfs::jump(self.call, &here, &name, self.write)?;
                } else {
                    let target = match in_proc && name.ends_with(b"self") {
                        true => procfs::own_folder(self.call, &here, &name)?,
                        false => read_link(&here, &next)?,
                    };
                    rest.extend(parts(&target));
                    if target.starts_with(b"/") {
                        here = to_root()?;
                    }
                }
            }
            if here.stat.stx_mnt_id != first_mount {
                limit(ResolveFlags::NO_XDEV, Errno::XDEV)?;
            }
        }
        Ok(Found::Existing(here))
    }
}

/// The parts of a path, last first. A slash at the end asks for a folder, as `/.` does.
fn parts(path: &[u8]) -> Vec<Vec<u8>> {
    let end = path.ends_with(b"/").then_some(&b"."[..]);
    let names = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    end.into_iter().chain(names).map(<[u8]>::to_vec).collect()
}

/// Keeps the kernel's rule against links that another user planted in a folder like `/tmp`.
fn read_link(folder: &Node, link: &Node) -> Result<Vec<u8>, Errno> {
    const STICKY_AND_SHARED: u16 = 0o1002;
    let trusted = [folder.stat.stx_uid, rustix::process::geteuid().as_raw()];
    if folder.stat.stx_mode & STICKY_AND_SHARED == STICKY_AND_SHARED && !trusted.contains(&link.stat.stx_uid)
    {
        return Err(Errno::ACCESS);
    }
    Ok(rustix::fs::readlinkat(link, c"", [])?.into_bytes())
}
