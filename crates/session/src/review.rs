//! The unreviewed files in some places: listing them, accepting them, and tidying the records.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use taint_policy::Effect;
use taint_reader::Reader;
use taint_reader::unreviewed::Findings;
use taint_store::labels::Store;
use taint_system::user::User;
use taint_wire::work::{Unreviewed, Work, Written, fingerprint};

pub const GIT_SETTINGS: &str = ".git/config";

pub struct Review<'a> {
    pub store: &'a Store,
    pub user: &'a User,
    pub places: Vec<PathBuf>,
}

impl Review<'_> {
    pub fn works(&self) -> Result<Vec<Work>> {
        self.store.work_near(self.user.uid, &self.places)
    }

    /// Each file comes once.
    pub fn files(&self) -> Result<Vec<Unreviewed>> {
        Ok(each_once(self.examine(&self.works()?, None)?))
    }

    /// A file comes once for each of `works` that has written it. The session `ending` writes no more.
    pub fn examine(&self, works: &[Work], ending: Option<&str>) -> Result<Vec<Unreviewed>> {
        if works.is_empty() {
            return Ok(Vec::new());
        }
        let Findings { mut files, left } = Reader::new(self.user).unreviewed(works)?;
        let is_empty = |left: &Written| *left == Written::default();
        // A record with no files still says when references could be forged, which matters to older ones.
        let mut is_needed = false;
        for (work, left) in works.iter().zip(left) {
            let is_over = work.written.is_some() || ending == Some(&work.session);
            is_needed |= !is_over || !is_empty(&left);
            if !is_needed {
                self.store.remove_work(&work.session)?;
            } else if is_over && work.written.as_ref() != Some(&left) {
                self.store.change_work(&work.session, |work| work.written = Some(left.clone()))?;
            }
        }
        files.retain(|file| self.places.iter().any(|place| bears_on(&file.name.path(), place)));
        Ok(files)
    }

    /// `shown` is the fingerprint of the files that the person has seen. Gives those that are left.
    pub fn accept(&self, shown: &str) -> Result<Vec<Unreviewed>> {
        let works = self.works()?;
        let files = self.examine(&works, None)?;
        ensure!(
            fingerprint(&each_once(files.clone())) == shown,
            "the files have changed meanwhile, so review them again"
        );
        for Work { session, .. } in &works {
            let own = files.iter().filter(|file| file.session == *session);
            self.store.change_work(session, |work| {
                work.accepted.extend(own.clone().map(|file| (file.name.clone(), file.content.clone())))
            })?;
        }
        self.files()
    }
}

/// An agent also loads instructions from the folders above, and a worktree's settings lie elsewhere.
fn bears_on(file: &Path, place: &Path) -> bool {
    let is_loaded_in =
        |folder: &Path| file.parent() == Some(folder) || file.starts_with(folder.join(".claude"));
    file.starts_with(place)
        || Effect::of(file) <= Effect::Configures && place.ancestors().any(is_loaded_in)
        || file.ends_with(GIT_SETTINGS)
}

/// The oldest session's entry stays, so that a diff shows all that has changed.
pub fn each_once(mut files: Vec<Unreviewed>) -> Vec<Unreviewed> {
    files.dedup_by(|later, earlier| later.name == earlier.name);
    files
}
