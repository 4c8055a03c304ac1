//! The mount table, which says what other names a file has.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::io::Result;

use crate::process::Process;

pub struct Mount {
    pub id: u64,
    pub device: (u32, u32),
    /// The folder of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub filesystem: Vec<u8>,
}

impl Mount {
    /// As the thread `id` sees them.
    pub fn all(id: u32) -> Result<Vec<Self>> {
        let table = Process(id).file("mountinfo")?;
        Ok(table.split(|&byte| byte == b'\n').filter_map(Self::parse).collect())
    }

    pub fn own() -> Result<Vec<Self>> {
        Self::all(std::process::id())
    }

    /// From bytes: a process chooses these names, and they need not be UTF-8.
    pub fn parse(line: &[u8]) -> Option<Self> {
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

    pub fn is_fuse(&self) -> bool {
        self.filesystem.starts_with(b"fuse")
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
