//! Starts a reader process, and gives it jobs.

use std::io::{BufReader, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use taint_agents::Agent;
use taint_agents::event::Extent;
use taint_policy::{Inputs, LayerKind};
use taint_system::delegate::{Delegate, Spare};
use taint_system::file::FileId;
use taint_system::lines;
use taint_system::user::User;
use taint_wire::protocol::{LONGEST_REQUEST, Reply, Start};
use taint_wire::session::Grant;
use taint_wire::work::{Baseline, Work};

use crate::jobs::Job;
use crate::unreviewed::Findings;
use crate::{Replay, Replayed, Survey};

const PATIENCE: Duration = Duration::from_secs(40);

/// The process starts with the first job, and ends when this is dropped.
pub struct Reader<'a> {
    user: &'a User,
    process: Option<Running>,
}

struct Running {
    delegate: Delegate,
    connection: BufReader<UnixStream>,
}

pub static SPARE_READER: Spare<UnixStream> = Spare::new(|| Delegate::start("reader", None));

impl Running {
    fn of(user: &User) -> Result<Self> {
        let (delegate, ours) = SPARE_READER.take()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        lines::send(&ours, user)?;
        Ok(Self { delegate, connection: BufReader::new(ours) })
    }

    fn exchange(&mut self, job: &Job) -> Option<Reply> {
        lines::send(self.connection.get_ref(), job).ok()?;
        lines::receive(&mut (&mut self.connection).take(LONGEST_REQUEST as u64)).ok()?
    }
}

impl<'a> Reader<'a> {
    pub fn new(user: &'a User) -> Self {
        Self { user, process: None }
    }

    fn ask<T: DeserializeOwned>(&mut self, job: Job) -> Result<T> {
        self.verdict(job)?
    }

    /// The inner error is the input's fault. The outer one says nothing about the input.
    fn verdict<T: DeserializeOwned>(&mut self, job: Job) -> Result<Result<T>> {
        let mut process = self.process.take().map_or_else(|| Running::of(self.user), Ok)?;
        let asked = Instant::now();
        let Some(reply) = process.exchange(&job) else {
            let status = process.delegate.0.kill().and_then(|()| process.delegate.0.wait())?;
            // Rust aborts when it runs out of heap or stack.
            let is_over_limit = status.signal() == Some(libc::SIGABRT) || asked.elapsed() >= PATIENCE;
            ensure!(is_over_limit, "the reader was interrupted ({status})");
            let (memory, time) = (job.memory_limit(), PATIENCE.as_secs());
            return Ok(Err(anyhow!("reading it takes more than the limit of {memory} MiB or {time} s")));
        };
        self.process = Some(process);
        Ok(match reply {
            Reply::Ok(value) => Ok(serde_json::from_value(value)?),
            Reply::Error(message) => Err(anyhow!(message)),
        })
    }

    /// Adds a grant to the user's policy.
    pub fn remember(&mut self, project: &Path, grant: Grant) -> Result<()> {
        self.ask(Job::Remember { project: project.into(), grant })
    }

    /// Reads all that a new session's set-up rests on.
    pub fn survey(&mut self, start: &Start) -> Result<Survey> {
        self.ask(Job::Survey(Box::new(start.clone())))
    }

    /// Why an agent that has been started so would work without the hooks of the daemon at `socket`.
    pub fn hook_fault(&mut self, start: &Start, is_script: bool, socket: &Path) -> Result<Option<String>> {
        let binary = taint_system::paths::own_binary()?;
        self.ask(Job::CheckHooks { start: Box::new(start.clone()), is_script, binary, socket: socket.into() })
    }

    /// Fails unless these compile within the limit. A project's file that is too much is taken out
    /// instead, with a warning, since a repository must not be able to keep the guard from starting.
    pub fn vet_policy(&mut self, inputs: &mut Inputs) -> Result<Option<String>> {
        if inputs.layers.is_empty() {
            return Ok(None);
        }
        let Err(error) = self.verdict::<()>(Job::CompilePolicy(inputs.clone()))? else { return Ok(None) };
        let Some(project) = inputs.layers.iter().position(|layer| layer.kind == LayerKind::Project) else {
            // A reader that lives has given a mistake's file and line.
            return Err(if self.process.is_some() {
                error
            } else {
                error.context("the policy is too large")
            });
        };
        let path = inputs.layers.remove(project).path;
        self.vet_policy(inputs)?;
        Ok(Some(format!(
            "the project's policy is ignored: {}: {error}",
            taint_system::text::plain(path.display())
        )))
    }

    /// Whether git tracks `file`. With `content_of`, the index must have the hash of that very file.
    pub fn tracks(&mut self, file: &Path, content_of: Option<FileId>) -> bool {
        let is_in_repository = file.canonicalize().is_ok_and(|file| crate::git::top_of(&file).is_some());
        is_in_repository && self.ask(Job::Tracks { file: file.into(), content_of }).unwrap_or(false)
    }

    /// Whether the workspace's repository tracks a file in `folder`.
    pub fn tracks_files_in(&mut self, workspace: &Path, folder: &Path) -> bool {
        let job = Job::TracksFilesIn { workspace: workspace.into(), folder: folder.into() };
        self.user.with_rights(|| folder.is_dir()) && self.ask(job).unwrap_or(false)
    }

    /// The text of the workspace's `.git/config`.
    pub fn git_settings(&mut self, workspace: &Path) -> Result<String> {
        self.ask(Job::GitSettings { workspace: workspace.into() })
    }

    /// Whether the git settings in `new`, which has that inode, run a command that those in `old` do not.
    pub fn adds_git_command(&mut self, old: &Path, new: &Path, new_inode: u64) -> Result<bool> {
        self.ask(Job::AddsGitCommand { old: old.into(), new: new.into(), new_inode })
    }

    pub fn extent(&mut self, agent: Agent, transcript: &Path) -> Result<Extent> {
        self.ask(Job::Extent { agent, transcript: transcript.into() })
    }

    pub fn baseline(&mut self, workspace: &Path) -> Result<Baseline> {
        self.ask(Job::Baseline { workspace: workspace.into() })
    }

    pub fn unreviewed(&mut self, works: &[Work]) -> Result<Findings> {
        self.ask(Job::Unreviewed(works.into()))
    }

    pub fn replay(&mut self, replay: Replay) -> Result<Replayed> {
        self.ask(Job::Replay(Box::new(replay)))
    }
}
