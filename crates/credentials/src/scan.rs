//! Walks folders for credentials, and leaves a watch on each so that new ones are noticed.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statfs::{FUSE_SUPER_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, statfs};
use taint_policy::{Candidate, CredentialRules};
use taint_reader::Reader;
use taint_system::file::{FileId, Handle, ShortPath};
use taint_system::text::plain;
use taint_wire::protocol::UNWATCHABLE;

use crate::watches::{Watch, Watches};
use crate::{Credential, Inventory, SAMPLE_BYTES};

/// One pass. It must run with the user's rights.
pub struct Scan<'a> {
    inventory: &'a Inventory,
    rules: &'a CredentialRules,
    reader: Reader<'a>,
    appeared: bool,
}

impl<'a> Scan<'a> {
    pub fn new(inventory: &'a Inventory, appeared: bool) -> Self {
        Self {
            inventory,
            rules: inventory.policy.credentials(),
            reader: Reader::new(&inventory.user),
            appeared,
        }
    }

    pub fn stores(&mut self) {
        self.rules.store_folders().iter().for_each(|folder| self.store_folder(folder, true));
        self.rules.stores().iter().for_each(|store| self.target(store));
    }

    /// Examines the files beside a store, unless they are watched already. Its subfolders may be huge caches.
    fn store_folder(&mut self, folder: &Path, even_if_watched: bool) {
        if folder.is_dir() && (self.watch(folder, Watch::Files(folder.into())) || even_if_watched) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.for_each(|entry| self.file(&entry.path()));
        }
    }

    /// The home, a workspace or a mount. Its name is watched too, since it may be made anew.
    pub fn root(&mut self, root: &Path) {
        if root.is_file() { self.file(root) } else { self.target(root) }
    }

    /// For a path whose mode has changed.
    pub fn if_unwatched(&mut self, path: &Path) {
        if self.inventory.watches.lock().is_unwatched(path) {
            self.stores();
            self.tree(path);
        } else {
            self.examine(path);
        }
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
        if let Some(folder) = self.rules.store_folders().iter().find(|it| target.parent() == Some(it)) {
            self.store_folder(folder, false);
        }
        if ShortPath::new(target).is_ok_and(|short| short.get().is_dir()) {
            self.tree(target)
        } else {
            self.examine(target)
        }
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
            if !self.inventory.watches.lock().is_unwatched(&child) {
                self.tree(&child);
            }
        }
    }

    /// Examines one folder's files. Returns the folders to enter, and the symlinks to follow.
    pub fn folder(&mut self, folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
        self.watch(folder, Watch::Folder(folder.into()));
        let (mut folders, mut links) = (Vec::new(), Vec::new());
        for entry in
            ShortPath::new(folder).and_then(|short| fs::read_dir(short.get())).into_iter().flatten().flatten()
        {
            let (path, Ok(kind)) = (folder.join(entry.file_name()), entry.file_type()) else { continue };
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
        let kind_at = |path: &Path| Some(statfs(&ShortPath::new(path).ok()?.get()).ok()?.filesystem_type());
        !self.rules.skips(folder)
            && kind_at(folder)
                .is_some_and(|kind| !is_virtual(kind) || folder.parent().and_then(kind_at) == Some(kind))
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
        let real_path = handle.real_path().ok();
        let is_own = [handle.metadata.uid(), 0].contains(&self.inventory.user.uid);
        let content = if candidate.needs_content() || !is_own {
            handle.read_start(SAMPLE_BYTES)
        } else {
            Ok(Vec::new())
        };
        // A link to a file that anyone may read must not slow the whole machine's opens of it.
        let is_borrowed = handle.metadata.uid() != self.inventory.user.uid
            && handle.metadata.mode() & 0o004 != 0
            && real_path.as_deref().is_some_and(|real| real != path);
        let kind = match &content {
            _ if is_borrowed
                && !handle
                    .read_start(SAMPLE_BYTES)
                    .is_ok_and(|content| Candidate::shows_secret(&content)) =>
            {
                None
            }
            Ok(content) => candidate.settle(content, false),
            // Its owner can make it readable at any moment.
            Err(_) => candidate.worst_case().filter(|_| is_own),
        };
        let Some(kind) = kind else { return };
        let may_be_forged = self.appeared && !self.inventory.tracked_paths.lock().contains(path);
        let tracked = self.reader.tracks(path, may_be_forged.then_some(file));
        if tracked && !self.appeared {
            self.inventory.tracked_paths.lock().insert(path.into());
        }
        let fixture_if_tracked =
            !in_store && content.is_ok_and(|content| candidate.settle(&content, true).is_none());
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
        let place = real_path.filter(|real| self.inventory.searches(real));
        self.inventory.places.lock().extend(place.clone().map(|real| (real, path.into())));
        if let Err(error) = (self.inventory.protect)(self.inventory, file, &handle, place.as_deref()) {
            let why = format!("{UNWATCHABLE} {}: {error:#}", plain(path.display()));
            self.inventory.faults.lock().insert(path.into(), why);
        }
        self.inventory.pins.lock().extend(is_pinned.then_some(handle));
    }

    fn watch(&self, folder: &Path, watch: Watch) -> bool {
        Watches::add(&self.inventory.watches, &self.inventory.inotify, folder, watch)
    }
}
