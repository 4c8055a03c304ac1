//! The doors, as the hook sees them. The kernel cannot tell the agent's own writes from those it makes for a tool call.

use std::path::{Component, Path, PathBuf};

use super::Session;
use crate::policy::doors::{Change, Doors, Passage};
use crate::policy::{Role, State};
use crate::system::links::spellings;

impl Session {
    pub fn doors(&self) -> &Doors {
        &self.origin.doors
    }

    /// Whether a tool call may not write the file `name`.
    pub(super) fn is_behind_door(&self, state: State, name: &str, folder: &Path) -> bool {
        let user = &self.origin.user;
        let given = self.named_path(name, folder);
        // The agent tidies a path before it follows any link.
        let mut tidy = PathBuf::new();
        for part in given.components() {
            if part == Component::ParentDir {
                tidy.pop();
            } else {
                tidy.push(part);
            }
        }
        let is_closed =
            |path: &PathBuf| self.doors().judge(state, Role::Tool, path, Change::Write) != Passage::Open;
        state != State::Clean
            && user.with_rights(|| [spellings(&tidy), spellings(&given)].concat().iter().any(is_closed))
    }
}
