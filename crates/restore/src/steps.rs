//! Judges each step by which a program replaces a protected file, and carries out its writes.

use std::collections::HashMap;
use std::fs::{File, OpenOptions, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use taint_enforce::resolved_doors::ResolvedDoors;
use taint_policy::doors::{Change, DoorVerdict, Errand};
use taint_rules::Role;
use taint_system::file::{Handle, read_bounded, read_regular};
use taint_system::process::{Identity, Process};
use taint_wire::rules::Enforcement;
use taint_wire::supervisor::Step;

use crate::OriginTip;
use crate::forecast::{Outcome, subcommand};
use crate::git::Git;
use crate::history::{History, Version};

const LARGEST_FILE: u64 = 8 << 20;
const MOST_DRAFTS: usize = 32;
/// Programs write a file in multiples of this, until its last piece.
const PIECE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Work {
    pub history: History,
    /// The doors, and what they were resolved from.
    pub doors: Option<(Enforcement, ResolvedDoors)>,
    /// The protected paths in the workspace, from its top.
    pub roots: Vec<PathBuf>,
    /// The content and mode that a file had when it was last removed or emptied.
    earlier: HashMap<PathBuf, (Vec<u8>, u32)>,
    drafts: HashMap<PathBuf, Draft>,
    /// The last git that was let begin. It may take the index's lock many times.
    pub begun: Option<Identity>,
}

struct Draft {
    writer: Identity,
    content: Vec<u8>,
    /// How much of it the file has.
    placed: usize,
}

impl Draft {
    /// A program writes one file at a time.
    fn may_go_on_beside(&self, writer: Identity) -> bool {
        self.writer != writer && self.writer.is_alive()
    }
}

pub struct Task<'a> {
    pub git: &'a Git,
    pub work: &'a mut Work,
    pub origin: OriginTip<'a>,
}

