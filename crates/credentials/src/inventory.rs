//! One user's known credentials, kept up to date by inotify and shared by that user's sessions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use parking_lot::{Mutex, RwLock};
use rustix::path::Arg;
use taint_policy::Policy;
use taint_reader::Reader;
use taint_system::file::{FileId, Handle};
use taint_system::mounts::Mount;
use taint_system::user::User;
use taint_wire::supervisor::Suspects;

use crate::Credential;
use crate::scan::Scan;
use crate::watches::{Change, Watch, Watches};

/// Hands a newly found credential to the backends. The path is its real one, if that is in the searched folders.
pub type Protect = Box<dyn Fn(&Inventory, FileId, &Handle, Option<&Path>) -> Result<()> + Send + Sync>;

pub struct Inventory {
    pub user: User,
    /// Only its credential rules are used.
    pub policy: Arc<Policy>,
    pub(crate) protect: Protect,
    pub(crate) inotify: Inotify,
    pub(crate) watches: Mutex<Watches>,
    pub(crate) known: RwLock<HashMap<FileId, Arc<Credential>>>,
    /// The known files that are listed as [`FileId::pinned`].
    pub(crate) pins: Mutex<Vec<Handle>>,
    /// Where git tracked a credential before any session could have written the index.
    pub(crate) tracked_paths: Mutex<HashSet<PathBuf>>,
    /// The credentials that could not be covered, and why.
    pub(crate) faults: Mutex<BTreeMap<PathBuf, String>>,
    /// Workspaces in which no session could start. Their faults do not concern the other sessions.
    refused: Mutex<BTreeSet<PathBuf>>,
    /// The name under which a credential was found, by the real path that it leads to.
    pub(crate) places: Mutex<HashMap<PathBuf, PathBuf>>,
    /// Each is set once its first scan is over.
    workspaces: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>>,
    /// What the searched folders were when they were last scanned.
    layout: Mutex<Layout>,
    home_scanned: OnceLock<()>,
    /// Held while events are handled, so that a second caller waits for the first.
    catching_up: Mutex<()>,
}

/// The identity of the home, of each workspace and of each mount below them. inotify reports no change to these.
type Layout = BTreeMap<PathBuf, Option<FileId>>;

