//! Works out which of the files that labelled sessions have written are still unreviewed.
//!
//! A file is reviewed once its content is in a commit that a person stands behind. A session can write any
//! reference, so one counts only if it was last changed while no labelled session was busy.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taint_policy::Effect;
use taint_system::file::read_regular;
use taint_system::time::Time;
use taint_wire::work::{Name, Unreviewed, Work, Written};

use crate::changed_files::{Changed, Search};
use crate::commits::{self, Reference};
use crate::git::{git_folders, hash_blob, top_of};

const MOST_REFERENCES: usize = 16;
const LARGEST_FILE: u64 = 64 << 20;
/// How long a commit that is checked out nowhere is remembered.
const COMMITS_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// In the order of a review. A file comes once for each session that has written it.
    pub files: Vec<Unreviewed>,
    /// What each record has to keep.
    pub left: Vec<Written>,
}

pub(crate) fn find(home: &Path, works: &[Work]) -> Findings {
    let mut findings = Findings::default();
    for work in works {
        let left = work.since().map(|since| Inquiry { home, works, work, since }.run(&mut findings.files));
        findings.left.push(left.unwrap_or_default());
    }
    findings.files.sort_by_cached_key(|file| (Effect::of(&file.name.path()), file.name.clone()));
    findings
}

/// What a file holds, or what a link says. None if it has gone. One that cannot be read is told by its time.
pub fn content_of(path: &Path) -> Option<Vec<u8>> {
    let file = path.symlink_metadata().ok().filter(|file| file.is_file() || file.is_symlink())?;
    let content = path
        .read_link()
        .map(|target| target.into_os_string().into_vec())
        .or_else(|_| read_regular(path, LARGEST_FILE));
    Some(content.unwrap_or_else(|_| format!("\0{:?}", Time::of_change(&file)).into()))
}

pub fn hash(content: &[u8]) -> String {
    hash_blob(content).map(|id| id.to_string()).unwrap_or_default()
}

/// A file's hash, and the one that git gives it where it converts line ends.
fn hashes_of(path: &Path) -> Option<[String; 2]> {
    let content = content_of(path)?;
    let (exact, converted) =
        (hash(&content), str::from_utf8(&content).ok().filter(|text| text.contains("\r\n")));
    Some([exact.clone(), converted.map_or(exact, |text| hash(text.replace("\r\n", "\n").as_bytes()))])
}

struct Inquiry<'a> {
    home: &'a Path,
    works: &'a [Work],
    work: &'a Work,
    since: Time,
}

