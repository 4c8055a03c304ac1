//! Picks candidates out of a whole home's file names. Nearly every name is turned down by two
//! table look-ups, on its first and last bytes, and a few prefix comparisons.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Content, Kind};
use crate::text;
use crate::wildcard::Wildcard;

/// A name with one of these parts is a template, source code or a public key.
const TEMPLATES: &str = "default defaults dist example examples j2 sample schema template tmpl tpl";
const EXTENSIONS: &str =
    "c cc cjs cpp cs go h html java js jsx kt md mjs php pub py pyc rb rs rst swift ts tsx";
/// A committed key with one of these words in its path is for tests.
const TEST_WORDS: &str = "e2e examples fixture fixtures mock mocks samples spec test testdata testing tests";
/// The same, in its file name only: people keep all their projects in `~/dev`.
const TEST_NAMES: &str = "demo dev dummy fake localhost sample snakeoil";

#[derive(Debug)]
pub(super) struct Index {
    pub stores: Vec<PathBuf>,
    kinds: Vec<Kind>,
    patterns: Vec<Entry>,
    /// For each 64 patterns, which of them a name with a given first or last byte can match.
    masks: Vec<[[u64; 256]; 2]>,
    /// Patterns for all below a folder, which any name can match.
    folders: Vec<Entry>,
    /// What all of `folders` start with.
    common: Vec<u8>,
}

#[derive(Debug)]
struct Entry {
    pattern: Wildcard,
    whole_path: bool,
    kind: usize,
}

/// A file whose path suggests a credential.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// In the order of the layers, so that a later one cannot give a file other owners.
    kinds: Vec<Kind>,
    for_tests: bool,
}

impl Candidate {
    pub fn needs_content(&self) -> bool {
        let first = self.kinds.first().map(|kind| (kind.0.content, kind.0.tracked_content));
        first != Some((Content::Anything, Content::Anything))
    }

    /// What it is taken for while its content cannot be read.
    pub fn worst_case(&self) -> Option<Kind> {
        self.kinds.first().cloned()
    }

    /// Whether the content alone shows a secret, whatever the file is called.
    pub fn shows_secret(content: &[u8]) -> bool {
        !content.contains(&0) && Content::SecretValue.is_in(&String::from_utf8_lossy(content))
    }

    /// `content` is the start of the file, or empty when it is not needed.
    pub fn settle(&self, content: &[u8], tracked_by_git: bool) -> Option<Kind> {
        let content = String::from_utf8_lossy(content);
        let settled = self.kinds.iter().find(|Kind(kind)| match tracked_by_git {
            true if self.for_tests && kind.is_settled_by_content() => false,
            true => kind.tracked_content.is_in(&content),
            false => kind.content.is_in(&content),
        });
        settled.cloned()
    }
}

impl super::Description {
    /// A policy that asks nothing of a file's content means that file, test or not.
    fn is_settled_by_content(&self) -> bool {
        self.tracked_content != Content::Anything
    }
}

pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

impl Index {
    pub fn new(kinds: &[Kind]) -> Index {
        let (mut patterns, mut folders, mut stores) = (Vec::new(), Vec::new(), Vec::new());
        for (kind, Kind(description)) in kinds.iter().enumerate() {
            let entry = |pattern: &Wildcard, whole_path| Entry { pattern: pattern.clone(), whole_path, kind };
            patterns.extend(description.names.iter().map(|name| entry(name, false)));
            for path in &description.paths {
                let list = if path.0.ends_with("/*") { &mut folders } else { &mut patterns };
                list.push(entry(path, true));
                let fixed =
                    Path::new(&path.0).ancestors().find(|p| !p.as_os_str().as_bytes().contains(&b'*'));
                stores.extend(fixed.map(Path::to_owned));
            }
        }
        stores.sort();
        stores.dedup();
        let masks = patterns.chunks(64).map(masks).collect();
        let literal = |entry: &Entry| entry.pattern.0.bytes().take_while(|b| *b != b'*').collect::<Vec<u8>>();
        let shared =
            |a: Vec<u8>, b: Vec<u8>| a.into_iter().zip(b).map_while(|(a, b)| (a == b).then_some(a)).collect();
        let common = folders.iter().map(literal).reduce(shared).unwrap_or_default();
        Index { stores, kinds: kinds.to_vec(), patterns, masks, folders, common }
    }

    pub fn candidate(&self, path: &Path, home: &Path) -> Option<Candidate> {
        let whole = path.as_os_str().as_bytes();
        let name = file_name(whole);
        let (first, last) = (usize::from(*name.first()?), usize::from(*name.last()?));
        let mut found = Vec::new();
        let mut try_entry = |entry: &Entry| {
            if entry.pattern.matches_exactly(if entry.whole_path { whole } else { name }) {
                found.push((entry.kind, entry.whole_path));
            }
        };
        for (entries, [starts, ends]) in self.patterns.chunks(64).zip(&self.masks) {
            let mut possible = starts[first] & ends[last];
            while possible != 0 {
                try_entry(&entries[possible.trailing_zeros() as usize]);
                possible &= possible - 1;
            }
        }
        if whole.starts_with(&self.common) {
            self.folders.iter().for_each(try_entry);
        }
        if found.is_empty() {
            return None;
        }

        found.sort_unstable();
        let name = String::from_utf8_lossy(name);
        let harmless = is_template_or_source(&name);
        let kinds = found.iter().filter(|(_, by_path)| *by_path || !harmless);
        let kinds = kinds.map(|(kind, _)| self.kinds[*kind].clone());
        let excepted = |kind: &Kind| kind.0.except.iter().any(|other| other.matches(&name));
        let kinds: Vec<Kind> = kinds.filter(|kind| !excepted(kind)).collect();
        let has = |list, name: &str| text::snake_case(name).split('_').any(|word| text::listed(list, word));
        let below_home = path.strip_prefix(home).unwrap_or(path).to_string_lossy();
        let for_tests = has(TEST_WORDS, &below_home) || has(TEST_NAMES, &name);
        (!kinds.is_empty()).then_some(Candidate { kinds, for_tests })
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

fn is_template_or_source(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let parts: Vec<&str> = name.split('.').collect();
    // `example.com.key` and `default.pem` are real keys; `example.env` is a template.
    let marked = match parts.as_slice() {
        [stem, "env"] => text::listed(TEMPLATES, stem),
        [.., "com" | "org" | "net", _] => false,
        [_, rest @ ..] => {
            rest.iter().flat_map(|part| part.split(['-', '_'])).any(|word| text::listed(TEMPLATES, word))
        }
        [] => false,
    };
    marked || name.rsplit_once('.').is_some_and(|(_, extension)| text::listed(EXTENSIONS, extension))
}
