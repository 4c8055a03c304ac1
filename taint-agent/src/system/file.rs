//! Reading files that someone else controls.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// A file, under whatever name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Nanoseconds, or 0 where the filesystem does not say. Inode numbers get reused.
    pub born: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            born: born.map_or(0, |born| born.as_nanos() as u64),
        }
    }

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().metadata().ok().map(|metadata| Self::of(&metadata))
    }

    /// How a file is listed while a [`Handle`] keeps its inode number from being reused.
    pub fn pinned(self) -> Self {
        Self { born: 0, ..self }
    }

    pub fn is_in(self, files: &HashSet<Self>) -> bool {
        files.contains(&self) || files.contains(&self.pinned())
    }
}

/// A regular file that is held but not opened, so that a FIFO or device in its place does nothing.
pub struct Handle {
    file: File,
    pub metadata: Metadata,
}

impl Handle {
    pub fn new(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            Ok(Self { file, metadata })
        } else {
            Err(io::Error::other("it is not a regular file"))
        }
    }

    /// Leads to this very file, whatever happens to its name.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// There, a file from a lower layer is born again when it is first changed in any way.
    pub fn is_on_overlay(&self) -> bool {
        rustix::fs::fstatfs(&self.file).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC)
    }

    pub fn open(&self) -> io::Result<File> {
        // Non-blocking, or the holder of a lease could keep us waiting.
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.path())
    }

    pub fn read_start(&self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

pub fn read_regular(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let opened = Handle::new(path).and_then(|handle| handle.open()).map_err(Into::into);
    opened
        .and_then(|file| read_bounded(file, limit))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_bounded(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {} MiB", limit >> 20);
    Ok(bytes)
}

/// Eight hexadecimal digits.
pub fn random_name() -> String {
    use std::hash::BuildHasher;
    format!("{:08x}", std::hash::RandomState::new().hash_one(()) as u32)
}
