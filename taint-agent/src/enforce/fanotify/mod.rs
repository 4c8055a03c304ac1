//! The credential plane with root: a fanotify permission mark on each known credential's inode.
//!
//! A marked file cannot be opened until somebody answers, and closing the group lets everything
//! through. So the answering is left to a small keeper process, which never keeps an outsider
//! waiting on the daemon, and both hold the group open, so that either can die.

pub mod keeper;
pub mod link;

use serde::{Deserialize, Serialize};

use crate::system::file::FileId;

/// The keeper's first line to each daemon that connects.
#[derive(Serialize, Deserialize)]
struct Greeting {
    pid: u32,
}

/// A thread of a session is waiting to open a marked file.
#[derive(Serialize, Deserialize)]
pub struct Question {
    serial: u64,
    pub session: String,
    pub thread: u32,
    pub file: FileId,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    serial: u64,
    allow: bool,
}