impl Inquiry<'_> {
    fn is_a_persons(&self, reference: &Reference) -> bool {
        !self.works.iter().any(|work| work.was_busy(reference.changed))
    }

    /// The commits that need no review, with the one to compare with first. Then those that a person has made since.
    fn trusted(&self, top: &Path) -> (Vec<String>, Vec<String>) {
        let references =
            commits::references(top).into_iter().filter(|reference| self.is_a_persons(reference));
        let (mut trusted, others): (Vec<_>, Vec<_>) =
            references.partition(|it| it.changed < self.since || it.name.starts_with("refs/remotes/"));
        trusted.truncate(MOST_REFERENCES);
        let baseline =
            self.work.baseline.commit.iter().filter(|_| {
                git_folders(top).map(|it| it.0) == git_folders(&self.work.workspace).map(|it| it.0)
            });
        let pushed = self.works.iter().rev().flat_map(|work| &work.pushed).take(4 * MOST_REFERENCES);
        let made = others
            .into_iter()
            .filter(|it| it.is_by_commit)
            .take(MOST_REFERENCES)
            .map(|it| it.commit)
            .collect();
        (baseline.chain(trusted.iter().map(|it| &it.commit)).chain(pushed).cloned().collect(), made)
    }

    fn search(&self) -> Vec<Changed> {
        let base_of = |top: &Path| self.trusted(top).0.into_iter().next();
        let search = |folder: &PathBuf| {
            // A later change by someone else does not undo the session's. Only its workspace is taken to be its own.
            let is_recent = |time| {
                if *folder == self.work.workspace { time >= self.since } else { self.work.was_busy(time) }
            };
            let mut search =
                Search { home: self.home, is_recent: &is_recent, base_of: &base_of, found: Vec::new() };
            search.run(folder);
            search.found
        };
        let settings = git_folders(&self.work.workspace)
            .map(|(shared, _)| Changed { path: shared.join("config"), is_ignored: false });
        self.work.folders.iter().flat_map(search).chain(settings).collect()
    }

    fn commits_made(&self) -> BTreeSet<(Name, String)> {
        let top = &self.work.workspace;
        let is_its_own =
            |it: &Reference| it.name.starts_with("refs/heads/") && self.work.was_busy(it.changed);
        let tips: Vec<_> =
            commits::references(top).into_iter().filter(is_its_own).map(|it| it.commit).collect();
        let changes =
            if tips.is_empty() { Vec::new() } else { commits::changes(top, &tips, &self.trusted(top).0) };
        changes.into_iter().map(|(path, hash)| (Name::of(&path), hash)).collect()
    }

    fn run(&self, unreviewed: &mut Vec<Unreviewed>) -> Written {
        let (changed, committed) = match &self.work.written {
            None => (self.search(), self.commits_made()),
            Some(Written { files, committed }) => (
                files.iter().map(|name| Changed { path: name.path(), is_ignored: false }).collect(),
                committed.clone(),
            ),
        };
        // For each repository and file: whether it was changed in place and is ignored, and the contents committed.
        let mut repositories =
            BTreeMap::<Option<PathBuf>, BTreeMap<PathBuf, (Option<bool>, Vec<String>)>>::new();
        let facts = changed.into_iter().map(|it| (it.path, Some(it.is_ignored), None));
        for (path, is_ignored, hash) in
            facts.chain(committed.into_iter().map(|(name, hash)| (name.path(), None, Some(hash))))
        {
            let file =
                repositories.entry(top_of(&path).map(Into::into)).or_default().entry(path).or_default();
            file.0 = file.0.or(is_ignored);
            file.1.extend(hash);
        }
        let mut left = Written::default();
        for (top, files) in repositories {
            let (trusted, made) = top.as_deref().map(|top| self.trusted(top)).unwrap_or_default();
            let top = top.unwrap_or_default();
            let paths: Vec<_> = files.keys().map(|path| path.strip_prefix(&top).unwrap_or(path)).collect();
            for ((path, (is_ignored, committed)), hashes) in
                files.iter().zip(commits::hashes(&top, &[&trusted[..], &made].concat(), &paths))
            {
                let (name, (in_trusted, in_made)) = (Name::of(path), hashes.split_at(trusted.len()));
                let is_settled = |hash: &String| {
                    // A person who commits on top of the session's commit has not committed its files.
                    let commits =
                        in_trusted.iter().chain(in_made.iter().filter(|_| !committed.contains(hash)));
                    commits.flatten().chain(self.work.accepted.get(&name)).any(|known| known == hash)
                };
                let open = committed
                    .iter()
                    .filter(|hash| !is_settled(hash) && self.since.within(Time::now(), COMMITS_KEPT));
                left.committed.extend(open.map(|hash| (name.clone(), hash.clone())));
                let counts = is_ignored
                    .is_some_and(|is_ignored| !is_ignored || in_trusted.iter().any(Option::is_some));
                let Some(now) = (counts || !committed.is_empty()).then(|| hashes_of(path)).flatten() else {
                    continue;
                };
                if (counts || now.iter().any(|hash| committed.contains(hash)))
                    && !now.iter().any(is_settled)
                    && !self.is_origin_as_before(path)
                {
                    left.files.insert(name.clone());
                    let ([content, _], before) = (now, trusted.first().cloned());
                    unreviewed.push(Unreviewed { name, content, before, session: self.work.session.clone() });
                }
            }
        }
        left
    }

    /// Of a repository's settings, only those about `origin` need a review.
    fn is_origin_as_before(&self, path: &Path) -> bool {
        let workspace = &self.work.workspace;
        path.ends_with("config")
            && git_folders(workspace).is_some_and(|(shared, _)| path.parent() == Some(&shared))
            && commits::origin_digest(workspace) == self.work.baseline.origin
    }
}