impl Inventory {
    /// Covers the stores now, and the rest of the home in the background.
    pub fn new(user: User, policy: Arc<Policy>, protect: Protect) -> Result<Arc<Self>> {
        // The kernel counts watches against whoever made the instance. Root's are for the machine's services.
        let inotify = user.with_rights(|| Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK));
        let inventory = Arc::new(Self {
            user,
            policy,
            protect,
            inotify: inotify.context(
                "cannot watch for new credentials: raise the sysctl fs.inotify.max_user_instances",
            )?,
            watches: Mutex::new(Watches::new()?),
            known: RwLock::default(),
            pins: Mutex::default(),
            tracked_paths: Mutex::default(),
            faults: Mutex::default(),
            refused: Mutex::default(),
            places: Mutex::default(),
            workspaces: Mutex::default(),
            layout: Mutex::default(),
            home_scanned: OnceLock::new(),
            catching_up: Mutex::default(),
        });
        inventory.layout_changes();
        inventory.scan(false, |scan| scan.stores());
        let scanning = inventory.clone();
        thread::Builder::new().name("home scan".into()).spawn(move || {
            scanning.scan(false, |scan| scan.root(&scanning.user.home));
            scanning.home_scanned.get_or_init(|| ());
        })?;
        Ok(inventory)
    }

    fn scan(&self, appeared: bool, work: impl FnOnce(&mut Scan)) {
        self.user.with_rights(|| work(&mut Scan::new(self, appeared)));
    }

    /// Scans a workspace, unless it is already being watched.
    pub fn add_workspace(&self, workspace: &Path) -> Result<()> {
        self.follow_layout(true);
        self.refused.lock().remove(workspace);
        let scanned = self.workspaces.lock().entry(workspace.into()).or_default().clone();
        let is_new = scanned.get().is_none();
        scanned.get_or_init(|| {
            let only_caller = self.catching_up.lock();
            let mut changed = self.layout_changes();
            changed.retain(|folder| !folder.starts_with(workspace));
            self.scan(true, |scan| changed.iter().for_each(|folder| scan.root(folder)));
            drop(only_caller);
            self.scan(false, |scan| {
                // Started in the home or above it, an agent has no project, and should not wait for the disk.
                if self.user.home.starts_with(workspace) {
                    _ = scan.folder(workspace)
                } else {
                    scan.root(workspace)
                }
            });
        });
        self.catch_up();
        self.check().inspect_err(|_| {
            // A session may be running in one that was there before.
            if is_new {
                self.workspaces.lock().remove(workspace);
                self.refused.lock().insert(workspace.into());
            }
        })
    }

    /// The home, and the workspaces that are not above it.
    fn roots(&self) -> Vec<PathBuf> {
        let projects =
            self.workspaces.lock().keys().filter(|path| !self.user.home.starts_with(path)).cloned().collect();
        [projects, vec![self.user.home.clone()]].concat()
    }

    /// Whether a scan comes by this path.
    pub(crate) fn searches(&self, path: &Path) -> bool {
        let is_skipped = |folder: &Path| self.policy.credentials().skips(folder);
        let is_below = |root: &PathBuf| {
            path.starts_with(root) && !path.ancestors().take_while(|it| it != root).any(is_skipped)
        };
        self.roots().iter().chain(self.policy.credentials().stores()).any(is_below)
    }

    /// Records the layout, and gives the folders that are not what they were.
    fn layout_changes(&self) -> Vec<PathBuf> {
        let roots = self.roots();
        let mounts = Mount::own().unwrap_or_default().into_iter();
        // These are endless or may hang, and none is searched unless it holds a root.
        let points = mounts
            .filter(|mount| !mount.is_fuse() && !matches!(&mount.filesystem[..], b"proc" | b"sysfs"))
            .map(|mount| mount.point);
        let below =
            points.filter(|point| roots.iter().any(|root| point.starts_with(root)) && self.searches(point));
        let folders: BTreeSet<PathBuf> = below.chain(roots.iter().cloned()).collect();
        // What was hidden under a mount shows when that goes.
        let gone: Vec<_> =
            self.layout.lock().keys().filter(|folder| !folders.contains(*folder)).cloned().collect();
        let identify = |folder: PathBuf| (folder.clone(), FileId::at(folder));
        let now: Layout = self.user.with_rights(|| folders.into_iter().map(identify).collect());
        let before = std::mem::replace(&mut *self.layout.lock(), now.clone());
        now.into_iter()
            .filter(|(folder, id)| before.get(folder) != Some(id))
            .map(|(folder, _)| folder)
            .chain(gone)
            .collect()
    }

    /// Scans whatever has been recreated, mounted or unmounted. `appeared` says that a session may have done it.
    pub fn follow_layout(&self, appeared: bool) {
        let _only_caller = self.catching_up.lock();
        let changed = self.layout_changes();
        if !changed.is_empty() {
            self.scan(appeared, |scan| {
                scan.stores();
                changed.iter().for_each(|folder| scan.root(folder));
            });
        }
    }

    /// Returns once every credential that exists now is covered.
    pub fn complete(&self) -> Result<()> {
        self.home_scanned.wait();
        self.follow_layout(true);
        let changed = self.user.with_rights(|| self.watches.lock().changed_unwatched());
        self.scan(true, |scan| changed.iter().for_each(|folder| scan.new_parts(folder)));
        self.catch_up();
        self.check()
    }

    fn check(&self) -> Result<()> {
        let (faults, refused) = (self.faults.lock().clone(), self.refused.lock().clone());
        let matters = |path: &Path| self.searches(path) || !refused.iter().any(|it| path.starts_with(it));
        faults
            .into_iter()
            .find(|(path, _)| matters(path))
            .map_or(Ok(()), |(_, why)| Err(anyhow::anyhow!(why)))
    }

    /// Judges every known file anew. Only while no session runs: one could otherwise disguise a
    /// credential by renaming it or by overwriting its first bytes.
    pub fn review(&self) {
        let before = std::mem::take(&mut *self.known.write());
        self.pins.lock().clear();
        self.places.lock().clear();
        self.tracked_paths.lock().clear();
        self.faults.lock().clear();
        self.scan(false, |scan| before.values().for_each(|credential| scan.file(&credential.path)));
        self.follow_layout(false);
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
        // The scan comes after all of these, so a file's creation covers the writes that follow it.
        events.dedup_by(|later, first| {
            let is_whole = first.mask.intersects(AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO);
            let is_change = (AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_CLOSE_WRITE).contains(later.mask);
            is_whole && is_change && (later.wd, &later.name) == (first.wd, &first.name)
        });
        let mut changes = Vec::new();
        for event in &events {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                changes.push(Change::Anything);
            }
            let change = |watch: &Watch| watch.change(event, self.policy.credentials());
            changes.extend(self.watches.lock().concerned_by(event).iter().filter_map(change));
        }
        if changes.is_empty() {
            return;
        }
        let mut seen = HashSet::new();
        self.scan(true, |scan| {
            for change in changes.iter().filter(|change| seen.insert(*change)) {
                match change {
                    Change::Anything => {
                        scan.stores();
                        self.roots().iter().for_each(|root| scan.root(root));
                    }
                    Change::Mode(path) => scan.if_unwatched(path),
                    Change::Folder(folder) => scan.subfolder(folder),
                    Change::File(file) => scan.file(file),
                    Change::Target(target) => {
                        if *target == self.user.home {
                            scan.stores();
                        }
                        scan.target(target);
                    }
                }
            }
        });
    }

    /// Judges one file that no scan may have come across.
    pub fn examine(&self, path: &Path) -> Result<()> {
        // Another scan may have listed the file and not yet protected it.
        let _only_caller = self.catching_up.lock();
        self.scan(true, |scan| scan.file(path));
        self.check()
    }

    /// For an open that a backend holds back only because of the file's real `path`. Gives the
    /// credential that is there now.
    pub fn examine_suspect(&self, path: &Path) -> Result<Option<Arc<Credential>>> {
        self.catch_up();
        let name = self.places.lock().get(path).cloned();
        let Some(name) = name.or_else(|| self.searches(path).then(|| path.into())) else { return Ok(None) };
        self.examine(&name)?;
        Ok(self.user.with_rights(|| FileId::at(path)).and_then(|file| self.get(file)))
    }

    /// Where a backend should look out for credentials that are not known yet.
    pub fn suspects(&self) -> Suspects {
        Suspects {
            names: self.policy.credentials().names().map(Into::into).collect(),
            paths: self.places.lock().keys().map(|path| path.to_string_lossy().into()).collect(),
        }
    }

    pub fn get(&self, file: FileId) -> Option<Arc<Credential>> {
        let known = self.known.read();
        known.get(&file).or_else(|| known.get(&file.pinned())).cloned()
    }

    /// The credentials below a folder that git tracks, and so shows without opening them.
    pub fn tracked_below(&self, folder: &Path) -> Vec<PathBuf> {
        let known = self.known.read();
        known
            .values()
            .filter(|it| it.tracked && it.path.starts_with(folder))
            .map(|it| it.path.clone())
            .collect()
    }

    pub fn files(&self) -> Vec<FileId> {
        self.known.read().keys().copied().collect()
    }

    /// Whether git tracks it at this moment. An index that `may_be_forged` has to know its content.
    pub fn is_tracked_now(&self, file: FileId, credential: &Credential, may_be_forged: bool) -> bool {
        self.user.with_rights(|| {
            FileId::at(&credential.path) == Some(file)
                && Reader::new(&self.user).tracks(&credential.path, may_be_forged.then_some(file))
        })
    }
}
