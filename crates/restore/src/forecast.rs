//! Foresees from git's command line what it will do to protected files, so that it can be stopped before
//! it has changed anything. git itself goes on after a file that it cannot write.
//!
//! No safety rests on this: each step is judged again when it comes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gix_hash::ObjectId;

use crate::git::Git;
use crate::history::Version;

const MOST_TARGETS: usize = 16;

/// What a path is about to hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Nothing,
    File(Version),
    /// A merge of two versions, or a change to a link or to a file that git does not track.
    Unknown,
}

type Changes = Vec<(PathBuf, Outcome)>;

/// git's subcommand, and the words after it.
pub fn subcommand(arguments: &[String]) -> (&str, &[String]) {
    let mut rest = arguments.get(1..).unwrap_or_default();
    while let Some(word) = rest.split_off_first() {
        match word.as_str() {
            "-c" | "-C" | "--git-dir" | "--work-tree" => _ = rest.split_off_first(),
            word if word.starts_with('-') => {}
            word => return (word, rest),
        }
    }
    ("", rest)
}

/// Whether this is one of the commands by which git updates a submodule.
pub fn checks_out(arguments: &[String]) -> bool {
    matches!(subcommand(arguments).0, "checkout" | "switch" | "merge" | "rebase" | "reset")
}

/// Whether the word after this option of `checkout` is a new branch's name.
fn names_a_branch(option: &str) -> bool {
    option == "--orphan" || option.starts_with('-') && option.ends_with(['b', 'B'])
}

pub struct Forecast<'a> {
    pub git: &'a Git,
    /// The protected paths, from the top of the repository.
    pub roots: &'a [PathBuf],
}

impl Forecast<'_> {
    pub fn of(&self, arguments: &[String]) -> Changes {
        let (command, words) = subcommand(arguments);
        let has = |options: &[&str]| words.iter().any(|word| options.contains(&word.as_str()));
        let operands = words.iter().filter(|word| !word.starts_with('-')).count();
        let has_paths = words.iter().rev().skip(1).any(|word| word == "--")
            || command == "checkout" && operands > 1 && !words.iter().any(|word| names_a_branch(word));
        let each = |words, default, changes: &dyn Fn(&str) -> Changes| {
            self.commits(words, default).iter().flat_map(|commit| changes(commit)).collect()
        };
        let pick = |commit: &str| self.merge(&format!("{commit}^"), commit);
        match (command, words.first().map(String::as_str)) {
            _ if has(&["--abort", "--continue", "--skip", "--quit"]) => Vec::new(),
            ("checkout" | "switch", _) if !has_paths => each(words, None, &|to| self.changes("HEAD", to)),
            ("reset", _) if has(&["--hard", "--merge", "--keep"]) => {
                each(words, None, &|to| self.changes("HEAD", to))
            }
            ("merge", _) => each(words, Some("@{upstream}"), &|to| self.merge(&self.base(to), to)),
            ("rebase", _) => each(words, Some("@{upstream}"), &|onto| self.rebase(onto)),
            ("cherry-pick", _) => each(words, None, &pick),
            ("revert", _) => each(words, None, &|commit| self.merge(commit, &format!("{commit}^"))),
            ("stash", Some("pop" | "apply")) => each(&words[1..], Some("refs/stash"), &pick),
            ("stash", _) if has_paths => Vec::new(),
            ("stash", _) if has(&["-a", "--all"]) => self.untracked(&[]),
            ("stash", _) if has(&["-u", "--include-untracked"]) => self.untracked(&["--exclude-standard"]),
            _ => Vec::new(),
        }
    }

    /// The commits that these words name, or else the default.
    fn commits(&self, words: &[String], default: Option<&str>) -> Vec<String> {
        let commit =
            |name: &str| self.git.text(&["rev-parse", "-q", "--verify", &format!("{name}^{{commit}}")]);
        let named = words.iter().take(MOST_TARGETS).filter_map(|word| match word.as_str() {
            "-" => commit("@{-1}"),
            option if option.starts_with('-') => None,
            // git makes a branch for a name that only the remote has.
            name => commit(name).or_else(|| commit(&format!("origin/{name}"))),
        });
        let named: Vec<_> = named.collect();
        if named.is_empty() { default.and_then(commit).into_iter().collect() } else { named }
    }

    fn base(&self, commit: &str) -> String {
        self.git.text(&["merge-base", "HEAD", commit]).unwrap_or_else(|| "HEAD".into())
    }

    /// What a command prints about the protected paths, split at its zero bytes.
    fn listing(&self, arguments: &[&str]) -> Vec<Vec<u8>> {
        let arguments = arguments.iter().chain(&["-z", "--"]).map(OsStr::new);
        let output =
            self.git.output(arguments.chain(self.roots.iter().map(AsRef::as_ref))).unwrap_or_default();
        output.split(|&byte| byte == 0).filter(|word| !word.is_empty()).map(Vec::from).collect()
    }

    fn untracked(&self, options: &[&str]) -> Changes {
        let files = self.listing(&[&["ls-files", "--others"], options].concat());
        files.iter().map(|file| (OsStr::from_bytes(file).into(), Outcome::Unknown)).collect()
    }

    fn changes(&self, from: &str, to: &str) -> Changes {
        let change = |[line, path]: &[Vec<u8>; 2]| {
            let outcome = match str::from_utf8(line).ok()?.split(' ').collect::<Vec<_>>()[..] {
                // A submodule's files are left as they are.
                [":160000", ..] | [_, "160000", ..] => return None,
                [":120000", ..] => Outcome::Unknown,
                [_, "000000", ..] => Outcome::Nothing,
                [_, mode, _, blob, _] => (blob.parse::<ObjectId>().ok())
                    .and_then(|blob| Version::in_tree(mode.as_bytes(), blob))
                    .map_or(Outcome::Unknown, Outcome::File),
                _ => return None,
            };
            Some((OsStr::from_bytes(path).into(), outcome))
        };
        self.listing(&["diff-tree", "-r", from, to]).as_chunks().0.iter().filter_map(change).collect()
    }

    /// What comes of applying the step from `base` to `theirs`.
    fn merge(&self, base: &str, theirs: &str) -> Changes {
        let mut changes = self.changes(base, theirs);
        let ours = if changes.is_empty() { Vec::new() } else { self.changes(base, "HEAD") };
        changes.retain(|change| !ours.contains(change));
        for (path, outcome) in &mut changes {
            if ours.iter().any(|(other, _)| other == path) {
                *outcome = Outcome::Unknown;
            }
        }
        changes
    }

    /// git checks `onto` out, and then applies each of our commits, even one that a later one undoes.
    fn rebase(&self, onto: &str) -> Changes {
        let base = self.base(onto);
        let is_ours_too = |path: &PathBuf| {
            let range = format!("{base}..HEAD");
            self.git
                .text(&["rev-list", "-1", "--full-history", &range, "--", &path.to_string_lossy()])
                .is_some()
        };
        let mut changes = self.merge(&base, onto);
        for (_, outcome) in changes.iter_mut().filter(|(path, _)| is_ours_too(path)) {
            *outcome = Outcome::Unknown;
        }
        [changes, self.changes("HEAD", onto), self.changes(&base, "HEAD")].concat()
    }
}
