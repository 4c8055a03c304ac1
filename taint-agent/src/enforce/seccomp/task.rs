//! A thread of another process, seen through `/proc` and its memory.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::kernel::from_nix;
use super::kernel::process::shares_descriptors;
use crate::enforce::orders::Inode;

const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task(pub u32);

/// Lines of `name: value`, as in `status` and `fdinfo`.
pub struct Fields(String);

impl Fields {
    pub fn read(file: OwnedFd) -> Result<Self> {
        Ok(Self(String::from_utf8_lossy(&read_all(file)?).into_owned()))
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_ascii_whitespace()
    }

    pub fn number(&self, name: &str, radix: u32) -> Result<u64> {
        let word = self.words(name).next().ok_or(Errno::SRCH)?;
        u64::from_str_radix(word, radix).map_err(|_| Errno::SRCH)
    }
}

/// The parts of `stat` that place a process in its family.
#[derive(Clone, Copy)]
pub struct Stat {
    pub state: char,
    pub parent: u32,
    pub group: u32,
    pub terminal: u64,
    /// It has forked and not called exec, so it still runs its parent's code.
    pub only_forked: bool,
    pub started: u64,
}

/// One of a task's open descriptors.
#[derive(Clone, Copy)]
pub struct Held {
    pub number: i32,
    pub id: Inode,
    pub kind: rustix::fs::FileType,
}

impl Task {
    pub fn path(self, entry: impl std::fmt::Display) -> String {
        format!("/proc/{}/{entry}", self.0)
    }

    pub fn file(self, entry: impl std::fmt::Display) -> Result<Vec<u8>> {
        let file = rustix::fs::open(self.path(entry), OFlags::CLOEXEC, Mode::empty())?;
        read_all(file)
    }

    pub fn text(self, entry: impl std::fmt::Display) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.file(entry)?).into_owned())
    }

    pub fn status(self) -> Result<Fields> {
        self.text("status").map(Fields)
    }

    pub fn descriptor_info(self, number: i32) -> Result<Fields> {
        self.text(format_args!("fdinfo/{number}")).map(Fields)
    }

    pub fn stat(self) -> Result<Stat> {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        let text = self.text("stat")?;
        // The name before it may hold anything, a bracket too.
        let (_, rest) = text.rsplit_once(") ").ok_or(Errno::SRCH)?;
        let words: Vec<&str> = rest.split(' ').take(20).collect();
        let number = |at: usize| words.get(at).and_then(|it| it.parse().ok()).ok_or(Errno::SRCH);
        Ok(Stat {
            state: rest.chars().next().ok_or(Errno::SRCH)?,
            parent: number(1)? as u32,
            group: number(2)? as u32,
            terminal: number(4)?,
            only_forked: number(6)? & FORKED_WITHOUT_EXEC != 0,
            started: number(19)?,
        })
    }

    pub fn is_alive(self) -> bool {
        self.stat().is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    /// The id of the process that the thread is part of.
    pub fn pid(self) -> Result<u32> {
        Ok(self.status()?.number("Tgid", 10)? as u32)
    }

    pub fn program(self) -> String {
        self.text("comm").unwrap_or_default().trim_end().to_owned()
    }

    /// True also when that cannot be seen, since a namespace of its own spares a caller some checks.
    pub fn shares_namespace(self, kind: &str) -> bool {
        let theirs = rustix::fs::readlink(self.path(format_args!("ns/{kind}")), []);
        theirs.is_err() || theirs == rustix::fs::readlink(format!("/proc/self/ns/{kind}"), [])
    }

    /// A handle on what a link such as `cwd` or `fd/3` leads to. It opens nothing.
    pub fn follow(self, link: impl std::fmt::Display) -> Result<OwnedFd> {
        rustix::fs::open(self.path(link), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn threads(self) -> Vec<Task> {
        numbers_in(&self.path("task")).into_iter().map(Task).collect()
    }

    pub fn held(self, number: i32) -> Result<Held> {
        let (path, wanted) = (self.path(format_args!("fd/{number}")), rustix::fs::StatxFlags::INO);
        let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted)?;
        let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
        let kind = rustix::fs::FileType::from_raw_mode(found.stx_mode.into());
        Ok(Held { number, id: (device, found.stx_ino), kind })
    }

    pub fn descriptors(self) -> Vec<Held> {
        let numbers = numbers_in(&self.path("fd"));
        numbers.into_iter().filter_map(|number| self.held(number as i32).ok()).collect()
    }

    pub fn may_write(self, number: i32) -> Result<bool> {
        Ok(self.descriptor_info(number)?.number("flags", 8)? as i32 & libc::O_ACCMODE != libc::O_RDONLY)
    }

    /// One thread for each table of descriptors in the process. A thread can have its own.
    pub fn tables(self) -> Vec<Task> {
        let mut tables: Vec<Task> = Vec::new();
        for thread in self.threads() {
            if !tables.iter().any(|known| shares_descriptors(known.0, thread.0)) {
                tables.push(thread);
            }
        }
        tables
    }

    fn read_some(self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        process_vm_readv(Pid::from_raw(self.0 as i32), &mut [IoSliceMut::new(buffer)], &remote)
            .map_err(from_nix)
    }

    pub fn read(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let complete = length == 0 || self.read_some(address, &mut bytes)? == length;
        complete.then_some(bytes).ok_or(Errno::FAULT)
    }

    /// A C string of fewer than `limit` bytes.
    pub fn read_string(self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        let mut chunk = [0; 256];
        while string.len() < limit {
            let at = address.wrapping_add(string.len() as u64);
            let room = chunk.len().min(PAGE_BYTES - at as usize % PAGE_BYTES).min(limit - string.len());
            let length = self.read_some(at, &mut chunk[..room])?;
            let end = chunk[..length].iter().position(|&byte| byte == 0);
            string.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() {
                return Ok(string);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = process_vm_writev(Pid::from_raw(self.0 as i32), &[IoSlice::new(bytes)], &remote);
        (written.map_err(from_nix)? == bytes.len()).then_some(()).ok_or(Errno::FAULT)
    }
}

pub fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn read_all(file: OwnedFd) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(PAGE_BYTES);
        if rustix::io::read(&file, rustix::buffer::spare_capacity(&mut bytes))? == 0 {
            return Ok(bytes);
        }
    }
}
