//! The descriptors that another process has open.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, CWD};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{Fields, Process, numbers_in};
use crate::file::Inode;

/// One of a task's open descriptors.
#[derive(Clone, Copy)]
pub struct Descriptor {
    pub number: i32,
    pub id: Inode,
    pub kind: rustix::fs::FileType,
}

impl Process {
    pub fn descriptor_info(self, number: i32) -> Result<Fields> {
        self.text(format_args!("fdinfo/{number}")).map(Fields)
    }

    pub fn descriptor(self, number: i32) -> Result<Descriptor> {
        let (path, wanted) = (self.path(format_args!("fd/{number}")), rustix::fs::StatxFlags::INO);
        let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted)?;
        let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
        let kind = rustix::fs::FileType::from_raw_mode(found.stx_mode.into());
        Ok(Descriptor { number, id: (device, found.stx_ino), kind })
    }

    pub fn descriptors(self) -> Vec<Descriptor> {
        let numbers = numbers_in(self.path("fd"));
        numbers.into_iter().filter_map(|number| self.descriptor(number as i32).ok()).collect()
    }

    pub fn may_write(self, number: i32) -> Result<bool> {
        Ok(self.descriptor_info(number)?.number("flags", 8)? as i32 & libc::O_ACCMODE != libc::O_RDONLY)
    }

    /// One thread for each table of descriptors in the process. A thread can have its own.
    pub fn tables(self) -> Vec<Process> {
        let mut tables: Vec<Process> = Vec::new();
        for thread in self.threads() {
            if !tables.iter().any(|known| shares_descriptors(known.0, thread.0)) {
                tables.push(thread);
            }
        }
        tables
    }

    /// A copy of what this thread has open under `number` at this instant.
    pub fn copy_descriptor(self, number: i32) -> Result<OwnedFd> {
        // Since Linux 6.9, one thread can be named.
        let thread = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);
        let handle = pidfd_open(Pid::from_raw(self.0 as i32).ok_or(Errno::SRCH)?, thread)
            .or_else(|_| Self(self.pid()?).handle())?;
        pidfd_getfd(handle, number, PidfdGetfdFlags::empty())
    }

    /// A copy of each socket that it has open. A process that is gone has none.
    pub fn sockets(self) -> impl Iterator<Item = Result<OwnedFd>> {
        let sockets = self.descriptors().into_iter().filter(|it| it.kind == rustix::fs::FileType::Socket);
        let copies = sockets.map(move |socket| self.copy_descriptor(socket.number));
        copies.filter(|copy| !matches!(copy, Err(Errno::BADF | Errno::SRCH | Errno::NOENT)))
    }
}

/// False also where kcmp(2) is refused, as in containers.
#[expect(unsafe_code, reason = "no library wraps kcmp")]
fn shares_descriptors(first: u32, second: u32) -> bool {
    const KCMP_FILES: usize = 2;
    // SAFETY: this comparison takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_FILES, 0usize, 0usize) == 0 }
}
