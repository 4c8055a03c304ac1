//! Judges the files that a tool call is about to write. The kernel cannot: it sees the agent's own
//! process, and cannot tell the agent's upkeep of its state from a write that the model asked for.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use taint_agents::event::Call;
use taint_enforce::resolved_doors::ResolvedDoors;
use taint_policy::doors::{Change, DoorVerdict, Doors};
use taint_policy::{Action, CallVerdict, Destination, tidy};
use taint_rules::{Role, State};
use taint_system::file::expand_home;
use taint_system::links::spellings;
use taint_system::text::quoted;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::rules::{Enforcement, Rules};
use taint_wire::session::Grant;

use crate::questions::{Once, Standing};
use crate::{Live, Session};

#[derive(Default)]
pub struct FileWrites {
    /// The doors as the backends have them, and the rules that they were resolved for.
    resolved: Option<(Rules, ResolvedDoors)>,
    /// The entries that the session has made for itself, the latest first.
    claimed: VecDeque<PathBuf>,
}

const MOST_CLAIMED: usize = 8;

impl Session {
    /// What is open beyond the places that the session started with.
    pub(crate) fn open_paths(&self, live: &Live) -> Vec<PathBuf> {
        let is_name = |id: &&String| Path::new(id).file_name().is_some_and(|name| name == id.as_str());
        let own = self.info.setup.conversation_folders.iter().flat_map(|folder| {
            live.history.conversations.iter().filter(is_name).map(move |id| folder.join(id))
        });
        self.granted_paths(live)
            .into_iter()
            .chain(own)
            .chain(live.file_writes.claimed.iter().cloned())
            .collect()
    }

    /// Opens a path that the session is about to make, if such a one is its own. Returns whether it has.
    pub fn claim(&self, path: &Path) -> Result<bool> {
        let granted = self.granted_paths(&self.live.lock());
        let is_claimed = self.info.user.with_rights(|| {
            let real = |paths: &[PathBuf]| paths.iter().filter_map(|path| spellings(path).pop()).collect();
            let doors = Doors {
                fresh_prefixes: real(&self.info.doors.fresh_prefixes),
                granted: real(&granted),
                ..Doors::default()
            };
            doors.is_fresh(path) && path.symlink_metadata().is_err()
        });
        if !is_claimed {
            return Ok(false);
        }
        let live = &mut *self.live.lock();
        live.file_writes.claimed.truncate(MOST_CLAIMED - 1);
        live.file_writes.claimed.push_front(path.into());
        self.enforce(live).map(|()| true)
    }

    pub(crate) fn granted_paths(&self, live: &Live) -> Vec<PathBuf> {
        let path =
            |grant: Grant| if let Destination::Write(path) = grant.destination { Some(path) } else { None };
        self.grants(live).into_iter().filter_map(path).collect()
    }

    /// None while the person is being asked.
    pub(crate) fn refuse_write(&self, live: &mut Live, path: PathBuf, may_ask: bool) -> Option<CallVerdict> {
        let refusal = Refusal {
            pid: self.info.leader.pid,
            program: self.info.command.clone(),
            target: Target::Write { path },
        };
        let wish = self.wish_for(live, &refusal, Once::Call);
        let grant = wish.as_ref().and_then(|wish| wish.grant.as_ref());
        let remedy = grant.map(|grant| format!("; the user can grant {}", quoted(grant))).unwrap_or_default();
        let reason = format!("the file is outside the workspace, runs later or is published{remedy}");
        let is_waiting = may_ask
            && live.questions.has_asker
            && wish.is_some_and(|wish| self.put(live, wish) == Standing::Waiting);
        (!is_waiting).then(|| CallVerdict { action: Action::Deny, rule: "protected-path".into(), reason })
    }

    /// The first closed file that a tool call in `folder` would write.
    pub(crate) fn closed_write(&self, live: &mut Live, call: &Call, folder: &Path) -> Option<PathBuf> {
        let (info, state) = (&self.info, self.state_of(live));
        if state == State::Clean || call.writes().next().is_none() {
            return None;
        }
        let rules = Rules { state, open_paths: self.open_paths(live), ..Rules::default() };
        let resolved = &mut live.file_writes.resolved;
        resolved.take_if(|(resolved_for, _)| *resolved_for != rules);
        info.user.with_rights(|| {
            let enforcement =
                || Enforcement { rules: rules.clone(), doors: info.doors.clone(), ..Enforcement::default() };
            let (_, doors) =
                resolved.get_or_insert_with(|| (rules.clone(), ResolvedDoors::new(&enforcement())));
            let is_closed = |path: &PathBuf| {
                let file = path.metadata().ok().map(|file| (file.dev(), file.ino()));
                doors.judge(state, Role::Tool, path, file, Change::Write) != DoorVerdict::Open
            };
            // What is written is where the links lead. The agent takes `..` out before it follows any.
            let given = call.writes().map(|name| expand_home(name, folder, &info.user.home));
            given.flat_map(|given| [tidy(&given), given]).find_map(|path| {
                let mut names: Vec<_> = spellings(&path).iter().map(|name| tidy(name)).collect();
                // These lead the agent elsewhere than they lead the daemon.
                let is_per_process =
                    |name: &&PathBuf| name.starts_with("/proc") || name.starts_with("/dev/fd");
                names.iter().find(is_per_process).cloned().or_else(|| names.pop().filter(is_closed))
            })
        })
    }
}
