//! Keeps a copy of each of the session's sockets, in containers that refuse pidfd_getfd(2).
//!
//! A copy keeps its connection open, so it is dropped soon after the session's last one is.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use taint_system::process::{Descriptor, Process};

use crate::files::Node;
use crate::process_tree::ProcessTree;
use crate::sys::process;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// Keeps the checks to a small part of one processor.
const PAUSE_PER_SOCKET: Duration = Duration::from_micros(50);

struct Kept {
    socket: OwnedFd,
    /// Where it was last seen.
    holder: (Process, i32),
}

#[derive(Default)]
pub struct Copies {
    kept: Mutex<HashMap<u64, Kept>>,
    wake: Condvar,
}

impl Copies {
    /// `give` hands the socket over and returns its number for `task`.
    pub fn keep(
        &self,
        socket: OwnedFd,
        task: Process,
        give: impl FnOnce(&OwnedFd) -> Result<i64>,
    ) -> Result<i64> {
        let (inode, number) = (rustix::fs::fstat(&socket)?.st_ino, give(&socket)?);
        self.kept.lock().insert(inode, Kept { socket, holder: (task, number as i32) });
        self.wake.notify_one();
        Ok(number)
    }

    /// We have these now, and the command is about to.
    pub fn keep_inherited(&self, inherited: &[Descriptor]) {
        for descriptor in inherited.iter().filter(|descriptor| descriptor.kind == FileType::Socket) {
            if let Ok(socket) = process::inherited(descriptor.number) {
                let _ = self.keep(socket, Process::own(), |_| Ok(descriptor.number.into()));
            }
        }
    }

    pub fn borrow(&self, task: Process, number: i32) -> Result<OwnedFd> {
        let descriptor = task.descriptor(number).map_err(|_| Errno::BADF)?;
        if descriptor.kind == FileType::Socket {
            return fcntl_dupfd_cloexec(
                &self.kept.lock().get(&descriptor.id.1).ok_or(Errno::ACCESS)?.socket,
                0,
            );
        }
        // A file that is passed to another process is opened anew, with no more access than it had.
        let handle = Node::new(task.follow(format_args!("fd/{number}"))?)?;
        let info = task.descriptor_info(number)?;
        if !handle.is_described_by(&info) {
            return Err(Errno::BADF);
        }
        let given = OFlags::from_bits_retain(info.number("flags", 8)? as u32);
        let flags = given & (OFlags::ACCMODE | OFlags::APPEND | OFlags::PATH);
        let extra = OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        let file = rustix::fs::open(handle.proc_path(), flags | extra, Mode::empty())?;
        let _ = rustix::fs::fcntl_setfl(&file, given);
        let _ = rustix::fs::seek(&file, rustix::fs::SeekFrom::Start(info.number("pos", 10)?));
        Ok(file)
    }

    /// Drops the copies of sockets that the session has closed.
    pub fn collect(&self, tree: &ProcessTree) {
        let places: Vec<_> = self.kept.lock().iter().map(|(&inode, kept)| (inode, kept.holder)).collect();
        let moved = places
            .into_iter()
            .filter(|&(inode, (task, number))| !task.descriptor(number).is_ok_and(|it| it.id.1 == inode));
        let mut lost: Vec<u64> = moved.map(|(inode, _)| inode).collect();
        // Twice, since one search can miss a socket that is being handed to a new process.
        for _ in 0..2 {
            if lost.is_empty() {
                return;
            }
            for task in tree.descendants() {
                for descriptor in
                    task.descriptors().iter().filter(|descriptor| descriptor.kind == FileType::Socket)
                {
                    lost.retain(|&inode| inode != descriptor.id.1);
                    if let Some(kept) = self.kept.lock().get_mut(&descriptor.id.1) {
                        kept.holder = (task, descriptor.number);
                    }
                }
            }
            if !lost.is_empty() && self.any_in_flight(&lost) {
                return;
            }
        }
        self.kept.lock().retain(|inode, _| !lost.contains(inode));
    }

    /// Whether a descriptor is on its way to a socket that somebody can still read.
    fn any_in_flight(&self, lost: &[u64]) -> bool {
        let kept = self.kept.lock();
        let mut read = kept.iter().filter(|(inode, _)| !lost.contains(inode));
        read.any(|(_, kept)| super::unix::has_descriptors_queued(kept.socket.as_fd()))
    }

    pub fn patrol(&self, tree: &ProcessTree) -> ! {
        loop {
            self.wake.wait_while(&mut self.kept.lock(), |kept| kept.is_empty());
            self.collect(tree);
            let count = self.kept.lock().len() as u32;
            std::thread::sleep(SHORTEST_PAUSE.max(PAUSE_PER_SOCKET * count));
        }
    }
}
