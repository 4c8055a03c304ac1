//! What protected files hold in the commits that the session did not write.
//!
//! The session can write every file of the object store, and git does not check an object against its name.
//! So the walk starts from names that were learned in time, and checks each object on its way.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ChildStdout;

use anyhow::{Context, Result, ensure};
use gix_hash::ObjectId;
use taint_reader::git::object_id;

use crate::git::{Git, Running};

const MOST_COMMITS: usize = 20_000;
const LARGEST_OBJECT: usize = 16 << 20;
const ID_BYTES: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub blob: ObjectId,
    pub is_executable: bool,
}

impl Version {
    pub fn of(content: &[u8], mode: u32) -> Option<Self> {
        Some(Self { blob: object_id("blob", content)?, is_executable: mode & 0o100 != 0 })
    }

    /// None for all but a regular file's entry in a tree.
    pub fn in_tree(mode: &[u8], blob: ObjectId) -> Option<Self> {
        mode.starts_with(b"100").then_some(Self { blob, is_executable: mode == b"100755" })
    }
}

/// Paths start at the top of the repository.
#[derive(Default)]
pub struct History {
    unread: VecDeque<ObjectId>,
    commits: HashSet<ObjectId>,
    trees: HashSet<(PathBuf, ObjectId)>,
    versions: BTreeMap<PathBuf, HashSet<Version>>,
    /// What an earlier session has committed, and nobody has reviewed.
    pub unreviewed: HashSet<ObjectId>,
}

impl History {
    /// Trusts every commit that a reference or its log leads to at this moment.
    pub fn up_to_now(git: &Git) -> Self {
        let tips = git.text(&["rev-list", "--no-walk", "--all", "--reflog"]).unwrap_or_default();
        Self { unread: tips.lines().filter_map(|tip| tip.parse().ok()).collect(), ..Self::default() }
    }

    /// Trusts this commit too, and its ancestors.
    pub fn add_tip(&mut self, tip: &str) {
        tip.parse().into_iter().for_each(|tip| self.unread.push_front(tip));
    }

    /// Has every commit read again, for other paths.
    pub fn start_over(&mut self) {
        self.trees.clear();
        self.commits.drain().for_each(|commit| self.unread.push_front(commit));
    }

    pub fn add_version(&mut self, path: &Path, version: Version) {
        self.versions.entry(path.into()).or_default().insert(version);
    }

    pub fn has_version(&self, path: &Path, version: Version) -> bool {
        self.versions.get(path).is_some_and(|versions| versions.contains(&version))
            && !self.unreviewed.contains(&version.blob)
    }

    /// Whether a file has been at `path`, or below it.
    pub fn has_path(&self, path: &Path) -> bool {
        let mut from = self.versions.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from.next().is_some_and(|(file, _)| file.starts_with(path))
    }

    /// Reads on, newest commits first, until `is_found`. It looks only at what is in `roots`.
    pub fn search(&mut self, git: &Git, roots: &[PathBuf], is_found: impl Fn(&Self) -> bool) -> bool {
        if !is_found(self)
            && !self.unread.is_empty()
            && let Ok(mut objects) = Objects::new(git)
        {
            while !is_found(self)
                && self.commits.len() < MOST_COMMITS
                && let Some(commit) = self.unread.pop_front()
            {
                // git is out of time. The next search goes on from here.
                if self.read_commit(&mut objects, roots, commit).is_err() {
                    self.unread.push_back(commit);
                    break;
                }
            }
        }
        is_found(self)
    }

    fn read_commit(&mut self, objects: &mut Objects, roots: &[PathBuf], id: ObjectId) -> Result<()> {
        if self.commits.contains(&id) {
            return Ok(());
        }
        let Some(commit) = objects.read("commit", id)? else { return Ok(()) };
        for line in commit.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty()) {
            let named = |key: &[u8]| ObjectId::from_hex(line.strip_prefix(key)?).ok();
            if let Some(tree) = named(b"tree ") {
                self.read_tree(objects, roots, PathBuf::new(), tree)?;
            }
            self.unread.extend(named(b"parent "));
        }
        self.commits.insert(id);
        Ok(())
    }

    fn read_tree(
        &mut self,
        objects: &mut Objects,
        roots: &[PathBuf],
        at: PathBuf,
        id: ObjectId,
    ) -> Result<()> {
        let key = (at, id);
        if self.trees.contains(&key) || key.0.as_os_str().len() > 1024 {
            return Ok(());
        }
        let Some(tree) = objects.read("tree", id)? else { return Ok(()) };
        let mut rest = &tree[..];
        while let Some((mode, name, id)) = next_entry(&mut rest) {
            let path = key.0.join(OsStr::from_bytes(name));
            let is_within = roots.iter().any(|root| path.starts_with(root));
            if mode == b"40000" && (is_within || roots.iter().any(|root| root.starts_with(&path))) {
                self.read_tree(objects, roots, path, id)?;
            } else if let Some(version) = Version::in_tree(mode, id).filter(|_| is_within) {
                self.add_version(&path, version);
            }
        }
        self.trees.insert(key);
        Ok(())
    }
}

/// A tree is a list of `MODE NAME\0ID`.
fn next_entry<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8], ObjectId)> {
    let mut until = |end: u8| {
        let length = rest.iter().position(|&byte| byte == end)?;
        Some(&rest.split_off(..=length)?[..length])
    };
    let (mode, name) = (until(b' ')?, until(0)?);
    Some((mode, name, rest.split_off(..ID_BYTES)?.try_into().ok()?))
}

struct Objects {
    git: Running,
    output: BufReader<ChildStdout>,
}

impl Objects {
    fn new(git: &Git) -> Result<Self> {
        let mut git = git.start(["cat-file", "--batch"])?;
        Ok(Self { output: BufReader::new(git.child.stdout.take().context("git has no output")?), git })
    }

    /// None if it is missing or forged.
    fn read(&mut self, kind: &str, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let input = self.git.child.stdin.as_mut().context("git has no input")?;
        input.write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        ensure!(self.output.read_line(&mut header)? > 0, "git has ended");
        let Some(size) = header.split_whitespace().nth(2) else { return Ok(None) };
        let size: usize = size.parse()?;
        ensure!(size <= LARGEST_OBJECT, "an object is too large");
        let mut content = vec![0; size + 1];
        self.output.read_exact(&mut content)?;
        content.pop();
        Ok((object_id(kind, &content) == Some(id)).then_some(content))
    }
}
