//! Other processes, through procfs.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use serde::{Deserialize, Serialize};

pub type Environment = BTreeMap<String, String>;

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

/// A process or thread, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    pub fn path(self, entry: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.0.to_string()).join(entry)
    }

    fn procfs(self) -> Result<procfs::process::Process> {
        procfs::process::Process::new(self.0.cast_signed())
            .with_context(|| format!("process {} is gone", self.0))
    }

    pub fn status(self) -> Result<procfs::process::Status> {
        Ok(self.procfs()?.status()?)
    }

    pub fn identity(self) -> Result<Identity> {
        Ok(Identity { pid: self.0, started: self.procfs()?.stat()?.starttime })
    }

    pub fn parent(self) -> Result<Self> {
        Ok(Self(self.procfs()?.stat()?.ppid.cast_unsigned()))
    }

    /// Itself, its parent, and so on.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |process| process.parent().ok().filter(|parent| parent.0 != 0))
    }

    pub fn children(self) -> Vec<Self> {
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        lists.flat_map(|list| parse_ids(&list)).collect()
    }

    /// Calls `visit` on this process and all below it. Each is visited before its children are
    /// listed, so what `visit` makes hereditary reaches those that are forked meanwhile.
    pub fn visit_tree(self, mut visit: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let mut waiting = vec![self];
        while let Some(process) = waiting.pop() {
            visit(process)?;
            waiting.extend(process.children());
        }
        Ok(())
    }

    pub fn name(self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("comm")).unwrap_or_default()).trim_end().to_owned()
    }

    pub fn arguments(self) -> Vec<String> {
        split_at_nul(&fs::read(self.path("cmdline")).unwrap_or_default())
    }

    pub fn environment(self) -> Result<Environment> {
        let entries = split_at_nul(&fs::read(self.path("environ"))?);
        Ok(entries
            .iter()
            .filter_map(|entry| entry.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    pub fn executable(self) -> PathBuf {
        fs::read_link(self.path("exe")).unwrap_or_default()
    }

    /// Its cgroup v2, from the root.
    pub fn cgroup(self) -> Result<PathBuf> {
        let lines = fs::read(self.path("cgroup")).with_context(|| format!("process {} is gone", self.0))?;
        let lines = String::from_utf8_lossy(&lines);
        Ok(lines.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/").into())
    }

    pub fn handle(self) -> Result<OwnedFd> {
        let pid = Pid::from_raw(self.0.cast_signed()).context("0 is no process")?;
        Ok(pidfd_open(pid, PidfdFlags::empty())?)
    }

    /// A copy of each socket that it has open. A process that is gone has none.
    pub fn sockets(self) -> impl Iterator<Item = Result<OwnedFd>> {
        let handle = self.handle().ok();
        fs::read_dir(self.path("fd")).into_iter().flatten().flatten().filter_map(move |entry| {
            fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("socket:")?;
            let number = entry.file_name().to_str()?.parse().ok()?;
            match pidfd_getfd(handle.as_ref()?, number, PidfdGetfdFlags::empty()) {
                Err(rustix::io::Errno::BADF | rustix::io::Errno::SRCH) => None,
                copy => Some(copy.with_context(|| format!("cannot reach the sockets of process {}", self.0))),
            }
        })
    }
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
