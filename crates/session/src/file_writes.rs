//! Judges the files that a tool call is about to write. The kernel cannot: it sees the agent's own
//! process, and cannot tell the agent's upkeep of its state from a write that the model asked for.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use taint_enforce::resolved_doors::ResolvedDoors;
use taint_policy::doors::{Change, DoorVerdict};
use taint_rules::{Access, Role, State};
use taint_system::file::expand_home;
use taint_system::links::spellings;
use taint_wire::rules::{Enforcement, Rules};
use taint_wire::session::SessionInfo;

/// The doors as the backends have them, and the state that they were resolved for.
#[derive(Default)]
pub struct FileWrites(Option<(State, ResolvedDoors)>);

impl FileWrites {
    /// For a write to `name` by a tool call in `folder`.
    pub fn judge(&mut self, info: &SessionInfo, state: State, name: &str, folder: &Path) -> Access {
        self.0.take_if(|(resolved_for, _)| *resolved_for != state);
        if state == State::Clean {
            return Access::Allow;
        }
        info.user.with_rights(|| {
            let rules = Rules { state, ..Rules::default() };
            let enforcement = || Enforcement { rules, doors: info.doors.clone(), ..Enforcement::default() };
            let (_, doors) = self.0.get_or_insert_with(|| (state, ResolvedDoors::new(&enforcement())));
            let is_open = |path: &PathBuf| {
                let file = path.metadata().ok().map(|file| (file.dev(), file.ino()));
                doors.judge(state, Role::Tool, path, file, Change::Write) == DoorVerdict::Open
            };
            let given = expand_home(name, folder, &info.user.home);
            Access::allow_if([spellings(&tidy(&given)), spellings(&given)].concat().iter().all(is_open))
        })
    }
}

/// The agent takes `..` out of a path before it follows any link.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = tidy.pop() } else { tidy.push(part) }
    }
    tidy
}
