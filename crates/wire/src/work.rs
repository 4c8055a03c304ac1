//! What a session has written while it held `untrusted`, and which of it nobody has reviewed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use taint_system::text::{digest, list, quoted};
use taint_system::time::Time;

use crate::session::Source;

/// One session's record. It is kept for as long as something in it is unreviewed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub session: String,
    pub workspace: PathBuf,
    /// The workspace, and the other places where it can write what lasts.
    pub folders: BTreeSet<PathBuf>,
    pub sources: Vec<Source>,
    /// As in [`crate::session::History`].
    pub project: Option<String>,
    /// When it could write. None for an end that has not come.
    pub busy: Vec<(Time, Option<Time>)>,
    pub baseline: Baseline,
    /// The commits that it was allowed to push, and those that it has seen on origin's default branch. The latest is last.
    pub on_origin: Vec<String>,
    /// The contents that a person has accepted, by git's hash.
    pub accepted: BTreeMap<Name, String>,
    /// None until it has ended. Until then the folders have to be searched.
    pub written: Option<Written>,
}

/// The workspace's repository before the session could write.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub commit: Option<String>,
    /// A digest of the settings that say where `origin` is.
    pub origin: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub files: BTreeSet<Name>,
    /// What it has left in them, committed or stashed.
    pub contents: BTreeSet<Content>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    pub name: Name,
    pub hash: String,
    pub is_committed: bool,
}

/// A path as text. A session chooses it, so it need not be UTF-8.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

#[derive(Clone, Serialize, Deserialize)]
pub struct Unreviewed {
    pub name: Name,
    /// git's hash of what it holds now.
    pub content: String,
    /// The commit to compare it with.
    pub before: Option<String>,
    /// The session that wrote it.
    pub session: String,
}

impl Work {
    pub fn since(&self) -> Option<Time> {
        self.busy.first().map(|(start, _)| *start)
    }

    pub fn was_busy(&self, time: Time) -> bool {
        self.busy.iter().any(|&(start, end)| start <= time && end.is_none_or(|end| time <= end))
    }
}

impl Name {
    pub fn of(path: &Path) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        Self(percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string())
    }

    pub fn path(&self) -> PathBuf {
        OsString::from_vec(percent_decode_str(&self.0).collect()).into()
    }
}

/// Changes with any of the files, so that an acceptance covers only what was shown.
pub fn fingerprint(files: &[Unreviewed]) -> String {
    digest(list(files.iter().map(|file| format!("{} {}", file.content, file.name.0)), "\n"))
}

/// "4 unreviewed files (A, B, C, …)"
pub fn summary(files: &[Unreviewed], workspace: &Path) -> String {
    const MOST_NAMED: usize = 3;
    let name = |file: &Unreviewed| {
        let path = file.name.path();
        quoted(path.strip_prefix(workspace).unwrap_or(&path).display())
    };
    let names = files.iter().take(MOST_NAMED).map(name).chain((files.len() > MOST_NAMED).then(|| "…".into()));
    format!(
        "{} unreviewed file{} ({})",
        files.len(),
        if files.len() == 1 { "" } else { "s" },
        list(names, ", ")
    )
}
