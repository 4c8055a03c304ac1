//! Walks folders for credentials, and leaves a watch on each so that new ones are noticed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags, InotifyEvent, WatchDescriptor};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, statfs};

use super::git::Repositories;
use super::{Credential, Inventory};
use crate::policy::CredentialRules;
use crate::system::file::{FileId, Handle};
use crate::text::plain;

/// How much of a doubtful file is read to settle it.
pub const SAMPLE_BYTES: u64 = 256 << 10;

#[derive(Clone, PartialEq)]
pub enum Watch {
    /// Anything in the folder, which may be known under several paths.
    Folder(PathBuf),
    /// One name in it: a step towards a store, or the file that a symlink leads to.
    Name { name: OsString, target: PathBuf },
}

pub struct Watches {
    active: HashMap<WatchDescriptor, Vec<Watch>>,
    /// Half of the user's allowance, which their editor needs too.
    most: usize,
    /// Folders beyond that, with when they last changed. They are checked before each label.
    unwatched: HashMap<PathBuf, Option<SystemTime>>,
}

impl Watches {
    pub fn new() -> Result<Self> {
        let allowance: usize = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?.trim().parse()?;
        Ok(Self { active: HashMap::new(), most: allowance / 2, unwatched: HashMap::new() })
    }

    pub fn concerned_by(&mut self, event: &InotifyEvent) -> Vec<Watch> {
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            self.active.remove(&event.wd);
        }
        self.active.get(&event.wd).cloned().unwrap_or_default()
    }

    pub fn changed_unwatched(&mut self) -> Vec<PathBuf> {
        self.unwatched
            .extract_if(|folder, seen| modified(folder) != *seen)
            .map(|(folder, _)| folder)
            .collect()
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// One pass. It must run with the user's rights.
pub struct Scan<'a> {
    inventory: &'a Inventory,
    rules: &'a CredentialRules,
    repositories: Repositories,
    appeared: bool,
}

impl<'a> Scan<'a> {
    pub fn new(inventory: &'a Inventory, appeared: bool) -> Self {
        Self {
            inventory,
            rules: inventory.policy.credentials(),
            repositories: Repositories::default(),
            appeared,
        }
    }

    pub fn stores(&mut self) {
        self.rules.stores().iter().for_each(|store| self.target(store));
    }

    /// A store or symlinked credential, which need not exist yet.
    pub fn target(&mut self, target: &Path) {
        let existing = target.ancestors().find(|step| step.parent().is_some_and(Path::is_dir));
        let resolved = target.canonicalize().ok().filter(|real| real != target);
        for step in existing.into_iter().chain(resolved.as_deref()) {
            if let (Some(folder), Some(name)) = (step.parent(), step.file_name()) {
                self.watch(folder, Watch::Name { name: name.into(), target: target.into() });
            }
        }
        if target.is_dir() { self.tree(target) } else { self.examine(target) }
    }

    /// Breadth first, so that the shallow folders get the watches if they run out.
    pub fn tree(&mut self, root: &Path) {
        let mut waiting = VecDeque::from([root.to_owned()]);
        let mut followed = HashSet::new();
        while let Some(folder) = waiting.pop_front() {
            let (folders, links) = self.folder(&folder);
            waiting.extend(folders);
            waiting.extend(links.into_iter().filter(|link| followed.insert(FileId::at(link))));
        }
    }

    pub fn subfolder(&mut self, folder: &Path) {
        if self.enters(folder) {
            self.tree(folder);
        }
    }

    /// An unwatched folder that has changed: its files, and the subfolders that are new.
    pub fn new_parts(&mut self, folder: &Path) {
        for child in self.folder(folder).0 {
            if !self.inventory.watches.lock().unwatched.contains_key(&child) {
                self.tree(&child);
            }
        }
    }

    /// Examines one folder's files. Returns the folders to enter, and the symlinks to follow.
    pub fn folder(&mut self, folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
        self.watch(folder, Watch::Folder(folder.into()));
        let (mut folders, mut links) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if kind.is_dir() {
                folders.extend(self.enters(&path).then_some(path));
            } else if kind.is_symlink() && self.in_store(&path) && path.is_dir() {
                links.push(path);
            } else {
                self.file(&path);
            }
        }
        (folders, links)
    }

    fn enters(&self, folder: &Path) -> bool {
        // A mount of one of these is endless, or may hang.
        let is_virtual = |kind| [PROC_SUPER_MAGIC, SYSFS_MAGIC, FUSE_SUPER_MAGIC].contains(&kind);
        let kind_at = |path: &Path| statfs(path).map(|filesystem| filesystem.filesystem_type());
        !self.rules.skips(folder)
            && kind_at(folder)
                .is_ok_and(|kind| !is_virtual(kind) || folder.parent().map(kind_at) == Some(Ok(kind)))
    }

    fn in_store(&self, path: &Path) -> bool {
        self.rules.stores().iter().any(|store| path.starts_with(store))
    }

    pub fn file(&mut self, path: &Path) {
        if self.rules.candidate(path).is_none() {
            return;
        }
        // A link to a folder is left alone: `.env` is also a name for Python environments.
        if path.is_symlink() && !path.is_dir() { self.target(path) } else { self.examine(path) }
    }

    fn examine(&mut self, path: &Path) {
        let (Some(candidate), Ok(handle)) = (self.rules.candidate(path), Handle::new(path)) else { return };
        let file = FileId::of(&handle.metadata);
        let in_store = self.in_store(path);
        // A store's owner rule is more exact than the name that a dotfiles folder has for the same file.
        if self.inventory.get(file).is_some_and(|known| known.in_store || !in_store) {
            return;
        }
        let content = match candidate.needs_content() {
            true => handle.read_start(SAMPLE_BYTES).unwrap_or_default(),
            false => Vec::new(),
        };
        let Some(kind) = candidate.settle(&content, false) else { return };
        let may_be_forged = self.appeared && !self.inventory.tracked_paths.lock().contains(path);
        let tracked = self.repositories.tracks(path, may_be_forged.then_some(&handle));
        if tracked && !self.appeared {
            self.inventory.tracked_paths.lock().insert(path.into());
        }
        let fixture_if_tracked = !in_store && candidate.settle(&content, true).is_none();
        if tracked && fixture_if_tracked {
            return;
        }
        let credential = Credential {
            path: path.into(),
            kind,
            in_store,
            tracked,
            fixture_if_tracked,
            appeared: self.appeared,
        };
        let is_pinned = handle.is_on_overlay();
        let file = if is_pinned { file.pinned() } else { file };
        self.inventory.known.write().insert(file, Arc::new(credential));
        if let Err(error) = (self.inventory.cover)(self.inventory, file, &handle) {
            *self.inventory.fault.lock() =
                Some(format!("cannot protect {}: {error:#}", plain(path.display())));
        }
        self.inventory.pins.lock().extend(is_pinned.then_some(handle));
    }

    fn watch(&self, folder: &Path, watch: Watch) {
        let changes = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ONLYDIR;
        let mut watches = self.inventory.watches.lock();
        let has_room = watches.active.len() < watches.most || matches!(watch, Watch::Name { .. });
        match has_room.then(|| self.inventory.inotify.add_watch(folder, changes)) {
            Some(Ok(descriptor)) => {
                let uses = watches.active.entry(descriptor).or_default();
                if !uses.contains(&watch) {
                    uses.push(watch);
                }
            }
            _ => _ = watches.unwatched.insert(folder.into(), modified(folder)),
        }
    }
}