impl Task<'_> {
    /// Asks origin only when the commits that are known do not do.
    fn finds(&mut self, is_found: impl Fn(&History) -> bool) -> bool {
        let Work { history, roots, .. } = &mut self.work;
        history.search(self.git, roots, &is_found)
            || (self.origin)().is_some_and(|tip| {
                history.add_tip(&tip);
                history.search(self.git, roots, &is_found)
            })
    }

    fn is_tracked(&mut self, inside: &Path) -> bool {
        !self.git.is_policy(inside) && self.finds(|history| history.has_path(inside))
    }

    pub fn could_reach(&mut self, inside: &Path, outcome: Outcome) -> bool {
        let is_there =
            || self.git.user.with_rights(|| self.git.workspace.join(inside).symlink_metadata().is_ok());
        match outcome {
            Outcome::Nothing => !is_there() || self.is_tracked(inside),
            Outcome::File(version) => {
                self.is_tracked(inside) && self.finds(|it| it.has_version(inside, version))
            }
            Outcome::Unknown => false,
        }
    }

    /// The workspace's file of which `path`, in a repository in an open folder elsewhere, would be a copy.
    fn original(&self, path: &Path) -> Option<Vec<u8>> {
        let (enforcement, doors) = self.work.doors.as_ref()?;
        let top = path.ancestors().find(|folder| folder.ends_with(".git"))?.parent()?;
        let verdict = doors.judge(enforcement.rules.state, Role::Tool, top, None, Change::Write);
        (verdict == DoorVerdict::Open && !top.starts_with(&self.git.workspace)).then_some(())?;
        let original = self.git.workspace.join(path.strip_prefix(top).ok()?);
        self.git.user.with_rights(|| read_regular(&original, LARGEST_FILE).ok())
    }

    pub fn take_step(&mut self, process: Process, errand: Errand, path: &Path, step: &Step) -> Result<bool> {
        let inside = self.git.inside(path);
        let is_in_reach = match (errand, step) {
            (_, Step::Write(bytes)) => return self.write(errand, path, bytes),
            (Errand::Checkout, Step::Remove) if subcommand(&process.arguments()).0 == "rm" => false,
            // Only an empty one goes, and nothing else can take its place.
            (Errand::Checkout, Step::RemoveFolder) => inside.is_some(),
            (Errand::Checkout, Step::Remove | Step::MakeFolder | Step::Create) => {
                inside.is_some_and(|inside| self.is_tracked(inside))
            }
            (Errand::Copy, Step::Create) => self.original(path).is_some(),
            (Errand::Copy | Errand::Husky, Step::SetMode) => self.work.drafts.contains_key(path),
            (Errand::Husky, Step::Create) => self.work.earlier.contains_key(path),
            (Errand::Husky, Step::Open | Step::Empty | Step::Remove) => {
                inside.is_some_and(|inside| inside.starts_with(".husky"))
            }
            _ => false,
        };
        if is_in_reach && matches!(step, Step::Remove | Step::Empty) {
            self.remember(path)?;
        }
        if is_in_reach && matches!(step, Step::Create | Step::Empty) {
            let writer = process.identity()?;
            self.work.drafts.retain(|_, draft| draft.may_go_on_beside(writer));
            ensure!(self.work.drafts.len() < MOST_DRAFTS, "too many files are being written");
            self.work.drafts.insert(path.into(), Draft { writer, content: Vec::new(), placed: 0 });
        }
        if is_in_reach && *step == Step::Empty {
            self.open(path, File::options().write(true))?.set_len(0)?;
        }
        Ok(is_in_reach)
    }

    /// What a protected file has held, it may hold again: `git stash pop` brings back the user's edit.
    fn remember(&mut self, path: &Path) -> Result<()> {
        // The file was made empty a moment ago, and what it held before is what counts.
        if self.work.drafts.remove(path).is_some_and(|draft| draft.placed == 0)
            && self.work.earlier.contains_key(path)
        {
            return Ok(());
        }
        let file = self.open(path, File::options().read(true))?;
        let (mode, content) = (file.metadata()?.mode(), read_bounded(file, LARGEST_FILE)?);
        if let Some((inside, version)) = self.git.inside(path).zip(Version::of(&content, mode)) {
            self.work.history.add_version(inside, version);
        }
        self.work.earlier.insert(path.into(), (content, mode));
        Ok(())
    }

    fn write(&mut self, errand: Errand, path: &Path, bytes: &[u8]) -> Result<bool> {
        if bytes.is_empty() {
            return Ok(self.work.drafts.contains_key(path));
        }
        let Some(mut draft) = self.work.drafts.remove(path) else { return Ok(false) };
        let file = self.open(path, File::options().write(true))?;
        let found = file.metadata()?;
        ensure!(found.len() == draft.placed as u64, "another file has taken the name");
        draft.content.extend(bytes);
        let may_go_on =
            bytes.len().is_multiple_of(PIECE_BYTES) && (draft.content.len() as u64) < LARGEST_FILE;
        let is_known = match errand {
            Errand::Copy => self.original(path).as_ref() == Some(&draft.content),
            Errand::Husky => {
                self.work.earlier.get(path).is_some_and(|(content, _)| *content == draft.content)
            }
            Errand::Checkout => {
                let (Some(inside), Some(version)) =
                    (self.git.inside(path), Version::of(&draft.content, found.mode()))
                else {
                    return Ok(false);
                };
                let origin = if may_go_on { &|| None } else { self.origin };
                Task { git: self.git, work: self.work, origin }.finds(|it| it.has_version(inside, version))
            }
        };
        if is_known {
            file.write_all_at(&draft.content, 0)?;
            draft.placed = draft.content.len();
        } else if !may_go_on {
            return self.undo(path, &file, errand).map(|()| false);
        }
        self.work.drafts.insert(path.into(), draft);
        Ok(true)
    }

    /// Leaves things as they were before the file was made anew.
    fn undo(&mut self, path: &Path, file: &File, errand: Errand) -> Result<()> {
        file.set_len(0)?;
        match self.work.earlier.get(path) {
            Some((content, mode)) => {
                file.write_all_at(content, 0)?;
                self.git.user.with_rights(|| file.set_permissions(Permissions::from_mode(*mode)))?;
            }
            // Only in the workspace are the folders on the way beyond the session's reach.
            None if errand == Errand::Checkout => self.git.user.with_rights(|| std::fs::remove_file(path))?,
            None => {}
        }
        Ok(())
    }

    /// A regular file, by a path with no links. The service's unit leaves us no `openat2`.
    fn open(&self, path: &Path, options: &mut OpenOptions) -> Result<File> {
        self.git.user.with_rights(|| {
            let file = Handle::new(path)?;
            ensure!(file.real_path()? == path, "a link leads there");
            // Non-blocking, or the holder of a lease could keep us waiting.
            Ok(options.custom_flags(libc::O_NONBLOCK).open(file.path())?)
        })
    }
}
