//! The person a session belongs to, and reading files with no more than their rights.

use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use crate::process::{Environment, Process};
use crate::rights::BorrowedRights;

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
        let status = process.status().with_context(|| format!("process {} is gone", process.0))?;
        let (uid, gid) = (status.number("Uid", 10)? as u32, status.number("Gid", 10)? as u32);
        let home = match environment.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute()) {
            Some(home) => home,
            None => account(uid).map_or_else(|| "/nonexistent".into(), |account| account.dir),
        };
        let user = Self { uid, gid, groups: status.ids("Groups"), home };
        let _rights = user.borrow_rights()?;
        Ok(Self { home: user.home.canonicalize().unwrap_or(user.home), ..user })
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
        let user = Self { uid, gid, groups, home };
        user.borrow_rights()?;
        Ok(Some((user, variables)))
    }

    /// Gives root up for good.
    pub fn assume(&self) -> Result<()> {
        unistd::setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setgid(self.gid.into())?;
        Ok(unistd::setuid(self.uid.into())?)
    }

    /// As [`Self::assume`], for a process with one thread that goes on to do the user's work.
    #[expect(unsafe_code, reason = "changes the environment")]
    pub fn assume_for_good(&self) -> Result<()> {
        self.assume()?;
        // The change of user has hidden this process from the user's own daemon.
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
        // SAFETY: there is only one thread.
        unsafe { std::env::set_var("HOME", &self.home) };
        Ok(())
    }

    /// Runs `work` with this user's rights. Only the calling thread is affected.
    ///
    /// # Panics
    /// If the rights cannot be taken, which [`Self::of`] has ruled out. `work` must not run as root.
    pub fn with_rights<T>(&self, work: impl FnOnce() -> T) -> T {
        let _rights = self.borrow_rights().expect("the user's rights could be taken before");
        work()
    }

    fn borrow_rights(&self) -> Result<Option<BorrowedRights>> {
        let kept = if self.uid == 0 { !CapabilitySet::SYS_PTRACE } else { CapabilitySet::empty() };
        let borrow = || BorrowedRights::new(self.uid, self.gid, &self.groups, kept);
        let borrowed = unistd::geteuid().is_root().then(borrow).transpose();
        borrowed.with_context(|| format!("cannot take the rights of user {}", self.uid))
    }
}

fn account(uid: u32) -> Option<unistd::User> {
    unistd::User::from_uid(uid.into()).ok().flatten()
}

/// Has the C library look users and hosts up with the sources that it holds itself. In a static
/// build, any other that nsswitch.conf names, such as `systemd`, loads a second C library and crashes.
#[expect(unsafe_code, reason = "calls the C library")]
pub fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, sources: *const libc::c_char)
        -> libc::c_int;
    }
    let files = [c"passwd", c"group", c"initgroups", c"services"].map(|database| (database, c"files"));
    for (database, sources) in files.into_iter().chain([(c"hosts", c"files dns")]) {
        // SAFETY: both are static C strings.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
