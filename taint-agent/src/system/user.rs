//! The person a session belongs to, and reading files with no more than their rights.

use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use crate::system::process::{Environment, Process};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl User {
    /// Whoever `process` runs as, with the home that its programs will use.
    pub fn of(process: Process, environment: &Environment) -> Result<Self> {
        let status = process.status()?;
        let home = match environment.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute()) {
            Some(home) => home,
            None => account(status.ruid).map_or_else(|| "/nonexistent".into(), |account| account.dir),
        };
        let mut user = Self { uid: status.ruid, gid: status.rgid, groups: status.groups, home };
        user.home = user.with_rights(|| user.home.canonicalize()).unwrap_or(user.home.clone());
        Ok(user)
    }

    /// The user who called sudo, when we run under it, and their variables.
    pub fn behind_sudo(environment: &Environment) -> Result<Option<(Self, Environment)>> {
        let id = |name: &str| {
            environment
                .get(name)
                .map(|id| id.parse::<u32>().with_context(|| format!("{name} is not a number")))
                .transpose()
        };
        let Some(uid) = id("SUDO_UID")?.filter(|&uid| uid != 0 && unistd::geteuid().is_root()) else {
            return Ok(None);
        };
        let account = account(uid);
        let gid = id("SUDO_GID")?
            .or(account.as_ref().map(|account| account.gid.as_raw()))
            .context("SUDO_GID is not set")?;
        // sudo points HOME at root's. Any other value is one that the caller chose to keep.
        let root_home = self::account(0).map(|root| root.dir);
        let kept_home =
            environment.get("HOME").map(PathBuf::from).filter(|home| Some(home) != root_home.as_ref());
        let home = kept_home
            .or(account.as_ref().map(|account| account.dir.clone()))
            .with_context(|| format!("user {uid} has no home"))?;
        let mut variables = Environment::from([("HOME".into(), home.display().to_string())]);
        let mut groups = vec![gid];
        if let Some(account) = account {
            groups = unistd::getgrouplist(&CString::new(account.name.as_str())?, gid.into())?
                .into_iter()
                .map(Gid::as_raw)
                .collect();
            variables.extend(["USER", "LOGNAME"].map(|name| (name.into(), account.name.clone())));
        }
        Ok(Some((Self { uid, gid, groups, home }, variables)))
    }

    /// Gives root up for good.
    pub fn assume(&self) -> Result<()> {
        unistd::setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setgid(self.gid.into())?;
        Ok(unistd::setuid(self.uid.into())?)
    }

    /// Runs `work` with this user's rights to files. Only the calling thread is affected.
    pub fn with_rights<T>(&self, work: impl FnOnce() -> T) -> T {
        if !unistd::geteuid().is_root() || self.uid == 0 {
            return work();
        }
        let _restore = FileRights {
            groups: unistd::getgroups().unwrap_or_default().into_iter().map(Gid::as_raw).collect(),
            gid: unistd::setfsgid(self.gid.into()),
            uid: unistd::setfsuid(self.uid.into()),
        };
        set_thread_groups(&self.groups);
        work()
    }
}

fn account(uid: u32) -> Option<unistd::User> {
    unistd::User::from_uid(uid.into()).ok().flatten()
}

struct FileRights {
    groups: Vec<u32>,
    gid: Gid,
    uid: Uid,
}

impl Drop for FileRights {
    fn drop(&mut self) {
        unistd::setfsuid(self.uid);
        unistd::setfsgid(self.gid);
        set_thread_groups(&self.groups);
    }
}

/// libc's `setgroups` would change every thread. This fails only where groups cannot be changed at all.
fn set_thread_groups(groups: &[u32]) {
    let _ = rustix::thread::set_thread_groups(
        &groups.iter().copied().map(rustix::fs::Gid::from_raw).collect::<Vec<_>>(),
    );
}
