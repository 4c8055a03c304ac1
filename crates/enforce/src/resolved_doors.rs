//! Resolves a session's doors on disk, so that every link, bind mount and second name that leads to a protected
//! path is protected too. The backends and the hook all judge writes by this.

use std::collections::{HashMap, VecDeque};
use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use taint_policy::doors::{Change, DoorVerdict, Doors};
use taint_rules::channels::Channel;
use taint_rules::{Role, State};
use taint_system::file::Inode;
use taint_system::links::spellings;
use taint_system::mounts::Mount;
use taint_system::paths;
use taint_wire::rules::Enforcement;

/// How much of one tree is searched for links. What is in it stays closed past that.
const MOST_ENTRIES: usize = 20_000;

#[derive(Default)]
pub struct ResolvedDoors {
    pub doors: Doors,
    /// Granted sockets, and the daemon's. Their names must keep leading where they did.
    granted: Vec<PathBuf>,
    control: Vec<PathBuf>,
    /// Files behind a door that have other names too, and the name behind the door.
    pub hard_links: HashMap<Inode, PathBuf>,
}

impl ResolvedDoors {
    pub fn new(enforcement: &Enforcement) -> Self {
        let (given, state) = (&*enforcement.doors, enforcement.rules.state);
        let (granted, control) =
            (enforcement.rules.open_sockets.clone(), vec![enforcement.control_socket.clone()]);
        let mut resolved = Self { doors: given.clone(), granted, control, hard_links: HashMap::new() };
        let mounts = Mount::own().unwrap_or_default();
        let Self { doors, granted, control, hard_links } = &mut resolved;
        // Removing a link or a file with content would change what the name leads to.
        doors
            .mount_points
            .retain(|path| path.symlink_metadata().map_or(true, |it| it.is_dir() || it.len() == 0));
        doors.granted.clone_from(&enforcement.rules.open_paths);
        for list in [
            &mut doors.launchers,
            &mut doors.writable,
            &mut doors.agent_folders,
            &mut doors.homes,
            &mut doors.fresh_prefixes,
            &mut doors.granted,
            granted,
            control,
        ] {
            add_other_names(list, &mounts);
        }
        for home in doors.homes.clone().iter().filter(|_| state >= State::Guarded) {
            let is_kept = |entry: &DirEntry| {
                entry.file_name().as_encoded_bytes().starts_with(b".")
                    || entry.file_type().is_ok_and(|kind| kind.is_dir())
            };
            let entries = home.read_dir().into_iter().flatten().flatten().filter(is_kept);
            entries.for_each(|entry| doors.close_in_home(entry.path()));
        }
        // Every session has links there. They lead to the user's own files, which are no doors for that.
        let stand_ins = paths::stand_ins(&enforcement.control_socket);
        let mut searches = Vec::new();
        if state >= State::Guarded {
            // A hook is often a link to a script in the workspace.
            let hooks = search(&given.repository.join("hooks"), &stand_ins, hard_links);
            doors.protected.extend(hooks);
            searches.extend([
                &mut doors.sealed,
                &mut doors.protected,
                &mut doors.agent_state,
                &mut doors.server_files,
            ]);
        }
        if state == State::Restricted {
            searches.push(&mut doors.publish);
        }
        for list in searches {
            let targets: Vec<_> = list.iter().flat_map(|door| search(door, &stand_ins, hard_links)).collect();
            list.extend(targets);
            add_other_names(list, &mounts);
        }

        let sockets: Vec<_> =
            doors.key_agent_prefixes.iter().filter_map(|it| it.canonicalize().ok()).collect();
        doors.key_agent_prefixes.extend(sockets);
        resolved
    }

