//! The inotify watches on the searched folders, and the folders that there was no watch for.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags, Inotify, InotifyEvent, WatchDescriptor};
use parking_lot::Mutex;
use taint_policy::CredentialRules;
use taint_system::file::ShortPath;

#[derive(Clone, PartialEq)]
pub enum Watch {
    /// Anything in the folder, which may be known under several paths.
    Folder(PathBuf),
    /// Its files, but not its subfolders.
    Files(PathBuf),
    /// One name in it: a step towards a store, or the file that a symlink leads to.
    Name { name: OsString, target: PathBuf },
}

/// What an event calls for a look at.
#[derive(PartialEq, Eq, Hash)]
pub enum Change {
    /// Events were lost.
    Anything,
    /// What could not be read may have been opened up.
    Mode(PathBuf),
    Folder(PathBuf),
    /// Its path suggests a credential.
    File(PathBuf),
    /// The way to the `target` of a [`Watch::Name`].
    Target(PathBuf),
}

impl Watch {
    pub fn change(&self, event: &InotifyEvent, rules: &CredentialRules) -> Option<Change> {
        let name = event.name.as_ref()?;
        let (is_folder, is_mode) =
            (event.mask.contains(AddWatchFlags::IN_ISDIR), event.mask.contains(AddWatchFlags::IN_ATTRIB));
        match self {
            Self::Folder(folder) if is_folder && is_mode => Some(Change::Mode(folder.join(name))),
            Self::Folder(folder) if is_folder => Some(Change::Folder(folder.join(name))),
            Self::Folder(folder) | Self::Files(folder) => {
                Some(folder.join(name)).filter(|file| rules.candidate(file).is_some()).map(Change::File)
            }
            Self::Name { name: awaited, .. } if awaited != name => None,
            Self::Name { target, .. } if is_mode => Some(Change::Mode(target.clone())),
            Self::Name { target, .. } => Some(Change::Target(target.clone())),
        }
    }
}

pub struct Watches {
    active: HashMap<WatchDescriptor, Vec<Watch>>,
    /// Half of the user's allowance, which their editor needs too.
    most: usize,
    /// Folders beyond that or shut to the user, with when they last changed. They are checked before each label.
    unwatched: HashMap<PathBuf, Option<(i64, i64)>>,
}

impl Watches {
    pub fn new() -> Result<Self> {
        let allowance: usize = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?.trim().parse()?;
        Ok(Self { active: HashMap::new(), most: allowance / 2, unwatched: HashMap::new() })
    }

    /// Returns whether the watch is a new one.
    pub fn add(watches: &Mutex<Self>, inotify: &Inotify, folder: &Path, watch: Watch) -> bool {
        let changes = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ATTRIB
            | AddWatchFlags::IN_ONLYDIR;
        // By way of `.`, which fails for a folder that can be listed but not entered.
        let add = || inotify.add_watch(&ShortPath::new(folder).ok()?.get().join("."), changes).ok();
        let mut watches = watches.lock();
        let has_room = watches.active.len() < watches.most || !matches!(watch, Watch::Folder(_));
        let Some(descriptor) = has_room.then(add).flatten() else {
            watches.unwatched.insert(folder.into(), modified(folder));
            return false;
        };
        if let Watch::Folder(folder) = &watch {
            watches.unwatched.remove(folder);
        }
        let uses = watches.active.entry(descriptor).or_default();
        let is_new = !uses.contains(&watch);
        uses.extend(is_new.then_some(watch));
        is_new
    }

    pub fn is_unwatched(&self, folder: &Path) -> bool {
        self.unwatched.contains_key(folder)
    }

    pub fn concerned_by(&mut self, event: &InotifyEvent) -> &[Watch] {
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            self.active.remove(&event.wd);
        }
        self.active.get(&event.wd).map_or(&[], Vec::as_slice)
    }

    pub fn changed_unwatched(&mut self) -> Vec<PathBuf> {
        self.unwatched
            .extract_if(|folder, seen| modified(folder) != *seen)
            .map(|(folder, _)| folder)
            .collect()
    }
}

/// When its entries or its mode last changed.
fn modified(path: &Path) -> Option<(i64, i64)> {
    ShortPath::new(path).ok()?.get().metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}
