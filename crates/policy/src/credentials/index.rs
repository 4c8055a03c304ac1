//! Picks candidates out of a whole home's file names. Nearly every name is turned down by two
//! table look-ups, on its first and last bytes, and a few prefix comparisons.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::names::{self, file_name};
use super::{Content, Kind};
use crate::wildcard::Wildcard;

#[derive(Debug)]
pub(super) struct Index {
    pub stores: Vec<PathBuf>,
    /// The folders that the stores' files are in.
    pub store_folders: Vec<PathBuf>,
    kinds: Vec<Kind>,
    patterns: Vec<Entry>,
    /// For each 64 patterns, which of them a name with a given first or last byte can match.
    masks: Vec<[[u64; 256]; 2]>,
    /// Patterns for all below a folder, which any name can match, each with its fixed start.
    trees: Vec<(Vec<u8>, Entry)>,
    /// The kinds' `folders`, each with its last `/`.
    folders: Vec<(Vec<u8>, usize)>,
    readable: Vec<PathBuf>,
}

#[derive(Debug)]
struct Entry {
    pattern: Wildcard,
    whole_path: bool,
    kind: usize,
    /// Any other match goes first. A project's settings could else point `NETRC` at a credential, and so
    /// let every script read it.
    yields: bool,
}

/// A file whose path suggests a credential.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// In the order of the layers, so that a later one cannot give a file other owners.
    kinds: Vec<Kind>,
    /// It lies in one of this kind's `folders`, where a token makes a credential of any file.
    stray: Option<Kind>,
    for_tests: bool,
}

impl Candidate {
    pub fn needs_content(&self) -> bool {
        let first = self.kinds.first().map(|kind| (kind.0.content, kind.0.tracked_content));
        first != Some((Content::Anything, Content::Anything))
    }

    /// What it is taken for while its content cannot be read.
    pub fn worst_case(&self) -> Option<Kind> {
        self.kinds.first().or(self.stray.as_ref()).cloned()
    }

    /// What it is likely to be, where there is no file to look at.
    pub fn by_name(&self) -> Option<Kind> {
        self.kinds.iter().find(|kind| kind.0.content.is_presumed()).cloned()
    }

    /// Whether the content alone shows a secret, whatever the file is called.
    pub fn shows_secret(content: &[u8]) -> bool {
        !content.contains(&0) && Content::SecretValue.is_in(content)
    }

    /// `content` is the start of the file, or empty when it is not needed.
    pub fn settle(&self, content: &[u8], tracked_by_git: bool) -> Option<Kind> {
        let settled = self.kinds.iter().find(|Kind(kind)| match tracked_by_git {
            true if self.for_tests && kind.is_settled_by_content() => false,
            true => kind.tracked_content.is_in(content),
            false => kind.content.is_in(content),
        });
        settled.or_else(|| self.stray.as_ref().filter(|_| Content::Token.is_in(content))).cloned()
    }
}

impl super::Description {
    /// A policy that asks nothing of a file's content means that file, test or not.
    fn is_settled_by_content(&self) -> bool {
        self.tracked_content != Content::Anything
    }
}

impl Index {
    pub fn new(kinds: &[Kind], readable: &[PathBuf]) -> Index {
        let (mut patterns, mut trees, mut folders) = (Vec::new(), Vec::new(), Vec::new());
        let (mut stores, mut store_folders) = (Vec::new(), Vec::new());
        for (kind, Kind(description)) in kinds.iter().enumerate() {
            let entry = |pattern: &Wildcard, whole_path| {
                let is_moved = description.moved.iter().any(|path| *path == Path::new(&pattern.0));
                let yields = is_moved && !description.libraries.is_empty();
                Entry { pattern: pattern.clone(), whole_path, kind, yields }
            };
            patterns.extend(description.names.iter().map(|name| entry(name, false)));
            for path in &description.paths {
                if path.0.ends_with("/*") {
                    trees
                        .push((path.0.bytes().take_while(|byte| *byte != b'*').collect(), entry(path, true)));
                } else {
                    patterns.push(entry(path, true));
                }
                let path = Path::new(&path.0);
                let fixed = path.ancestors().find(|p| !p.as_os_str().as_bytes().contains(&b'*'));
                stores.extend(fixed.map(Path::to_owned));
                store_folders.extend(path.parent().filter(|_| fixed == Some(path)).map(Path::to_owned));
            }
            for folder in &description.folders {
                folders.push(([folder.as_os_str().as_bytes(), b"/"].concat(), kind));
                store_folders.push(folder.clone());
            }
        }
        for list in [&mut stores, &mut store_folders] {
            list.sort();
            list.dedup();
        }
        let masks = patterns.chunks(64).map(masks).collect();
        let (kinds, readable) = (kinds.to_vec(), readable.to_vec());
        Index { stores, store_folders, kinds, patterns, masks, trees, folders, readable }
    }