    /// Every path that [`Self::judge`] tells from its surroundings, but for the parts of a repository.
    pub fn landmarks(&self) -> impl Iterator<Item = &PathBuf> {
        let Doors {
            fresh_prefixes: _,
            upkeep_prefixes: _,
            sealed,
            agent_folders,
            homes,
            granted,
            protected,
            agent_state,
            server_files,
            system,
            writable,
            mount_points,
            publish,
            repository,
            launchers,
            launcher_prefixes,
            key_agent_prefixes,
        } = &self.doors;
        let lists = [
            sealed,
            agent_folders,
            homes,
            granted,
            protected,
            agent_state,
            server_files,
            system,
            writable,
            mount_points,
            publish,
            launchers,
            launcher_prefixes,
            key_agent_prefixes,
            &self.granted,
            &self.control,
        ];
        lists.into_iter().flatten().chain([repository]).filter(|path| path.is_absolute())
    }

    /// See [`Doors::around`]. It judges by name alone.
    pub fn around(&self, path: &Path) -> Self {
        let (granted, control) = (self.granted.clone(), self.control.clone());
        Self { doors: self.doors.around(path), granted, control, hard_links: HashMap::new() }
    }

    pub fn is_control_socket(&self, path: &Path) -> bool {
        self.control.iter().any(|name| name == path)
    }

    /// Whether the socket or FIFO with this real name is the daemon's, or granted.
    pub fn is_open(&self, path: &Path) -> bool {
        self.is_control_socket(path) || self.granted.iter().any(|name| name == path)
    }

    /// What the Unix socket or FIFO with this real name leads to.
    pub fn channel(&self, path: &Path) -> Channel {
        match path {
            _ if self.is_open(path) => Channel::Permitted,
            _ if self.doors.is_key_agent(path) => Channel::KeyAgent,
            _ if self.doors.is_launcher(path) => Channel::Launcher,
            _ => Channel::Other,
        }
    }

    /// `file` is the inode that is at `path` now, if the change is to that inode.
    pub fn judge(
        &self,
        state: State,
        role: Role,
        path: &Path,
        file: Option<Inode>,
        change: Change,
    ) -> DoorVerdict {
        let mut reachable = self.granted.iter().chain(&self.control);
        if !matches!(change, Change::Write | Change::SetMode | Change::MakeFolder)
            && reachable.any(|socket| socket.starts_with(path))
        {
            return DoorVerdict::Closed;
        }
        match file.and_then(|file| self.hard_links.get(&file)) {
            Some(door) if self.doors.judge(state, role, door, change) != DoorVerdict::Open => {
                DoorVerdict::Closed
            }
            _ => self.doors.judge(state, role, path, change),
        }
    }
}

/// Records the hard links in `tree`, and gives what its symbolic links lead to.
fn search(tree: &Path, skipped: &Path, hard_links: &mut HashMap<Inode, PathBuf>) -> Vec<PathBuf> {
    let (mut queue, mut targets) = (VecDeque::from([tree.to_owned()]), Vec::new());
    for _ in 0..MOST_ENTRIES {
        let Some(path) = queue.pop_front() else { break };
        let found = if path == tree { path.metadata() } else { path.symlink_metadata() };
        let Ok(found) = found else { continue };
        if found.is_dir() {
            let entries = path.read_dir().into_iter().flatten().flatten();
            queue.extend(entries.map(|entry| entry.path()).filter(|entry| entry != skipped));
        } else if found.is_symlink() {
            targets.extend(spellings(&path).into_iter().skip(1).filter(|it| !path.starts_with(it)));
        } else if found.nlink() > 1 {
            hard_links.insert((found.dev(), found.ino()), path);
        }
    }
    targets
}

fn add_other_names(list: &mut Vec<PathBuf>, mounts: &[Mount]) {
    let linked: Vec<_> = list.iter().flat_map(|path| spellings(path)).collect();
    let mounted = linked.iter().filter_map(|it| Some(Mount::holding(mounts, it)?.names_in(mounts, it)));
    *list = mounted.flatten().chain(linked.iter().cloned()).collect();
    list.sort();
    list.dedup();
}
