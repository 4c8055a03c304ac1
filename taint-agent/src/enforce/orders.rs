//! All that a mechanism needs to hold one session, its doors included.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::rules::Rules;
use crate::policy::doors::Doors;

/// A device and an inode.
pub type Inode = (u64, u64);

/// Each push replaces the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub rules: Rules,
    pub doors: Doors,
    /// The daemon's process id.
    pub daemon: u32,
    /// Always reachable, so that hooks can report.
    pub control_socket: PathBuf,
}
