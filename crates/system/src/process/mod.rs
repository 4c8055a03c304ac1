//! Reads `/proc`. No other module does.

mod descriptors;
mod memory;
mod tree;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use descriptors::Descriptor;
use procfs::FromRead;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

pub type Environment = BTreeMap<String, String>;

/// A process or thread, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process(pub u32);

/// A process id that stays this process's own: ids get reused, and start times tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    started: u64,
}

impl Identity {
    pub fn is_alive(self) -> bool {
        Process(self.pid).identity().is_ok_and(|now| now == self)
    }
}

/// Lines of `name: value`, as in `status` and `fdinfo`.
pub struct Fields(String);

impl Fields {
    pub fn read(file: OwnedFd) -> Result<Self> {
        read_all(file).map(into_text).map(Self)
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_ascii_whitespace()
    }

    /// The decimal numbers on one line.
    pub fn ids(&self, name: &str) -> Vec<u32> {
        self.words(name).filter_map(|word| word.parse().ok()).collect()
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

impl Stat {
    pub fn age(&self) -> Duration {
        crate::time::uptime()
            .saturating_sub(Duration::from_millis(self.started * 1000 / procfs::ticks_per_second()))
    }
}

impl Process {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    pub fn path(self, entry: impl Display) -> PathBuf {
        format!("/proc/{}/{entry}", self.0).into()
    }

    pub fn file(self, entry: impl Display) -> Result<Vec<u8>> {
        let file = rustix::fs::open(self.path(entry), OFlags::CLOEXEC, Mode::empty())?;
        read_all(file)
    }

    pub fn text(self, entry: impl Display) -> Result<String> {
        self.file(entry).map(into_text)
    }

    pub fn status(self) -> Result<Fields> {
        self.text("status").map(Fields)
    }

    pub fn stat(self) -> Result<Stat> {
        const FORKED_WITHOUT_EXEC: u32 = 0x40;
        let stat = procfs::process::Stat::from_read(&*self.file("stat")?).map_err(|_| Errno::SRCH)?;
        Ok(Stat {
            state: stat.state,
            parent: stat.ppid as u32,
            group: stat.pgrp as u32,
            terminal: stat.tty_nr as u64,
            only_forked: stat.flags & FORKED_WITHOUT_EXEC != 0,
            started: stat.starttime,
        })
    }

    pub fn identity(self) -> Result<Identity> {
        Ok(Identity { pid: self.0, started: self.stat()?.started })
    }

    pub fn is_alive(self) -> bool {
        self.stat().is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    /// The id of the process that the thread is part of.
    pub fn pid(self) -> Result<u32> {
        Ok(self.status()?.number("Tgid", 10)? as u32)
    }

    pub fn name(self) -> String {
        self.text("comm").unwrap_or_default().trim_end().to_owned()
    }

    /// True also when that cannot be seen, since a namespace of its own spares a caller some checks.
    pub fn shares_namespace(self, kind: &str) -> bool {
        let theirs = rustix::fs::readlink(self.path(format_args!("ns/{kind}")), []);
        theirs.is_err() || theirs == rustix::fs::readlink(format!("/proc/self/ns/{kind}"), [])
    }

    /// A handle on what a link such as `cwd` or `fd/3` leads to. It opens nothing.
    pub fn follow(self, link: impl Display) -> Result<OwnedFd> {
        rustix::fs::open(self.path(link), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn arguments(self) -> Vec<String> {
        split_at_nul(&self.file("cmdline").unwrap_or_default())
    }

    pub fn environment(self) -> Result<Environment> {
        let entries = split_at_nul(&self.file("environ")?);
        Ok(entries
            .iter()
            .filter_map(|entry| entry.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    pub fn executable(self) -> PathBuf {
        self.path("exe").read_link().unwrap_or_default()
    }

    /// Its cgroup v2, from the root.
    pub fn cgroup(self) -> Result<PathBuf> {
        Ok(self.text("cgroup")?.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/").into())
    }

    /// A pidfd, which becomes readable when the process exits.
    pub fn handle(self) -> Result<OwnedFd> {
        pidfd_open(Pid::from_raw(self.0.cast_signed()).ok_or(Errno::SRCH)?, PidfdFlags::empty())
    }
}

pub fn numbers_in(folder: impl AsRef<Path>) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn read_all(file: OwnedFd) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(4096);
        if rustix::io::read(&file, rustix::buffer::spare_capacity(&mut bytes))? == 0 {
            return Ok(bytes);
        }
    }
}

/// The strict check is many times quicker, and nearly always passes.
fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

pub fn parse_ids(list: &str) -> Vec<Process> {
    list.split_whitespace().filter_map(|id| id.parse().ok()).map(Process).collect()
}

/// Strings that each end in NUL, as the kernel keeps arguments and environments.
pub fn split_at_nul(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub fn own_environment() -> Environment {
    std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .collect()
}

/// The last part of a program's path.
pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Another process of this very binary, even if an upgrade has replaced its file.
pub fn own_command(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("taint-agent").arg(subcommand);
    command
}
