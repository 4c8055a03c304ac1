//! The credential plane with root: a fanotify permission mark on each known credential's inode.
//!
//! A marked file cannot be opened until somebody answers, and closing the group lets everything
//! through. So the answering is left to a small keeper process, which never keeps an outsider
//! waiting on the daemon, and both hold the group open, so that either can die.
//!
//! An editor saves a file by renaming a new inode onto its name. To catch that inode's first open, the
//! files directly in a credential's folder are reported too, and the keeper picks them out by name.

pub mod keeper;
pub mod link;

use serde::{Deserialize, Serialize};
use taint_system::file::FileId;
use taint_wire::supervisor::Suspects;

/// The keeper's first line to each daemon that connects.
#[derive(Serialize, Deserialize)]
struct Greeting {
    pid: u32,
}

/// A thread of a session is waiting to open a marked file.
#[derive(Serialize, Deserialize)]
pub struct OpenQuery {
    serial: u64,
    pub session: String,
    pub thread: u32,
    pub file: FileId,
    /// Its path, if the file has no mark and is only asked about for its name.
    #[serde(default)]
    pub suspect: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum ToKeeper {
    Answer { serial: u64, allow: bool },
    Watch(Suspects),
}
