//! The local ways out of a session: which files may not change, and which sockets start work elsewhere.
//!
//! Paths here are plain names. Following links and mounts is the job of whoever enforces them.

mod git;
#[cfg(test)]
mod tests;

use crate::inputs::tidy;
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
    sealed: Vec<String>,
    fresh_prefixes: Vec<String>,
    upkeep_prefixes: Vec<String>,
    protected: Vec<String>,
    agent_state: Vec<String>,
    agent_folders: Vec<String>,
    project_in_home: Vec<String>,
    writable_by: Vec<String>,
    protected_by: Vec<String>,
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
    /// The protected paths that no grant opens.
    #[serde(default)]
    pub sealed: Vec<PathBuf>,
    /// Closed from guarded on.
    pub protected: Vec<PathBuf>,
    /// Closed from guarded on, except to the agent itself.
    pub agent_state: Vec<PathBuf>,
    /// What the MCP servers' configuration names. Closed from guarded on, except to the servers.
    pub server_files: Vec<PathBuf>,
    /// Closed from guarded on, unless a longer path in `writable` matches. The root folder is one.
    pub system: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Entries that a session may make for itself, by how the name starts.
    #[serde(default)]
    pub fresh_prefixes: Vec<PathBuf>,
    /// What programs try to change unasked, by how the name starts.
    #[serde(default)]
    pub upkeep_prefixes: Vec<PathBuf>,
    /// Writable too for the agent.
    #[serde(default)]
    pub agent_folders: Vec<PathBuf>,
    /// The home, by each of its names. Servers keep their state anywhere in it, and the agent makes files at its top.
    #[serde(default)]
    pub homes: Vec<PathBuf>,
    /// Writable, and open also where a door lies at or above them.
    #[serde(skip)]
    pub granted: Vec<PathBuf>,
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
        let (sealed, mut writable) = ([&all(&TABLE.sealed), protected].concat(), all(&TABLE.writable));
        if home.starts_with(workspace) {
            writable.extend(all(&TABLE.project_in_home).into_iter().chain([home.into()]));
        }
        Self {
            protected: [all(&TABLE.protected), sealed.clone()].concat(),
            sealed,
            agent_state: all(&TABLE.agent_state),
            server_files: Vec::new(),
            system: all(&TABLE.system),
            writable,
            agent_folders: all(&TABLE.agent_folders),
            homes: vec![home.into()],
            fresh_prefixes: all(&TABLE.fresh_prefixes),
            upkeep_prefixes: all(&TABLE.upkeep_prefixes),
            granted: Vec::new(),
            mount_points: Vec::new(),
            publish: publish.to_vec(),
            repository: workspace.join(".git"),
            launchers: all(&TABLE.launchers),
            launcher_prefixes: all(&TABLE.launcher_prefixes),
            key_agent_prefixes: all(&TABLE.key_agent_prefixes),
        }
    }

    /// Opens a further folder to work in, with the same files protected as in the workspace.
    pub fn add_workspace(&mut self, folder: &Path) {
        let inside = |entries: &'static [String]| {
            entries.iter().filter_map(|entry| Some(folder.join(entry.strip_prefix("./")?)))
        };
        self.sealed.extend(inside(&TABLE.sealed));
        self.protected.extend(inside(&TABLE.sealed).chain(inside(&TABLE.protected)));
        self.writable.push(folder.into());
    }

    /// Closes one of the entries at the home's top. Where the home is open as a whole, its hidden entries stay
    /// closed that way, and the agent's own process is kept out of the others.
    pub fn close_in_home(&mut self, entry: PathBuf) {
        let name = entry.file_name().unwrap_or_default().as_bytes();
        let is_work = !name.starts_with(b".") && self.is_writable(Role::Tool, &entry);
        // Claude Code saves its state there under passing names.
        if !is_work && !name.starts_with(b".claude.") && !self.writable.contains(&entry) {
            self.system.push(entry);
        }
    }

    /// Adds the places where this environment has moved the table's files, and where an agent that
    /// starts in `folder` looks for a project's.
    pub fn add_surroundings(&mut self, environment: &BTreeMap<String, String>, folder: &Path) {
        let elsewhere = |entry: &String| {
            let moved = TABLE.moved.iter().filter_map(|Moved { by, from, to }| {
                Some(PathBuf::from(
                    [environment.get(by)?, to, format!("{entry}/").strip_prefix(from)?].concat(),
                ))
            });
            let in_folder = entry.strip_prefix("./").map(|rest| folder.join(rest));
            moved
                .chain(in_folder)
                .filter(|path| path.is_absolute())
                .map(|path| path.iter().collect())
                .collect::<Vec<PathBuf>>()
        };
        let named = |variables: &[String]| -> Vec<PathBuf> {
            let paths = variables.iter().filter_map(|entry| {
                let (variable, rest) = entry.split_once('/').unwrap_or((entry, ""));
                Some(tidy(&Path::new(environment.get(variable)?).join(rest)))
            });
            paths
                .filter(|path| path.is_absolute() && !self.homes.iter().any(|home| home.starts_with(path)))
                .collect()
        };
        let (writable, protected) = (named(&TABLE.writable_by), named(&TABLE.protected_by));
        self.writable.extend(TABLE.writable.iter().flat_map(elsewhere).chain(writable));
        self.fresh_prefixes.extend(TABLE.fresh_prefixes.iter().flat_map(elsewhere));
        self.upkeep_prefixes.extend(TABLE.upkeep_prefixes.iter().flat_map(elsewhere));
        self.agent_folders.extend(TABLE.agent_folders.iter().flat_map(elsewhere));
        self.sealed.extend(TABLE.sealed.iter().flat_map(elsewhere));
        self.protected
            .extend(TABLE.protected.iter().chain(&TABLE.sealed).flat_map(elsewhere).chain(protected));
        self.protected.extend(folder.ancestors().map(|above| above.join(".mcp.json")));
        self.protected.sort();
        self.protected.dedup();
        self.agent_state.extend(TABLE.agent_state.iter().flat_map(elsewhere));
    }

    /// Only the doors above, at and below `path`. They judge it and all below it as the whole table does, and sooner.
    pub fn around(&self, path: &Path) -> Self {
        let near = |doors: &[PathBuf]| {
            doors.iter().filter(|door| within(path, door) || within(door, path)).cloned().collect()
        };
        Self {
            sealed: near(&self.sealed),
            protected: near(&self.protected),
            agent_state: near(&self.agent_state),
            server_files: near(&self.server_files),
            system: near(&self.system),
            writable: near(&self.writable),
            agent_folders: near(&self.agent_folders),
            homes: near(&self.homes),
            granted: near(&self.granted),
            mount_points: near(&self.mount_points),
            publish: near(&self.publish),
            launchers: near(&self.launchers),
            repository: self.repository.clone(),
            fresh_prefixes: self.fresh_prefixes.clone(),
            upkeep_prefixes: self.upkeep_prefixes.clone(),
            launcher_prefixes: self.launcher_prefixes.clone(),
            key_agent_prefixes: self.key_agent_prefixes.clone(),
        }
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
        let hits = |door: &PathBuf| within(path, door) || (swaps && within(door, path));
        let grant = longest(&self.granted, path);
        let closes =
            |doors: &[PathBuf]| doors.iter().any(|door| hits(door) && Some(door.as_os_str().len()) > grant);
        let places = || self.writable.iter().chain(&self.granted);
        let is_for_a_place = || places().any(|place| below(place, path));
        let closed = closes(&self.protected)
            || grant.is_some() && self.sealed.iter().any(hits)
            || (role != Role::Agent && closes(&self.agent_state))
            || (role != Role::Server && closes(&self.server_files))
            || (state == State::Restricted && closes(&self.publish))
            || !(self.is_writable(role, path) || change == Change::MakeFolder && is_for_a_place())
            // A link would make another place writable the next time that links are followed.
            || (change == Change::Plant && is_for_a_place())
            || (change == Change::Move && self.hides_socket(path));
        match closed {
            true => DoorVerdict::Closed,
            false if grant == Some(path.as_os_str().len()) && change != Change::Move => DoorVerdict::Open,
            false => git::judge(&self.repository, path, change),
        }
    }

    pub fn is_fresh(&self, path: &Path) -> bool {
        // Claude Code saves a file under such a name first.
        let drafts = self.granted.iter().map(|file| PathBuf::from(format!("{}.tmp.", file.display())));
        let mut prefixes = self.fresh_prefixes.iter().cloned().chain(drafts);
        prefixes.any(|prefix| prefix.parent() == path.parent() && starts_with_any(path, &[prefix]))
    }

    pub fn is_upkeep(&self, path: &Path) -> bool {
        starts_with_any(path, &self.upkeep_prefixes)
    }

    pub fn is_sealed(&self, path: &Path) -> bool {
        self.sealed.iter().any(|door| within(path, door))
    }

    pub fn is_launcher(&self, socket: &Path) -> bool {
        self.launchers.iter().any(|door| within(socket, door))
            || starts_with_any(socket, &self.launcher_prefixes)
    }

    pub fn is_key_agent(&self, socket: &Path) -> bool {
        starts_with_any(socket, &self.key_agent_prefixes)
    }

    /// The longest path that matches decides.
    fn is_writable(&self, role: Role, path: &Path) -> bool {
        let closed = longest(&self.system, path);
        let opens = |trees: &[PathBuf]| longest(trees, path) > closed;
        closed.is_none()
            || opens(&self.writable)
            || longest(&self.granted, path).is_some()
            || match role {
                Role::Tool => false,
                Role::Agent => {
                    longest(&self.agent_folders, path).max(longest(&self.agent_state, path)) >= closed
                        || opens(&self.homes)
                }
                Role::Server => longest(&self.homes, path).is_some(),
            }
    }

    /// Sockets are known by name, so the folders that lead to them must keep theirs.
    fn hides_socket(&self, path: &Path) -> bool {
        let prefixes = self.launcher_prefixes.iter().chain(&self.key_agent_prefixes);
        self.launchers.iter().chain(prefixes).any(|door| within(door, path))
            || self.is_launcher(path)
            || self.is_key_agent(path)
    }
}

/// The length of the longest of `trees` that holds `path`.
fn longest(trees: &[PathBuf], path: &Path) -> Option<usize> {
    trees.iter().filter(|tree| below(path, tree)).map(|tree| tree.as_os_str().len()).max()
}

/// As [`within`], but minding case: a name that only looks like an open one stays closed.
fn below(path: &Path, tree: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(tree.as_os_str().as_bytes()) && within(path, tree)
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
