//! Keeps a session's processes together. Each session is a cgroup under a parent that only root can write, so no
//! process can move itself out, however it detaches.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use taint_system::mounts::Mount;
use taint_system::process::{Process, parse_ids};

/// By this, a daemon knows the sessions of any other.
pub const PARENT_PREFIX: &str = "taint-agent-";

#[derive(Clone, Debug)]
pub struct Cgroup(PathBuf);

/// Where a process stands towards one daemon's sessions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Membership {
    Outside,
    Session(String),
    /// In a session of another daemon.
    Foreign,
}

pub fn membership(process: Process, parent_name: &str) -> Result<Membership> {
    let path = process.cgroup()?;
    let mut names = path.iter().skip(1).map(|name| name.to_string_lossy());
    Ok(match (names.next(), names.next()) {
        (Some(parent), Some(session)) if parent == parent_name => Membership::Session(session.into_owned()),
        (Some(parent), _) if parent.starts_with(PARENT_PREFIX) => Membership::Foreign,
        _ => Membership::Outside,
    })
}

impl Cgroup {
    pub fn root() -> Result<Self> {
        let is_root = |mount: &Mount| mount.filesystem == b"cgroup2" && mount.root == Path::new("/");
        Ok(Self(Mount::own()?.into_iter().rfind(is_root).context("no cgroup v2 hierarchy is mounted")?.point))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().display().to_string()
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| Self(entry.path()))
            .collect()
    }

    pub fn create(&self) -> Result<()> {
        match fs::create_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created.with_context(|| format!("cannot create the cgroup {}", self.0.display())),
        }
    }

    /// What the kernel programs know it by.
    pub fn id(&self) -> Result<u64> {
        Ok(self.0.metadata().with_context(|| format!("the cgroup {} is gone", self.0.display()))?.ino())
    }

    /// A process that has exited meanwhile is no error.
    pub fn add(&self, process: Process) -> Result<()> {
        match fs::write(self.0.join("cgroup.procs"), process.0.to_string()) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            added => {
                added.with_context(|| format!("cannot move process {} into {}", process.0, self.0.display()))
            }
        }
    }

    /// The first move between cgroups in a while waits for an RCU grace period. This one, which
    /// changes nothing, gets that under way.
    pub fn prepare_for_move(&self) -> Result<()> {
        let own = Process::own();
        let root = self.0.parent().context("no parent")?;
        Self(root.join(own.cgroup()?.strip_prefix("/")?)).add(own)
    }

    pub fn processes(&self) -> Vec<Process> {
        let mut processes = parse_ids(&fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default());
        processes.extend(self.children().iter().flat_map(Self::processes));
        processes
    }

    /// Signals priority data when [`Self::is_populated`] changes.
    pub fn events(&self) -> PathBuf {
        self.0.join("cgroup.events")
    }

    pub fn is_populated(&self) -> bool {
        match fs::read_to_string(self.events()) {
            Ok(events) => events.contains("populated 1"),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    pub fn remove(&self) -> Result<()> {
        self.children().iter().try_for_each(Self::remove)?;
        match fs::remove_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove the cgroup {}", self.0.display())),
        }
    }
}
