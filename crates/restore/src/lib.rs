//! Lets a labelled session put back into protected files what it did not write: a checkout by git, husky's
//! rewrite of its own scripts, and a copy of the workspace's hooks and settings.
//!
//! The session never gets to write such a file. It may remove it, or make it empty. What it then writes is
//! collected here, and put in the file once it is, as a whole, a content that is known for that path. So the
//! file holds nothing else at any moment, and the program finds the inode and the times that it expects.
//!
//! Every backend sends the same [`Step`]s to [`Restorer::judge`].

#![forbid(unsafe_code)]

mod forecast;
mod git;
mod history;
mod steps;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix_hash::ObjectId;
use parking_lot::Mutex;
use taint_enforce::Enforcer;
use taint_enforce::resolved_doors::ResolvedDoors;
use taint_policy::Inputs;
use taint_policy::doors::{Change, DoorVerdict, Errand};
use taint_rules::{Role, State};
use taint_system::process::Process;
use taint_system::user::User;
use taint_wire::rules::{Enforcement, Rules};
use taint_wire::supervisor::Step;

use crate::forecast::Forecast;
use crate::git::Git;
use crate::history::History;
use crate::steps::{Task, Work};

/// Gives the commit at the tip of origin's default branch, to which the session cannot push.
pub type OriginTip<'a> = &'a dyn Fn() -> Option<String>;

/// One session's.
pub struct Restorer {
    git: Git,
    unreviewed: HashSet<ObjectId>,
    /// Apart from `work`, whose holder may wait for the session, which may be applying rules.
    setting: Mutex<Setting>,
    work: Mutex<Work>,
}

struct Setting {
    enforcement: Enforcement,
    is_labelled: bool,
    /// Taken at the first label, and not yet in use.
    history: Option<History>,
}

impl Restorer {
    /// A session that `is_labelled` already may have written any commit that is here.
    pub fn new(user: User, inputs: &Inputs, enforcement: Enforcement, is_labelled: bool) -> Self {
        let workspace =
            user.with_rights(|| inputs.workspace.canonicalize()).unwrap_or_else(|_| inputs.workspace.clone());
        let policies = inputs.layers.iter().map(|layer| layer.path.clone()).collect();
        let setting = Setting { enforcement, is_labelled, history: None };
        Self {
            git: Git { user, workspace, policies },
            setting: setting.into(),
            work: Mutex::default(),
            unreviewed: HashSet::new(),
        }
    }

    /// Keeps the contents with these hashes out of protected files, whichever commit has them.
    pub fn distrust<'a>(&mut self, hashes: impl Iterator<Item = &'a String>) {
        self.unreviewed.extend(hashes.filter_map(|hash| hash.parse::<ObjectId>().ok()));
    }

    /// Whether `process` may take this step at a closed `path`. With [`Step::Write`], yes means that it is done.
    #[must_use]
    pub fn judge(&self, process: Process, path: &Path, step: &Step, origin: OriginTip) -> bool {
        let Some(errand) = Errand::of(&process.name(), path) else { return false };
        let work = &mut *self.work();
        let mut task = Task { git: &self.git, work, origin };
        task.take_step(process, errand, path, step).unwrap_or(false)
    }

    /// For a git that is about to create `lock`: a protected file at which it would fail half-way.
    pub fn obstacle(&self, process: Process, lock: &Path, origin: OriginTip) -> Option<PathBuf> {
        let work = &mut *self.work();
        let identity = process.identity().ok();
        if work.begun == identity || work.roots.is_empty() {
            return None;
        }
        let arguments = process.arguments();
        // The history of a submodule is not read, so git can change none of its protected files.
        if let Ok(folder) = process.path("cwd").read_link()
            && self.git.inside(&folder).is_some_and(|it| work.roots.iter().any(|root| it.starts_with(root)))
            && forecast::checks_out(&arguments)
        {
            // git has moved to the top of its repository by now, so this one is not the workspace's.
            return Some(folder);
        }
        let changes = Forecast { git: &self.git, roots: &work.roots }.of(&arguments);
        let own_folder = || self.git.text(&["rev-parse", "--absolute-git-dir"]).map(PathBuf::from);
        if !changes.is_empty() && own_folder().as_deref() == lock.parent() {
            let mut task = Task { git: &self.git, work, origin };
            if let Some((path, _)) = changes.iter().find(|(path, outcome)| !task.could_reach(path, *outcome))
            {
                return Some(self.git.workspace.join(path));
            }
        }
        work.begun = identity;
        None
    }

    fn work(&self) -> parking_lot::MutexGuard<'_, Work> {
        let mut work = self.work.lock();
        let (enforcement, history) = {
            let mut setting = self.setting.lock();
            (setting.enforcement.clone(), setting.history.take())
        };
        if let Some(history) = history {
            *work = Work::default();
            work.history = history;
            work.history.unreviewed.clone_from(&self.unreviewed);
        }
        if work.doors.as_ref().is_none_or(|(source, _)| *source != enforcement) {
            let doors = self.git.user.with_rights(|| ResolvedDoors::new(&enforcement));
            let is_closed = |path: &&PathBuf| {
                doors.judge(enforcement.rules.state, Role::Tool, path, None, Change::Write)
                    == DoorVerdict::Closed
            };
            let roots = doors.landmarks().filter(is_closed).filter_map(|it| self.git.inside(it));
            let roots: Vec<_> = roots.map(Path::to_owned).collect();
            if roots != work.roots {
                work.history.start_over();
            }
            (work.roots, work.doors) = (roots, Some((enforcement, doors)));
        }
        work
    }
}

impl Enforcer for Restorer {
    fn apply(&self, rules: &Rules, _narrowed: bool) -> Result<()> {
        let mut setting = self.setting.lock();
        let is_labelled = rules.state != State::Clean;
        if is_labelled && !setting.is_labelled {
            let is_repository = self.git.user.with_rights(|| self.git.workspace.join(".git").exists());
            setting.history =
                Some(if is_repository { History::up_to_now(&self.git) } else { History::default() });
        }
        (setting.is_labelled, setting.enforcement.rules) = (is_labelled, rules.clone());
        Ok(())
    }
}
