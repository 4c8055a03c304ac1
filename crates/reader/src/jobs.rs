//! The reader process: takes jobs on standard input, and answers each on standard output.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use taint_agents::command_line::is_vendors;
use taint_agents::setup::Invocation;
use taint_agents::{Agent, Wiring};
use taint_policy::{Inputs, Policy};
use taint_system::delegate::become_user;
use taint_system::file::FileId;
use taint_system::lines;
use taint_system::paths::shell_prefix;
use taint_system::user::User;
use taint_wire::protocol::{Reply, Start};
use taint_wire::session::Grant;
use taint_wire::work::Work;

use crate::git::{self, Repositories};
use crate::lasting_grants::remember;
use crate::{Replay, Survey};

/// [`crate::Reader`] has a method for each, which says what it gives.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Survey(Box<Start>),
    CheckHooks { start: Box<Start>, is_script: bool, binary: PathBuf, socket: PathBuf },
    CompilePolicy(Inputs),
    Tracks { file: OsString, content_of: Option<FileId> },
    TracksFilesIn { workspace: PathBuf, folder: PathBuf },
    GitSettings { workspace: PathBuf },
    AddsGitCommand { old: OsString, new: OsString, new_inode: u64 },
    Extent { agent: Agent, transcript: PathBuf },
    Replay(Box<Replay>),
    Baseline { workspace: PathBuf },
    Unreviewed(Vec<Work>),

    Remember { project: PathBuf, grant: Grant },
}

impl Job {
    /// In MiB. A policy that fits is then kept by the daemon, so it gets the least.
    pub fn memory_limit(&self) -> u64 {
        if let Self::CompilePolicy(_) = self { 128 } else { 2048 }
    }

    fn run(self, user: &User, repositories: &mut Repositories) -> Result<Value> {
        Ok(match self {
            Self::Survey(start) => to_value(Survey::of(user, &start)?),
            Self::CheckHooks { start, is_script, .. }
                if (is_script || start.agent == Some(Agent::Gemini))
                    && !is_vendors(&start.folder.join(&start.arguments[0])) =>
            {
                to_value(())
            }
            Self::CheckHooks { start, binary, socket, .. } => {
                let Start { arguments, environment, folder, agent, .. } = &*start;
                let invocation = Invocation { arguments, environment, folder, home: &user.home };
                let wiring = Wiring { binary: &binary, socket: &socket, shell: &shell_prefix(&socket) };
                to_value(
                    agent
                        .unwrap_or_default()
                        .check_hooks(&invocation, &wiring)
                        .err()
                        .map(|fault| format!("{fault:#}")),
                )
            }
            Self::CompilePolicy(inputs) => to_value(Policy::compile(&inputs).map(drop)?),
            Self::Tracks { file, content_of } => to_value(repositories.tracks(Path::new(&file), content_of)),
            Self::TracksFilesIn { workspace, folder } => {
                to_value(repositories.tracks_files_in(&workspace, &folder))
            }
            Self::GitSettings { workspace } => to_value(git::git_settings(&workspace).unwrap_or_default()),
            Self::AddsGitCommand { old, new, new_inode } => {
                to_value(git::adds_command(old.as_ref(), new.as_ref(), new_inode)?)
            }
            Self::Extent { agent, transcript } => to_value(agent.extent(&transcript)?),

            Self::Remember { project, grant } => {
                to_value(remember(&user.home, &project, &[grant.destination], grant.only_labels.as_ref())?)
            }
            Self::Baseline { workspace } => to_value(crate::commits::baseline(&workspace)),
            Self::Unreviewed(works) => to_value(crate::unreviewed::find(&user.home, &works)),
            Self::Replay(replay) => to_value(replay.run()?),
        }?)
    }
}

/// The first line names the user to become.
pub fn serve() -> Result<()> {
    let mut input = io::stdin().lock();
    let user = become_user(&mut input)?;
    let mut repositories = Repositories::default();
    while let Some(job) = lines::receive::<Job>(&mut input)? {
        let (_, most) = getrlimit(Resource::RLIMIT_DATA)?;
        setrlimit(Resource::RLIMIT_DATA, most.min(job.memory_limit() << 20), most)?;
        lines::send(io::stdout(), &Reply::from(job.run(&user, &mut repositories)))?;
    }
    Ok(())
}
