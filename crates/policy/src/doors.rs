//! The local ways out of a session: which files may not change, and which sockets start work elsewhere.
//!
//! Paths here are plain names. Following links and mounts is the job of whoever enforces them.

mod git;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use git::{Errand, GIT_SETTINGS_COPY, adds_git_command, git_hook_folders};
use serde::{Deserialize, Serialize};
use taint_rules::{Role, State};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    protected: Vec<String>,
    agent_state: Vec<String>,
    system: Vec<String>,
    writable: Vec<String>,
    launchers: Vec<String>,
    launcher_prefixes: Vec<String>,
    key_agent_prefixes: Vec<String>,
    git_commands: Vec<String>,
    moved: Vec<Moved>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Moved {
    by: String,
    from: String,
    to: String,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../policies/doors.toml")).expect("the built-in table parses")
});

/// One session's doors. Each path is absolute, and stands for a file or a whole tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Doors {
    /// Closed from guarded on.
    pub protected: Vec<PathBuf>,
    /// Closed from guarded on, except to the agent itself.
    pub agent_state: Vec<PathBuf>,
    /// What the MCP servers' configuration names. Closed from guarded on, except to the servers.
    pub server_files: Vec<PathBuf>,
    /// Closed from guarded on, unless a longer path in `writable` matches. Empty unless the user is root.
    pub system: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// May be made as an empty folder or file, and removed again. What is inside stays as closed as it was.
    #[serde(default)]
    pub mount_points: Vec<PathBuf>,
    /// Closed once restricted.
    pub publish: Vec<PathBuf>,
    /// The workspace's `.git`. Hooks and settings are closed in every repository; this one cannot be taken apart either.
    pub repository: PathBuf,
    /// Sockets closed from guarded on.
    pub launchers: Vec<PathBuf>,
    /// The same, by how the name starts. `@` marks an abstract socket.
    pub launcher_prefixes: Vec<PathBuf>,
    /// Sockets of ssh agents, by how the name starts.
    pub key_agent_prefixes: Vec<PathBuf>,
}

/// What a process is about to do to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Create it as a file, or change its content.
    Write,
    SetMode,
    MakeFolder,
    Remove,
    /// Rename it, or give it a second name.
    Move,
    /// Rename a regular file onto it.
    Replace,
    /// Put a link, or a folder with all that it holds, in its place.
    Plant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DoorVerdict {
    Open,
    Closed,
    /// A repository's settings: open unless [`adds_git_command`] says so of the new content.
    GitSettings,
}

impl Doors {
    pub fn new(home: &Path, workspace: &Path, uid: u32, protected: &[PathBuf], publish: &[PathBuf]) -> Self {
        let place = |entry: &String| {
            let entry = entry.replace("{uid}", &uid.to_string());
            match entry.split_once('/').unwrap_or((&entry, "")) {
                ("~", "") => home.to_owned(),
                (".", "") => workspace.to_owned(),
                ("~", rest) => home.join(rest),
                (".", rest) => workspace.join(rest),
                _ => PathBuf::from(&entry),
            }
        };
        let all = |entries: &[String]| entries.iter().map(place).collect::<Vec<_>>();
        Self {
            protected: [&all(&TABLE.protected), protected].concat(),
            agent_state: all(&TABLE.agent_state),
            server_files: Vec::new(),
            system: all(if uid == 0 { &TABLE.system } else { &[] }),
            writable: all(&TABLE.writable),
            mount_points: Vec::new(),
            publish: publish.to_vec(),
            repository: workspace.join(".git"),
            launchers: all(&TABLE.launchers),
            launcher_prefixes: all(&TABLE.launcher_prefixes),
            key_agent_prefixes: all(&TABLE.key_agent_prefixes),
        }
    }

    /// Adds the places where this environment has moved the table's files, and where an agent that
    /// starts in `folder` looks for a project's.
    pub fn add_surroundings(&mut self, environment: &BTreeMap<String, String>, folder: &Path) {
        let elsewhere = |entry: &String| {
            let moved = TABLE.moved.iter().filter_map(|Moved { by, from, to }| {
                Some(PathBuf::from([environment.get(by)?, to, entry.strip_prefix(from)?].concat()))
            });
            let in_folder = entry.strip_prefix("./").map(|rest| folder.join(rest));
            moved
                .chain(in_folder)
                .filter(|path| path.is_absolute())
                .map(|path| path.iter().collect())
                .collect::<Vec<PathBuf>>()
        };
        self.protected.extend(TABLE.protected.iter().flat_map(elsewhere));
        self.protected.extend(folder.ancestors().map(|above| above.join(".mcp.json")));
        self.protected.sort();
        self.protected.dedup();
        self.agent_state.extend(TABLE.agent_state.iter().flat_map(elsewhere));
    }

    /// Judges a change to `path`, which must be absolute and free of links and `..`.
    pub fn judge(&self, state: State, role: Role, path: &Path, change: Change) -> DoorVerdict {
        let is_for_mount = matches!(change, Change::MakeFolder | Change::Remove)
            && self.mount_points.iter().any(|point| point == path);
        if state == State::Clean || is_for_mount {
            return DoorVerdict::Open;
        }
        // A missing parent may be made as a real folder, but not swapped for something else.
        let swaps = !matches!(change, Change::Write | Change::SetMode | Change::MakeFolder);
        let hits =
            |doors: &[PathBuf]| doors.iter().any(|door| within(path, door) || (swaps && within(door, path)));
        let closed = hits(&self.protected)
            || (role != Role::Agent && hits(&self.agent_state))
            || (role != Role::Server && hits(&self.server_files))
            || (state == State::Restricted && hits(&self.publish))
            || self.is_system(path)
            || (change == Change::Move && self.hides_socket(path));
        if closed { DoorVerdict::Closed } else { git::judge(&self.repository, path, change) }
    }

    pub fn is_launcher(&self, socket: &Path) -> bool {
        self.launchers.iter().any(|door| within(socket, door))
            || starts_with_any(socket, &self.launcher_prefixes)
    }

    pub fn is_key_agent(&self, socket: &Path) -> bool {
        starts_with_any(socket, &self.key_agent_prefixes)
    }

    fn is_system(&self, path: &Path) -> bool {
        let longest = |trees: &[PathBuf]| {
            trees.iter().filter(|tree| within(path, tree)).map(|tree| tree.as_os_str().len()).max()
        };
        longest(&self.system).is_some_and(|system| Some(system) >= longest(&self.writable))
    }

    /// Sockets are known by name, so the folders that lead to them must keep theirs.
    fn hides_socket(&self, path: &Path) -> bool {
        let prefixes = self.launcher_prefixes.iter().chain(&self.key_agent_prefixes);
        self.launchers.iter().chain(prefixes).any(|door| within(door, path))
            || self.is_launcher(path)
            || self.is_key_agent(path)
    }
}

/// `Path::starts_with` for tidy paths. It ignores case, as folders shared from Windows and macOS do.
fn within(path: &Path, tree: &Path) -> bool {
    let tree = tree.as_os_str().as_bytes();
    let tree = tree.strip_suffix(b"/").unwrap_or(tree);
    matches!(path.as_os_str().as_bytes().split_at_checked(tree.len()), Some((start, [] | [b'/', ..])) if start.eq_ignore_ascii_case(tree))
}

fn starts_with_any(name: &Path, prefixes: &[PathBuf]) -> bool {
    let name = name.as_os_str().as_bytes();
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_os_str().as_bytes()))
}
