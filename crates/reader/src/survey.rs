//! What is read from the user's files when a session starts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use taint_agents::setup::{Invocation, Setup};
use taint_policy::{Inputs, LayerKind, moving_variables};
use taint_system::process::Environment;
use taint_system::user::User;
use taint_wire::protocol::Start;

use crate::{git, policy_files};

#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub inputs: Inputs,
    pub warnings: Vec<String>,
    pub setup: Setup,
    /// The variables that the agent's settings add, which [`Setup`] leaves out when it is written.
    pub variables: Environment,
    /// The text of the workspace's `.git/config`.
    pub git_settings: String,
    pub agent_version: Option<String>,
    /// What decides the repository's hooks and settings, beyond the usual names in `.git`.
    pub git_redirections: Vec<PathBuf>,
    /// The repository's other worktrees.
    pub worktrees: Vec<PathBuf>,
    /// Where git keeps the repository, which for a worktree or a submodule is elsewhere.
    pub git_folder: Option<PathBuf>,
}

impl Survey {
    pub(crate) fn of(user: &User, start: &Start) -> Result<Self> {
        let (home, Start { arguments, environment, folder, .. }) = (&user.home, start);
        let workspace = policy_files::workspace(folder, home);
        let (mut layers, warnings) = if start.is_rehearsal {
            Default::default()
        } else {
            policy_files::layers_and_warnings(home, &workspace)?
        };
        ensure!(
            start.layers.iter().all(|layer| layer.kind != LayerKind::Administrator),
            "only the daemon reads the administrator's policy"
        );
        layers.extend(start.layers.iter().cloned());
        let invocation = Invocation { arguments, environment, folder, home };
        let mut setup = start.agent.map(|agent| agent.setup(&invocation)).unwrap_or_default();
        setup
            .folders
            .iter_mut()
            .for_each(|folder| *folder = folder.canonicalize().unwrap_or_else(|_| folder.clone()));
        setup.folders.retain(|folder| !folder.starts_with(&workspace));
        let &Start { preset, headless, audit_only, .. } = start;
        // Where sudo has dropped the variable, the user's logins are still in the usual folder.
        let runtime = ("XDG_RUNTIME_DIR".to_owned(), format!("/run/user/{}", user.uid));
        let all = [(&runtime.0, &runtime.1)].into_iter().chain(environment).chain(&setup.variables);
        let moved_by = moving_variables(all, folder);
        Ok(Self {
            warnings,
            variables: setup.variables.clone(),
            agent_version: start.agent.and_then(|_| taint_agents::version_of(arguments, environment)),
            setup,
            git_settings: git::git_settings(&workspace).unwrap_or_default(),
            git_redirections: git::git_redirections(&workspace, home),
            worktrees: git::worktrees(&workspace),
            git_folder: git::git_folders(&workspace).map(|(shared, _)| shared),
            inputs: Inputs {
                preset,
                headless,
                audit_only,
                allow: start.allow.clone(),
                home: home.clone(),
                workspace,
                layers,
                moved_by,
            },
        })
    }
}
