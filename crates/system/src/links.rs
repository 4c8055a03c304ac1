//! Lists the names that a path takes as its symbolic links are followed.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

const MOST_LINKS: usize = 40;

/// `path`, and what it becomes as each link on its way is followed. Its end need not exist.
pub fn spellings(path: &Path) -> Vec<PathBuf> {
    let mut all = vec![path.to_owned()];
    // Most paths have no link, which one call shows.
    let direct = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    if matches!(direct, Ok(_) | Err(Errno::NOENT)) {
        return all;
    }
    while all.len() <= MOST_LINKS
        && let Some(next) = all.last().and_then(|last| follow_first_link(last))
    {
        all.push(next);
    }
    // Switched-off files are links to /dev/null, which must stay writable.
    let is_device = path.metadata().is_ok_and(|found| found.rdev() != 0);
    all.truncate(if is_device { 1 } else { all.len() });
    all
}

fn follow_first_link(path: &Path) -> Option<PathBuf> {
    let links = path.ancestors().filter_map(|link| Some((link, link.read_link().ok()?)));
    let (link, target) = links.last()?;
    let mut followed = PathBuf::new();
    for part in link.parent()?.join(target).join(path.strip_prefix(link).ok()?).components() {
        if part == Component::ParentDir {
            followed = followed.canonicalize().unwrap_or(followed);
            followed.pop();
        } else {
            followed.push(part);
        }
    }
    Some(followed)
}
