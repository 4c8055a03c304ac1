//! Runs git outside the session, with the user's ids, on a repository that the session can write.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, pidfd_send_signal};
use taint_services::settings::Settings;
use taint_system::file::read_bounded;
use taint_system::process::Process;
use taint_system::rights::pass_on;
use taint_system::user::User;

/// A FIFO in an object's place would keep git waiting. The kernel programs wait twice as long for us.
const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_OUTPUT: u64 = 16 << 20;
/// Searched before `/usr/bin`.
const PATH: &str = "/usr/local/bin:/run/current-system/sw/bin";

pub struct Git {
    pub user: User,
    /// With no links on the way.
    pub workspace: PathBuf,
    /// The session's policy files, as they were named.
    pub policies: Vec<PathBuf>,
}

/// The process ends when this is dropped, or when its time is up.
pub struct Running {
    pub child: Child,
    _watchdog: Sender<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Git {
    /// `path` from the top of the workspace, if git could track it there.
    pub fn inside<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let inside = path.strip_prefix(&self.workspace).ok()?;
        (inside != "" && inside.iter().all(|name| !name.eq_ignore_ascii_case(".git"))).then_some(inside)
    }

    /// An older commit's policy would loosen the next session, so git leaves files with these names alone.
    pub fn is_policy(&self, path: &Path) -> bool {
        path.ends_with(".taint-agent.toml")
            || self.policies.iter().any(|it| it.file_name() == path.file_name())
    }

    /// Only for plumbing that runs no hook, filter or driver.
    pub fn start(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Running> {
        let (home, workspace) = (self.user.home.clone(), self.workspace.clone());
        let settings = Settings { home, workspace, environment: [("PATH".into(), PATH.into())].into() };
        let child = self.user.with_rights(|| {
            let mut git = settings.command("git");
            // A partial clone would fetch a missing object, from an address that the session chose.
            git.envs([("GIT_ALLOW_PROTOCOL", "none"), ("GIT_NO_LAZY_FETCH", "1")]);
            git.args(["--no-replace-objects", "--literal-pathspecs", "-c", "core.fsmonitor=false"]);
            git.args(arguments).current_dir(&self.workspace).stdin(Stdio::piped()).stderr(Stdio::null());
            pass_on(&mut git).spawn()
        });
        let (_watchdog, dropped) = channel();
        let running = Running { child: child.context("cannot run git")?, _watchdog };
        let handle = Process(running.child.id()).handle()?;
        std::thread::Builder::new().spawn(move || {
            let _ = dropped.recv_timeout(PATIENCE);
            pidfd_send_signal(handle, Signal::KILL)
        })?;
        Ok(running)
    }

    pub fn output(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Vec<u8>> {
        let mut git = self.start(arguments)?;
        let output = read_bounded(git.child.stdout.take().context("git has no output")?, LARGEST_OUTPUT)?;
        ensure!(git.child.wait()?.success(), "git has failed");
        Ok(output)
    }

    /// None if git fails or prints nothing.
    pub fn text(&self, arguments: &[&str]) -> Option<String> {
        let text = String::from_utf8(self.output(arguments).ok()?).ok()?;
        Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
    }
}
