//! Finds a user's credential files, and notices new ones.
//!
//! A file is found by its name and content, and from then on known by its inode, so that links and renames
//! change nothing. The [`Inventory`] holds what is known. It enforces nothing: it hands each find to a backend.

pub mod development;
mod inventory;
pub mod opener;
pub mod redactor;
mod scan;
mod watches;

use std::path::PathBuf;

pub use inventory::{Inventory, Protect};
use taint_policy::Kind;
pub use taint_policy::SAMPLE_BYTES;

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
