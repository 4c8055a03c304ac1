//! Reads a repository's references, and asks git what its commits hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use taint_system::file::read_regular;
use taint_system::text::{digest, list};
use taint_system::time::Time;
use taint_wire::work::Baseline;

use crate::git::{git_folders, git_settings};

const LARGEST_FILE: u64 = 64 << 20;
/// Their folders are in memory together, and a folder can take megabytes.
const COMMITS_AT_ONCE: usize = 8;

pub(crate) struct Reference {
    /// Such as `refs/heads/main`.
    pub name: String,
    pub commit: String,
    pub changed: Time,
    /// Its last change made a commit, and did not just move it to one.
    pub is_by_commit: bool,
    /// Then `changed` says when it was packed.
    pub is_packed: bool,
}

impl Reference {
    pub fn is_branch(&self) -> bool {
        self.name.starts_with("refs/heads/") || self.name.starts_with("refs/remotes/")
    }
}

fn text(path: &Path) -> Option<String> {
    String::from_utf8(read_regular(path, LARGEST_FILE).ok()?).ok()
}

fn as_commit(text: &str) -> Option<String> {
    Some(text.trim())
        .filter(|id| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .map(Into::into)
}

/// The last changed comes first. Packed tags are left out.
pub(crate) fn references(top: &Path) -> Vec<Reference> {
    let Some((shared, _)) = git_folders(top) else { return Vec::new() };
    let is_by_commit = |name: &str| {
        let log = name.starts_with("refs/heads/").then(|| text(&shared.join("logs").join(name))).flatten();
        log.is_some_and(|log| log.lines().last().is_some_and(|line| line.contains("\tcommit")))
    };
    let loose = |file: ignore::DirEntry| {
        let name = file.path().strip_prefix(&shared).ok()?.to_str()?.to_owned();
        let (commit, changed) = (as_commit(&text(file.path())?)?, Time::of_change(&file.metadata().ok()?));
        let is_by_commit = is_by_commit(&name);
        Some(Reference { name, commit, changed, is_by_commit, is_packed: false })
    };
    let mut walk = ignore::WalkBuilder::new(shared.join("refs"));
    let mut all: Vec<_> = walk.standard_filters(false).build().flatten().filter_map(loose).collect();
    let (packed, names) =
        (shared.join("packed-refs"), all.iter().map(|it| it.name.clone()).collect::<BTreeSet<_>>());
    if let Some((lines, file)) = text(&packed).zip(packed.metadata().ok()) {
        let entries = lines.lines().filter_map(|line| line.split_once(' '));
        let branches = entries.filter(|(_, name)| !name.starts_with("refs/tags/") && !names.contains(*name));
        all.extend(branches.filter_map(|(commit, name)| {
            Some(Reference {
                name: name.into(),
                commit: as_commit(commit)?,
                changed: Time::of_change(&file),
                is_by_commit: is_by_commit(name),
                is_packed: true,
            })
        }));
    }
    all.sort_by_key(|reference| std::cmp::Reverse(reference.changed));
    all
}

pub(crate) fn baseline(top: &Path) -> Baseline {
    let commit = || {
        let head = text(&git_folders(top)?.1.join("HEAD"))?;
        let Some(branch) = head.trim().strip_prefix("ref: ") else { return as_commit(&head) };
        references(top)
            .into_iter()
            .find(|reference| reference.name == branch)
            .map(|reference| reference.commit)
    };
    Baseline { commit: commit(), origin: origin_digest(top) }
}

pub(crate) fn origin_digest(top: &Path) -> String {
    let settings = git_settings(top).unwrap_or_default().to_lowercase();
    let redirects = |line: &&str| {
        ["[url", "insteadof", "proxy", "pushurl", "sslverify", "sslca"].iter().any(|word| line.contains(word))
    };
    digest(format!(
        "{:?} {}",
        taint_policy::origin_name(&settings),
        list(settings.lines().filter(redirects), "\n")
    ))
}

/// Only for commands that run nothing which the repository's settings name. Empty if it fails.
fn git(top: &Path, arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let mut command = Command::new("git");
    command
        .args(["--no-replace-objects", "-c", "core.fsmonitor=false"])
        .args(arguments)
        .current_dir(top)
        .env_clear();
    // A partial clone would fetch what it lacks.
    command.envs([
        ("GIT_ALLOW_PROTOCOL", ""),
        ("GIT_NO_LAZY_FETCH", "1"),
        ("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"),
    ]);
    let Ok(mut child) = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    else {
        return Vec::new();
    };
    let pipe = child.stdin.take();
    std::thread::scope(|scope| {
        scope.spawn(|| pipe.map(|mut pipe| pipe.write_all(input)));
        child.wait_with_output().map(|output| output.stdout).unwrap_or_default()
    })
}

fn object_name(commit: &str, path: &Path) -> Vec<u8> {
    let path =
        Some(path.as_os_str().as_bytes()).filter(|path| !path.contains(&b'\n') && !path.ends_with(b"\r"));
    [commit.as_bytes(), b":", path.unwrap_or(b".git"), b"\n"].concat()
}

/// For each path from `top`, the hash that it has in each commit.
pub(crate) fn hashes(top: &Path, commits: &[String], paths: &[&Path]) -> Vec<Vec<Option<String>>> {
    // git walks from the root for each name that it is given, so it is asked for whole folders.
    let mut folders = BTreeMap::<&Path, HashMap<&[u8], usize>>::new();
    for (index, path) in paths.iter().enumerate() {
        if let Some((folder, name)) = path.parent().zip(path.file_name()) {
            folders.entry(folder).or_default().insert(name.as_bytes(), index);
        }
    }
    let (mut found, numbered) =
        (vec![vec![None; commits.len()]; paths.len()], Vec::from_iter(commits.iter().enumerate()));
    for some in numbered.chunks(COMMITS_AT_ONCE) {
        let pairs = || folders.iter().flat_map(|folder| some.iter().map(move |commit| (folder, commit)));
        let wanted: Vec<_> = pairs().map(|((&folder, _), (_, commit))| (commit.as_str(), folder)).collect();
        for (((_, names), &(place, commit)), tree) in pairs().zip(objects(top, "tree", &wanted)) {
            for (name, id) in entries(&tree, commit.len() / 2) {
                if let Some(&index) = names.get(name) {
                    found[index][place] = Some(id.iter().map(|byte| format!("{byte:02x}")).collect());
                }
            }
        }
    }
    found
}

/// The names and ids in a tree object, which holds `MODE NAME\0ID` for each.
fn entries(mut tree: &[u8], id_bytes: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (head, rest) = tree.split_at(tree.iter().position(|&byte| byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(id_bytes)?;
        tree = rest;
        Some((head.splitn(2, |&byte| byte == b' ').nth(1)?, id))
    })
}

/// What each file held in a commit. Empty if it was not there.
pub fn contents(top: &Path, files: &[(&str, &Path)]) -> Vec<Vec<u8>> {
    objects(top, "blob", files)
}

/// Empty where a commit has no object of that kind at the path.
fn objects(top: &Path, wanted_kind: &str, places: &[(&str, &Path)]) -> Vec<Vec<u8>> {
    if places.is_empty() {
        return Vec::new();
    }
    let input: Vec<_> = places.iter().flat_map(|(commit, path)| object_name(commit, path)).collect();
    let output = git(top, &["cat-file", "--buffer", "--batch=found %(objecttype) %(objectsize)"], &input);
    let mut rest = &output[..];
    let mut next = || {
        let (head, body) = rest.split_at(rest.iter().position(|&byte| byte == b'\n')? + 1);
        rest = body;
        let (kind, size) = str::from_utf8(head).ok()?.strip_prefix("found ")?.trim_end().split_once(' ')?;
        let (content, after) = body.split_at_checked(size.parse().ok()?)?;
        rest = after.get(1..)?;
        (kind == wanted_kind).then(|| content.to_vec())
    };
    places.iter().map(|_| next().unwrap_or_default()).collect()
}

pub(crate) fn folders(top: &Path, commit: &str) -> Vec<PathBuf> {
    let listed = git(top, &["ls-tree", "-r", "-d", "-z", "--name-only", commit], b"");
    listed.split(|&byte| byte == 0).map(|name| top.join(OsStr::from_bytes(name))).collect()
}

/// The files that the commits behind `tips` change, other than those behind `known`, each with its new hash.
pub(crate) fn changes(top: &Path, tips: &[String], known: &[String]) -> Vec<(PathBuf, String)> {
    let range = list(tips.iter().cloned().chain(known.iter().map(|commit| format!("^{commit}"))), "\n");
    let commits = git(top, &["rev-list", "--ignore-missing", "--max-count=200", "--stdin"], range.as_bytes());
    let listed = git(
        top,
        &[
            "diff-tree",
            "--stdin",
            "--root",
            "-m",
            "--no-commit-id",
            "--no-renames",
            "--diff-filter=d",
            "-r",
            "-z",
        ],
        &commits,
    );
    let fields: Vec<_> = listed.split(|&byte| byte == 0).collect();
    let change = |[facts, name]: &[&[u8]; 2]| {
        Some((top.join(OsStr::from_bytes(name)), as_commit(str::from_utf8(facts).ok()?.split(' ').nth(3)?)?))
    };
    fields.as_chunks().0.iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_has_the_hash_that_git_gives_it_in_each_commit() {
        let top = tempfile::tempdir().unwrap();
        let run = |arguments: &[&str]| String::from_utf8(git(top.path(), arguments, b"")).unwrap();
        let names = ["top", "a b/two words", "a b/c/line\nbreak", "never/there"];
        run(&["init"]);
        std::fs::create_dir_all(top.path().join("a b/c")).unwrap();
        let commit = |index: usize| {
            std::fs::write(top.path().join(names[index % 3]), index.to_string()).unwrap();
            run(&["add", "."]);
            run(&["-c", "user.name=Lab", "-c", "user.email=lab@lab.test", "commit", "-m", "More"]);
            as_commit(&run(&["rev-parse", "HEAD"])).unwrap()
        };
        let commits: Vec<_> = (0..=COMMITS_AT_ONCE).map(commit).collect();
        let by_git = |name| {
            commits
                .iter()
                .map(|commit| as_commit(&run(&["rev-parse", "--verify", &format!("{commit}:{name}")])))
                .collect::<Vec<_>>()
        };
        let found = hashes(top.path(), &commits, &names.map(Path::new));
        assert_eq!(found, names.map(by_git));
        assert_eq!(found.iter().flatten().flatten().count(), 3 * commits.len() - 3);
    }
}
