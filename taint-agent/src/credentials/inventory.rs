//! One user's known credentials, kept up to date by inotify and shared by that user's sessions.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use parking_lot::{Mutex, RwLock};

use super::Credential;
use super::git::Repositories;
use super::scan::{Scan, Watch, Watches};
use crate::policy::Policy;
use crate::system::file::{FileId, Handle};
use crate::system::user::User;

/// Puts a newly found credential under a mechanism's watch.
pub type Cover = Box<dyn Fn(&Inventory, FileId, &Handle) -> Result<()> + Send + Sync>;

pub struct Inventory {
    pub user: User,
    /// Only its credential rules are used.
    pub policy: Arc<Policy>,
    pub(super) cover: Cover,
    pub(super) inotify: Inotify,
    pub(super) watches: Mutex<Watches>,
    pub(super) known: RwLock<HashMap<FileId, Arc<Credential>>>,
    /// The known files that are listed as [`FileId::pinned`].
    pub(super) pins: Mutex<Vec<Handle>>,
    /// Where git tracked a credential before any session could have written the index.
    pub(super) tracked_paths: Mutex<HashSet<PathBuf>>,
    /// Why some credential could not be covered.
    pub(super) fault: Mutex<Option<String>>,
    workspaces: Mutex<HashSet<(PathBuf, FileId)>>,
    home_scanned: OnceLock<()>,
    /// Held while events are handled, so that a second caller waits for the first.
    catching_up: Mutex<()>,
}

impl Inventory {
    /// Covers the stores now, and the rest of the home in the background.
    pub fn new(user: User, policy: Arc<Policy>, cover: Cover) -> Result<Arc<Self>> {
        let inventory = Arc::new(Self {
            user,
            policy,
            cover,
            inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)
                .context("cannot watch for new credentials")?,
            watches: Mutex::new(Watches::new()?),
            known: RwLock::default(),
            pins: Mutex::default(),
            tracked_paths: Mutex::default(),
            fault: Mutex::default(),
            workspaces: Mutex::default(),
            home_scanned: OnceLock::new(),
            catching_up: Mutex::default(),
        });
        inventory.scan(false, |scan| scan.stores());
        let scanning = inventory.clone();
        thread::Builder::new().name("home scan".into()).spawn(move || {
            scanning.scan(false, |scan| scan.tree(&scanning.user.home));
            scanning.home_scanned.get_or_init(|| ());
        })?;
        Ok(inventory)
    }

    fn scan(&self, appeared: bool, work: impl FnOnce(&mut Scan)) {
        self.user.with_rights(|| work(&mut Scan::new(self, appeared)));
    }

    /// Scans a workspace, unless it is already being watched.
    pub fn cover_workspace(&self, workspace: &Path) -> Result<()> {
        let mut workspaces = self.workspaces.lock();
        let identity = self.user.with_rights(|| FileId::at(workspace));
        if identity.is_some_and(|identity| workspaces.insert((workspace.to_owned(), identity))) {
            // Started in the home or above it, an agent has no project, and should not wait for the disk.
            let has_project = !self.user.home.starts_with(workspace);
            self.scan(
                false,
                |scan| if has_project { scan.tree(workspace) } else { _ = scan.folder(workspace) },
            );
        }
        drop(workspaces);
        self.catch_up();
        self.check()
    }

    /// Returns once every credential that exists now is covered.
    pub fn complete(&self) -> Result<()> {
        self.home_scanned.wait();
        let changed = self.user.with_rights(|| self.watches.lock().changed_unwatched());
        self.scan(true, |scan| changed.iter().for_each(|folder| scan.new_parts(folder)));
        self.catch_up();
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.fault.lock().clone().map_or(Ok(()), |fault| Err(anyhow::anyhow!(fault)))
    }

    /// Judges every known file anew. Only while no session runs: one could otherwise disguise a
    /// credential by renaming it or by overwriting its first bytes.
    pub fn review(&self) {
        let before = std::mem::take(&mut *self.known.write());
        self.pins.lock().clear();
        self.tracked_paths.lock().clear();
        *self.fault.lock() = None;
        self.scan(false, |scan| before.values().for_each(|credential| scan.file(&credential.path)));
    }

    /// Readable when [`Self::catch_up`] has work.
    pub fn change_signal(&self) -> Result<OwnedFd> {
        Ok(self.inotify.as_fd().try_clone_to_owned()?)
    }

    /// Looks at whatever has been created, moved in or rewritten.
    pub fn catch_up(&self) {
        let _only_caller = self.catching_up.lock();
        let mut events = Vec::new();
        // Bounded, so that a busy disk cannot keep a label waiting.
        while events.len() < 1 << 16
            && let Ok(more) = self.inotify.read_events()
        {
            events.extend(more);
        }
        if events.is_empty() {
            return;
        }
        self.scan(true, |scan| {
            for event in events {
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    scan.stores();
                    let workspaces = self.workspaces.lock().clone();
                    let projects = workspaces
                        .iter()
                        .map(|(path, _)| path)
                        .filter(|path| !self.user.home.starts_with(path));
                    projects.chain([&self.user.home]).for_each(|root| scan.tree(root));
                }
                let watches = self.watches.lock().concerned_by(&event);
                let Some(name) = event.name else { continue };
                for watch in watches {
                    match watch {
                        Watch::Folder(folder) if event.mask.contains(AddWatchFlags::IN_ISDIR) => {
                            scan.subfolder(&folder.join(&name))
                        }
                        Watch::Folder(folder) => scan.file(&folder.join(&name)),
                        Watch::Name { name: awaited, target } if awaited == name => scan.target(&target),
                        Watch::Name { .. } => {}
                    }
                }
            }
        });
    }

    /// Judges one file that no scan may have come across.
    pub fn examine(&self, path: &Path) -> Result<()> {
        self.scan(true, |scan| scan.file(path));
        self.check()
    }

    pub fn get(&self, file: FileId) -> Option<Arc<Credential>> {
        let known = self.known.read();
        known.get(&file).or_else(|| known.get(&file.pinned())).cloned()
    }

    pub fn files(&self) -> Vec<FileId> {
        self.known.read().keys().copied().collect()
    }

    /// Whether git tracks it at this moment. An index that `may_be_forged` has to know its content.
    pub fn is_tracked_now(&self, file: FileId, credential: &Credential, may_be_forged: bool) -> bool {
        self.user.with_rights(|| {
            let handle = Handle::new(&credential.path).ok().filter(|it| FileId::of(&it.metadata) == file);
            handle.is_some_and(|handle| {
                Repositories::default().tracks(&credential.path, may_be_forged.then_some(&handle))
            })
        })
    }
}
