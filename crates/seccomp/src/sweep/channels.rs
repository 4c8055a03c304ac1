//! Records the descriptors that the command inherited, and which of the session's sockets and FIFOs are still
//! open anywhere. A sweep is over only when it has found all of those.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustix::io::Result;
use taint_system::file::Inode;
use taint_system::process::{Descriptor, Process};
use taint_system::syscall::from_nix;

pub struct Channels {
    /// Never waited on. An entry lasts exactly as long as its file, and does not keep that open.
    watched: Epoll,
    /// The descriptors that the command inherits.
    pub inherited: Vec<Descriptor>,
}

impl Channels {
    pub fn new(inherited: Vec<Descriptor>) -> Result<Self> {
        Ok(Self { watched: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(from_nix)?, inherited })
    }

    /// Whether it is one of the session's standard streams, which stay open wherever they lead.
    pub fn is_standard(&self, id: Inode) -> bool {
        self.inherited.iter().any(|descriptor| descriptor.number <= 2 && descriptor.id == id)
    }

    pub fn is_inherited(&self, id: Inode) -> bool {
        self.inherited.iter().any(|descriptor| descriptor.id == id)
    }

    pub fn watch(&self, file: impl AsFd) {
        // It fails for a file that is watched already.
        if let Ok(stat) = rustix::fs::fstat(&file) {
            let _ = self.watched.add(file, EpollEvent::new(EpollFlags::EPOLLONESHOT, stat.st_dev));
        }
    }

    pub fn alive(&self) -> HashSet<Inode> {
        let list =
            Process::own().text(format_args!("fdinfo/{}", self.watched.0.as_raw_fd())).unwrap_or_default();
        let hex = |line: &str, name| {
            u64::from_str_radix(line.split_once(name)?.1.split_whitespace().next()?, 16).ok()
        };
        let entry = |line| Some((hex(line, " data:")?, hex(line, " ino:")?));
        list.lines().filter(|line| line.starts_with("tfd:")).filter_map(entry).collect()
    }
}