    pub fn candidate(&self, path: &Path, home: &Path) -> Option<Candidate> {
        let whole = path.as_os_str().as_bytes();
        let name = file_name(whole);
        let mut kinds = self.kinds_of(whole);
        kinds.extend(names::original_of(whole).map(|original| self.kinds_of(original)).unwrap_or_default());
        kinds.extend(names::without_id(name).map(|name| self.kinds_of(&name)).unwrap_or_default());

        let folder = &whole[..whole.len() - name.len()];
        let stray =
            self.folders.iter().find(|(known, _)| known == folder).map(|(_, kind)| &self.kinds[*kind]);
        // A draft would stay a credential under the name that it is about to get, which may be a readable file's.
        let stray = stray.filter(|kind| {
            let name = String::from_utf8_lossy(name);
            !kind.excepts(&name) && !names::is_draft(&name) && !self.readable.iter().any(|it| it == path)
        });
        (!kinds.is_empty() || stray.is_some()).then(|| Candidate {
            kinds,
            stray: stray.cloned(),
            for_tests: names::is_for_tests(path, home),
        })
    }

    /// The kinds with a pattern that matches.
    fn kinds_of(&self, whole: &[u8]) -> Vec<Kind> {
        let name = file_name(whole);
        let (Some(&first), Some(&last)) = (name.first(), name.last()) else { return Vec::new() };
        let mut found = Vec::new();
        let mut try_entry = |entry: &Entry| {
            if entry.pattern.matches_exactly(if entry.whole_path { whole } else { name }) {
                found.push((entry.yields, entry.kind, entry.whole_path));
            }
        };
        for (entries, [starts, ends]) in self.patterns.chunks(64).zip(&self.masks) {
            let mut possible = starts[usize::from(first)] & ends[usize::from(last)];
            while possible != 0 {
                try_entry(&entries[possible.trailing_zeros() as usize]);
                possible &= possible - 1;
            }
        }
        self.trees
            .iter()
            .filter(|(start, _)| whole.starts_with(start))
            .for_each(|(_, entry)| try_entry(entry));
        if found.is_empty() {
            return Vec::new();
        }

        found.sort_unstable();
        let name = String::from_utf8_lossy(name);
        let harmless = names::is_template_or_source(&name);
        let kinds = found.iter().filter(|(.., by_path)| *by_path || !harmless);
        kinds.map(|(_, kind, _)| &self.kinds[*kind]).filter(|kind| !kind.excepts(&name)).cloned().collect()
    }
}

fn masks(entries: &[Entry]) -> [[u64; 256]; 2] {
    let mut masks = [[0; 256]; 2];
    for (bit, entry) in entries.iter().enumerate() {
        let name = file_name(entry.pattern.0.as_bytes());
        // In a path, a `*` may span folders, and then the name can start with anything.
        let first = name.first().filter(|_| !(entry.whole_path && name.contains(&b'*')));
        for (mask, edge) in masks.iter_mut().zip([first, name.last()]) {
            match edge {
                Some(byte) if *byte != b'*' => mask[usize::from(*byte)] |= 1 << bit,
                _ => mask.iter_mut().for_each(|slot| *slot |= 1 << bit),
            }
        }
    }
    masks
}
