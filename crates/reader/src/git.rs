//! Reads a repository's index and settings. Running git instead would run whatever those settings say.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use gix_index::entry::Flags;
use taint_policy::doors::git_hook_folders;
use taint_system::file::{self, FileId, Handle};

const LARGEST_INDEX: u64 = 512 << 20;
const LARGEST_COMPARED: u64 = 16 << 20;

/// Keeps each index that it has read, so use one for a scan and then drop it.
#[derive(Default)]
pub struct Repositories(HashMap<PathBuf, Option<gix_index::State>>);

impl Repositories {
    /// With `content_of`, the entry must have that file's hash too, which nobody can forge without reading it.
    pub fn tracks(&mut self, file: &Path, content_of: Option<FileId>) -> bool {
        let Ok(file) = file.canonicalize() else { return false };
        let Some(top) = top_of(&file) else {
            return false;
        };
        let index = self.0.entry(top.to_owned()).or_insert_with(|| read_index(top));
        let name = file.strip_prefix(top).unwrap_or(&file).as_os_str().as_bytes();
        let entry = index.as_ref().and_then(|index| index.entry_by_path(name.into()));
        entry.is_some_and(|entry| {
            !entry.flags.contains(Flags::INTENT_TO_ADD)
                && content_of.is_none_or(|id| blob_id(&file, id) == Some(entry.id))
        })
    }

    /// Whether the repository at `top` tracks a file in `folder`. A submodule's files are not its own.
    pub fn tracks_files_in(&mut self, top: &Path, folder: &Path) -> bool {
        let Ok(name) = folder.strip_prefix(top) else { return false };
        let start = [name.as_os_str().as_bytes(), b"/"].concat();
        let index = self.0.entry(top.to_owned()).or_insert_with(|| read_index(top));
        index
            .as_ref()
            .is_some_and(|index| index.entries().iter().any(|it| it.path(index).starts_with(&start)))
    }
}

/// The top of the repository that a file is in.
pub fn top_of(file: &Path) -> Option<&Path> {
    file.ancestors().skip(1).find(|folder| folder.join(".git").exists())
}

pub(crate) fn adds_command(old: &Path, new: &Path, new_inode: u64) -> Result<bool> {
    const LARGEST_SETTINGS: u64 = 16 << 20;
    let new = Handle::new(new)?;
    ensure!(new.metadata.ino() == new_inode, "the file has been replaced");
    let old = file::read_regular(old, LARGEST_SETTINGS).unwrap_or_default();
    Ok(taint_policy::doors::adds_git_command(&old, &file::read_bounded(new.open()?, LARGEST_SETTINGS)?))
}

fn blob_id(path: &Path, id: FileId) -> Option<gix_hash::ObjectId> {
    let file = Handle::new(path).ok().filter(|file| FileId::of(&file.metadata) == id)?;
    object_id("blob", &file.read_start(LARGEST_COMPARED).ok()?)
}

/// The name that git gives an object, such as a `blob`.
pub fn object_id(kind: &str, content: &[u8]) -> Option<gix_hash::ObjectId> {
    let mut hasher = gix_hash::hasher(gix_hash::Kind::Sha1);
    hasher.update(format!("{kind} {}\0", content.len()).as_bytes());
    hasher.update(content);
    hasher.try_finalize().ok()
}

fn git_folder(top: &Path) -> Option<PathBuf> {
    let mut folder = top.join(".git");
    // A worktree or submodule has a file there, which names the real folder.
    if let Ok(pointer) = file::read_regular(&folder, 4096) {
        folder = top.join(str::from_utf8(&pointer).ok()?.strip_prefix("gitdir:")?.trim());
    }
    Some(folder)
}

/// The text of a repository's `config`, which its worktrees share.
pub fn git_settings(top: &Path) -> Option<String> {
    let read = |path: PathBuf| String::from_utf8(file::read_regular(&path, 1 << 20).ok()?).ok();
    let folder = git_folder(top)?;
    let shared = read(folder.join("commondir")).unwrap_or_default();
    read(folder.join(shared.trim()).join("config"))
}

/// The folder that a repository's worktrees share, and this one's own part of it.
pub fn git_folders(top: &Path) -> Option<(PathBuf, PathBuf)> {
    let own = git_folder(top)?.canonicalize().ok().filter(|own| own.join("HEAD").is_file())?;
    let shared =
        String::from_utf8(file::read_regular(&own.join("commondir"), 4096).unwrap_or_default()).ok()?;
    Some((own.join(shared.trim()).canonicalize().ok().filter(|shared| own.starts_with(shared))?, own))
}

/// The worktrees of the repository at `top`. Each has to name it in turn, since a session can write the list.
pub fn worktrees(top: &Path) -> Vec<PathBuf> {
    let Some((shared, _)) = git_folders(top) else { return Vec::new() };
    let named = |entry: std::fs::DirEntry| {
        let pointer = String::from_utf8(file::read_regular(&entry.path().join("gitdir"), 4096).ok()?).ok()?;
        entry.path().join(pointer.trim()).parent()?.canonicalize().ok()
    };
    let linked = shared.join("worktrees").read_dir().into_iter().flatten().flatten().filter_map(named);
    let is_its_own =
        |other: &PathBuf| other != top && git_folders(other).is_some_and(|(theirs, _)| theirs == shared);
    linked.chain(shared.parent().map(Path::to_owned)).filter(is_its_own).collect()
}

/// What decides a repository's hooks and settings, beyond the usual names in `.git`.
pub fn git_redirections(top: &Path, home: &Path) -> Vec<PathBuf> {
    let shared = git_folder(top).map(|folder| folder.join("commondir")).filter(|file| file.exists());
    let own = file::read_regular(&home.join(".gitconfig"), 1 << 20).ok();
    let texts = git_settings(top).map(String::into_bytes).into_iter().chain(own);
    let named = texts.flat_map(|text| git_hook_folders(&text)).map(|path| match path.strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => top.join(path),
    });
    shared
        .into_iter()
        .chain(named)
        .map(|path| path.canonicalize().unwrap_or(path))
        .filter(|path| !top.starts_with(path))
        .collect()
}

fn read_index(top: &Path) -> Option<gix_index::State> {
    let bytes = file::read_regular(&git_folder(top)?.join("index"), LARGEST_INDEX).ok()?;
    // The parser reserves room for as many entries as the header claims, and trusts their lengths.
    let claimed = u32::from_be_bytes(*bytes.get(8..)?.first_chunk()?) as usize;
    if claimed > bytes.len() / 62 {
        return None;
    }
    let options = gix_index::decode::Options { thread_limit: Some(1), ..Default::default() };
    let parse =
        || gix_index::State::from_bytes(&bytes, SystemTime::now().into(), gix_hash::Kind::Sha1, options);
    Some(std::panic::catch_unwind(parse).ok()?.ok()?.0)
}
