//! Works out which of the files that labelled sessions have written are still unreviewed.
//!
//! A file is reviewed once its content is in a commit that a person stands behind. A session can write any
//! reference, so one counts only if it was last changed while no labelled session was busy.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taint_policy::Effect;
use taint_system::file::read_regular;
use taint_system::time::Time;
use taint_wire::work::{Content, Name, Unreviewed, Work, Written};

use crate::changed_files::{Changed, Search};
use crate::commits::{self, Reference};
use crate::git::{git_folders, object_id, top_of};

const MOST_REFERENCES: usize = 16;
const LARGEST_FILE: u64 = 64 << 20;
/// How long a content is remembered that a checkout or `git stash pop` may bring back.
const CONTENTS_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// In the order of a review. A file comes once for each session that has written it.
    pub files: Vec<Unreviewed>,
    /// What each record has to keep.
    pub left: Vec<Written>,
}

pub(crate) fn find(home: &Path, works: &[Work]) -> Findings {
    let (mut findings, known) = (Findings::default(), &Known::default());
    for work in works {
        let left =
            work.since().map(|since| Inquiry { home, works, work, since, known }.run(&mut findings.files));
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
    Some(
        content
            .unwrap_or_else(|error| format!("{error:#} (changed at {:?})\n", Time::of_change(&file)).into()),
    )
}

pub fn hash(content: &[u8]) -> String {
    object_id("blob", content).map(|id| id.to_string()).unwrap_or_default()
}

/// A file's hash, and the one that git gives it where it converts line ends.
fn hashes_of(path: &Path) -> Option<[String; 2]> {
    let content = content_of(path)?;
    let (exact, converted) =
        (hash(&content), str::from_utf8(&content).ok().filter(|text| text.contains("\r\n")));
    Some([exact.clone(), converted.map_or(exact, |text| hash(text.replace("\r\n", "\n").as_bytes()))])
}

/// A file's hash in each of some commits.
type Hashes = [Option<String>];

#[derive(Default)]
struct Facts {
    /// None unless it was changed in place.
    is_ignored: Option<bool>,
    contents: Vec<Content>,
}

/// Sessions in one workspace ask about the same files.
#[derive(Default)]
struct Known {
    /// The repository that each folder is in.
    tops: RefCell<HashMap<PathBuf, Option<PathBuf>>>,
    hashes: RefCell<HashMap<PathBuf, Option<[String; 2]>>>,
}

impl Known {
    fn top_of(&self, file: &Path) -> Option<PathBuf> {
        self.tops
            .borrow_mut()
            .entry(file.parent()?.into())
            .or_insert_with(|| top_of(file).map(Into::into))
            .clone()
    }

    fn hashes_of(&self, file: &Path) -> Option<[String; 2]> {
        self.hashes.borrow_mut().entry(file.into()).or_insert_with(|| hashes_of(file)).clone()
    }
}

struct Inquiry<'a> {
    known: &'a Known,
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
            commits::references(top).into_iter().filter(|it| self.is_a_persons(it) && it.is_branch());
        let (mut trusted, others): (Vec<_>, Vec<_>) = references
            .partition(|it| it.changed < self.since || it.name.starts_with("refs/remotes/") && !it.is_packed);
        trusted.truncate(MOST_REFERENCES);
        let baseline =
            self.work.baseline.commit.iter().filter(|_| {
                git_folders(top).map(|it| it.0) == git_folders(&self.work.workspace).map(|it| it.0)
            });
        let pushed =
            self.works.iter().rev().flat_map(|work| work.on_origin.iter().rev()).take(4 * MOST_REFERENCES);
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
            let mut search = Search {
                home: self.home,
                place: folder,
                is_recent: &is_recent,
                base_of: &base_of,
                found: Vec::new(),
            };
            search.run();
            search.found
        };
        let settings = git_folders(&self.work.workspace)
            .map(|(shared, _)| Changed { path: shared.join("config"), is_ignored: false });
        self.work.folders.iter().flat_map(search).chain(settings).collect()
    }

    fn commits_made(&self) -> BTreeSet<Content> {
        let top = &self.work.workspace;
        let is_its_own =
            |it: &Reference| !it.name.starts_with("refs/remotes/") && self.work.was_busy(it.changed);
        let tips: Vec<_> =
            commits::references(top).into_iter().filter(is_its_own).map(|it| it.commit).collect();
        let changes =
            if tips.is_empty() { Vec::new() } else { commits::changes(top, &tips, &self.trusted(top).0) };
        changes
            .into_iter()
            .map(|(path, hash)| Content { name: Name::of(&path), hash, is_committed: true })
            .collect()
    }

    /// By repository and path.
    fn files(&self) -> BTreeMap<Option<PathBuf>, Vec<(PathBuf, Facts)>> {
        let (changed, contents) = match &self.work.written {
            None => (self.search(), self.commits_made()),
            Some(Written { files, contents }) => (
                files.iter().map(|name| Changed { path: name.path(), is_ignored: false }).collect(),
                contents.clone(),
            ),
        };
        let mut files = HashMap::<PathBuf, Facts>::new();
        changed.into_iter().for_each(|it| files.entry(it.path).or_default().is_ignored = Some(it.is_ignored));
        contents.into_iter().for_each(|it| files.entry(it.name.path()).or_default().contents.push(it));
        let mut repositories = BTreeMap::<_, Vec<_>>::new();
        files.into_iter().for_each(|(path, facts)| {
            repositories.entry(self.known.top_of(&path)).or_default().push((path, facts))
        });
        repositories
    }

    fn run(&self, unreviewed: &mut Vec<Unreviewed>) -> Written {
        let mut left = Written::default();
        for (top, files) in self.files() {
            let (mut trusted, made) = top.as_deref().map(|top| self.trusted(top)).unwrap_or_default();
            let mut seen = BTreeSet::new();
            trusted.retain(|commit| seen.insert(commit.clone()));
            let top = top.unwrap_or_default();
            let paths: Vec<_> =
                files.iter().map(|(path, _)| path.strip_prefix(&top).unwrap_or(path)).collect();
            for ((path, facts), hashes) in
                files.iter().zip(commits::hashes(&top, &[&trusted[..], &made].concat(), &paths))
            {
                if let Some(content) = self.judge(path, facts, hashes.split_at(trusted.len()), &mut left) {
                    let (name, before, session) =
                        (Name::of(path), trusted.first().cloned(), self.work.session.clone());
                    left.files.insert(name.clone());
                    unreviewed.push(Unreviewed { name, content, before, session });
                }
            }
        }
        left
    }

    /// Gives the file's hash if it is unreviewed, and adds to `left` the contents that still would be.
    fn judge(
        &self,
        path: &Path,
        Facts { is_ignored, contents }: &Facts,
        (in_trusted, in_made): (&Hashes, &Hashes),
        left: &mut Written,
    ) -> Option<String> {
        let name = Name::of(path);
        let is_settled = |hash: &String| {
            // A person who commits on top of the session's commit has not committed its files.
            let is_committed = contents.iter().any(|it| it.is_committed && it.hash == *hash);
            let commits = in_trusted.iter().chain(in_made.iter().filter(|_| !is_committed));
            commits.flatten().chain(self.work.accepted.get(&name)).any(|known| known == hash)
        };
        let open: Vec<_> = contents.iter().filter(|it| !is_settled(&it.hash)).collect();
        let is_remembered = self.since.within(Time::now(), CONTENTS_KEPT);
        left.contents.extend(open.iter().filter(|_| is_remembered).map(|it| (*it).clone()));
        let is_searched = self.work.written.is_none();
        // Once a person has committed what the session left, later changes are their own.
        let counts = is_ignored
            .is_some_and(|is_ignored| !is_ignored || in_trusted.iter().any(Option::is_some))
            && (is_searched || contents.is_empty() || !open.is_empty());
        let now = (counts || !open.is_empty()).then(|| self.known.hashes_of(path))??;
        let is_back = open.iter().any(|it| now.contains(&it.hash));
        ((counts || is_back) && !now.iter().any(is_settled) && !self.is_origin_as_before(path))
            .then_some(())?;
        let [exact, converted] = now;
        left.contents.extend((is_searched && !is_back).then_some(Content {
            name,
            hash: converted,
            is_committed: false,
        }));
        Some(exact)
    }

    /// Of a repository's settings, only those about `origin` need a review.
    fn is_origin_as_before(&self, path: &Path) -> bool {
        let workspace = &self.work.workspace;
        path.ends_with("config")
            && git_folders(workspace).is_some_and(|(shared, _)| path.parent() == Some(&shared))
            && commits::origin_digest(workspace) == self.work.baseline.origin
    }
}
