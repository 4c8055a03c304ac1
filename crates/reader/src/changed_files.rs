//! Finds the files that have changed since some time, other than build output and caches.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use taint_policy::Effect;
use taint_system::time::Time;

use crate::commits;

/// With no repository to say so, these hold what was installed or built.
const BUILT: [&str; 6] = ["node_modules", "__pycache__", "site-packages", ".venv", ".gradle", ".next"];
const MARKS_OF_BUILT: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// They are often ignored as a whole, and hold instructions and worktrees.
const AGENTS_FOLDERS: [&str; 4] = [".claude", ".codex", ".cursor", ".gemini"];

pub(crate) struct Search<'a> {
    pub home: &'a Path,
    /// A folder, or a single file.
    pub place: &'a Path,
    pub is_recent: &'a dyn Fn(Time) -> bool,
    /// The commit that says what the repository at some folder tracks.
    pub base_of: &'a dyn Fn(&Path) -> Option<String>,
    pub found: Vec<Changed>,
}

pub(crate) struct Changed {
    pub path: PathBuf,
    /// It counts only if git tracks it.
    pub is_ignored: bool,
}

/// What holds in one repository.
#[derive(Default)]
struct Scope {
    /// The innermost last.
    ignores: Vec<Gitignore>,
    /// No rule that a session writes can hide these.
    tracked_folders: HashSet<PathBuf>,
}

impl Scope {
    fn read_ignores(&mut self, folder: &Path, file: &Path) {
        let mut rules = GitignoreBuilder::new(folder);
        if file.is_file() && rules.add(file).is_none() {
            self.ignores.extend(rules.build());
        }
    }

    fn is_ignored(&self, path: &Path, is_folder: bool) -> bool {
        self.ignores
            .iter()
            .rev()
            .map(|rules| rules.matched(path, is_folder))
            .find(|it| !it.is_none())
            .is_some_and(|it| it.is_ignore())
    }
}

impl Search<'_> {
    pub fn run(&mut self) {
        let place = self.place;
        if place.is_dir() {
            self.folder(place, &mut Scope::default(), false)
        } else if self.has_changed(place) {
            self.found.push(Changed { path: place.into(), is_ignored: false })
        }
    }

    fn has_changed(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|file| (self.is_recent)(Time::of_change(&file)))
    }

    fn repository(&self, top: &Path) -> Scope {
        let mut scope = Scope::default();
        scope.tracked_folders.extend(
            (self.base_of)(top).into_iter().flat_map(|base| commits::folders(top, &base)).chain([top.into()]),
        );
        scope.read_ignores(top, &self.home.join(".config/git/ignore"));
        // Nobody would see a change to it.
        if let excluded = top.join(".git/info/exclude")
            && !self.has_changed(&excluded)
        {
            scope.read_ignores(top, &excluded);
        }
        scope
    }

    fn folder(&mut self, folder: &Path, scope: &mut Scope, is_ignored: bool) {
        let entries: Vec<_> = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| (entry.file_name(), entry))
            .collect();
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        let mut own_scope = has(".git").then(|| self.repository(folder));
        let (is_ignored, scope) = (is_ignored && own_scope.is_none(), own_scope.as_mut().unwrap_or(scope));
        let (is_tracked, depth) = (scope.tracked_folders.contains(folder), scope.ignores.len());
        let is_agents = || folder.iter().any(|name| AGENTS_FOLDERS.iter().any(|agents| name == *agents));
        let is_built =
            !is_tracked && folder != self.place && MARKS_OF_BUILT.into_iter().any(has) && !is_agents();
        let is_ignored = is_ignored || is_built;
        if has(".gitignore") {
            scope.read_ignores(folder, &folder.join(".gitignore"));
        }
        for (name, entry) in &entries {
            let (is_one_of, Ok(kind)) =
                (|names: &[&str]| names.iter().any(|it| name == it), entry.file_type())
            else {
                continue;
            };
            // The hidden entries of a home are closed, or are caches.
            if name == ".git"
                || folder == self.home
                    && name.as_encoded_bytes().starts_with(b".")
                    && !is_one_of(&[".gitignore"])
            {
                continue;
            }
            if kind.is_dir() && (!is_built || is_one_of(&AGENTS_FOLDERS)) {
                let path = entry.path();
                let is_left_out = !scope.tracked_folders.contains(&path)
                    && (is_one_of(&BUILT) || scope.is_ignored(&path, true) || path == self.home.join("go"));
                if !is_left_out
                    || is_one_of(&AGENTS_FOLDERS)
                    || is_one_of(&["worktrees", ".worktrees"])
                    || is_ignored && !is_one_of(&BUILT)
                {
                    self.folder(&path, scope, is_ignored || is_left_out);
                }
            } else if (kind.is_file() || kind.is_symlink())
                && entry.metadata().is_ok_and(|file| (self.is_recent)(Time::of_change(&file)))
            {
                let path = entry.path();
                let always_counts =
                    || is_tracked && name == ".gitignore" || Effect::of(&path) <= Effect::Configures;
                self.found.push(Changed {
                    is_ignored: (is_ignored || scope.is_ignored(&path, false)) && !always_counts(),
                    path,
                });
            }
        }
        scope.ignores.truncate(depth);
    }
}
