//! A handle that pins one file, so that what was judged is what is used.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Result;
use rustix::path::DecInt;
use taint_system::file::{FileId, Inode};
use taint_system::process::Fields;

use super::Files;

pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Node {
    handle: OwnedFd,
    pub stat: Statx,
}

impl Node {
    pub fn new(handle: OwnedFd) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat = rustix::fs::statx(
            &handle,
            c"",
            flags,
            StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID,
        )?;
        Ok(Self { handle, stat })
    }

    /// The entry `name` in this folder. A link is not followed.
    pub fn child(&self, name: &[u8]) -> Result<Self> {
        Self::new(rustix::fs::openat(self, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { handle: rustix::io::fcntl_dupfd_cloexec(self, 0)?, stat: self.stat })
    }

    pub fn id(&self) -> Inode {
        (rustix::fs::makedev(self.stat.stx_dev_major, self.stat.stx_dev_minor), self.stat.stx_ino)
    }

    /// As the daemon's inventory has it.
    pub fn file_id(&self) -> FileId {
        let ((device, inode), born) = (self.id(), self.stat.stx_btime);
        let seconds =
            u64::try_from(born.tv_sec).ok().filter(|_| self.stat.stx_mask & StatxFlags::BTIME.bits() != 0);
        FileId {
            device,
            inode,
            born: seconds
                .map_or(0, |seconds| seconds.wrapping_mul(1_000_000_000).wrapping_add(born.tv_nsec.into())),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.stx_mode.into())
    }

    /// Whether a descriptor's `fdinfo` is about this file, and not one that took its number.
    pub fn is_described_by(&self, info: &Fields) -> bool {
        (info.number("ino", 10), info.number("mnt_id", 10))
            == (Ok(self.stat.stx_ino), Ok(self.stat.stx_mnt_id))
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        (self.id(), self.stat.stx_mnt_id) == (other.id(), other.stat.stx_mnt_id)
    }

    /// A path that leads to this very file, for calls that take no descriptor.
    pub fn proc_path(&self) -> String {
        taint_system::file::descriptor_path(self).display().to_string()
    }

    /// What the user may not write anyway gets the kernel's own error, and is no refusal of ours.
    pub fn check_writable(&self) -> Result<()> {
        rustix::fs::accessat(CWD, self.proc_path(), Access::WRITE_OK, AtFlags::EACCESS)
    }

    pub fn open(&self, files: &Files, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::fs::openat(&files.handles, DecInt::from_fd(self), flags, Mode::empty())
    }

    /// Its name in the mount namespace that it was reached through.
    pub fn shown_name(&self, files: &Files) -> Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(&files.handles, DecInt::from_fd(self), [])?.into_bytes())
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}
