//! Identifies files, and opens and reads them safely when someone else controls their names and content.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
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
        ShortPath::new(path.as_ref()).ok()?.get().metadata().ok().map(|metadata| Self::of(&metadata))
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
        let file = open_handle(&ShortPath::new(path)?.get())?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || rustix::fs::fstatfs(&file)?.f_type == libc::PROC_SUPER_MAGIC {
            return Err(io::Error::other("it is not a regular file"));
        }
        // With borrowed rights, a link through /proc/self/fd would lead to the daemon's own files.
        let is_borrowed = rustix::process::getuid() != rustix::process::geteuid();
        if is_borrowed && real_path(&file).is_ok_and(|real| FileId::at(real) != Some(FileId::of(&metadata))) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        Ok(Self { file, metadata })
    }

    /// Where it is, with no links on the way.
    pub fn real_path(&self) -> io::Result<PathBuf> {
        real_path(&self.file)
    }

    /// Leads to this very file, whatever happens to its name.
    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.file)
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

fn open_handle(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to the very file that is open, whatever happens to its name.
pub fn descriptor_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Fails where the path is longer than `PATH_MAX`.
pub fn real_path(file: impl AsFd) -> io::Result<PathBuf> {
    descriptor_path(file).read_link()
}

/// A path of any length, in a form that system calls take: its start is replaced by an open folder.
pub struct ShortPath<'a> {
    start: Option<File>,
    rest: &'a Path,
}

impl<'a> ShortPath<'a> {
    pub fn new(path: &'a Path) -> io::Result<Self> {
        // With room for the descriptor's path in front, and for one more name behind.
        const LONGEST: usize = libc::PATH_MAX as usize - 512;
        let mut short = Self { start: None, rest: path };
        while short.rest.as_os_str().len() > LONGEST {
            let fits = |part: &&Path| (2..=LONGEST).contains(&part.as_os_str().len());
            let part = short.rest.ancestors().find(fits).ok_or(ErrorKind::InvalidFilename)?;
            let rest = short.rest.strip_prefix(part).map_err(io::Error::other)?;
            short.rest = part;
            short = Self { start: Some(open_handle(&short.get())?), rest };
        }
        Ok(short)
    }

    pub fn get(&self) -> PathBuf {
        self.start.as_ref().map_or_else(|| self.rest.into(), |start| descriptor_path(start).join(self.rest))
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
    format!("{:08x}", random_number() as u32)
}

pub fn random_number() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(())
}

/// A device and an inode.
pub type Inode = (u64, u64);

/// The file that a program in `folder` means by `name`, where `~/` stands for `home`.
pub fn expand_home(name: &str, folder: &Path, home: &Path) -> PathBuf {
    name.strip_prefix("~/").map_or_else(|| folder.join(name), |rest| home.join(rest))
}
