//! Which files are credentials: found by name and content, then known by inode.

mod git;
mod inventory;
pub mod opener;
pub mod redactor;
mod scan;

use std::path::PathBuf;

pub use git::{Repositories, git_redirections, git_settings};
pub use inventory::{Cover, Inventory};
pub use scan::SAMPLE_BYTES;

use crate::policy::Kind;

#[derive(Clone, Debug)]
pub struct Credential {
    /// The name under which it was first found. A later rename or link changes nothing.
    pub path: PathBuf,
    pub kind: Kind,
    /// In one of the well-known stores, as opposed to found by name.
    pub in_store: bool,
    pub tracked: bool,
    /// It would be a test key, and no credential, if git tracked it.
    pub fixture_if_tracked: bool,
    /// It was created while we watched, so git may not have written its index yet.
    pub appeared: bool,
}
