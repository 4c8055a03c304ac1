//! Working with TaintGuard, a hook-level guard with the same labels: its policies and its log.

mod format;
mod import;

use std::path::{Path, PathBuf};

pub use import::{Imported, import};
use serde::Deserialize;

use crate::{Labels, Policy};

/// Where TaintGuard logs the conversation with this id, below Claude Code's configuration folder.
pub fn audit_log(claude_folder: &Path, conversation: &str) -> PathBuf {
    let name = conversation.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    claude_folder.join(format!("taint-guard/audit/{name}.jsonl"))
}

/// The declared labels that an audit log adds. Its clears are not followed: any process of the
/// session can write to that file.
pub fn labels_in_log(policy: &Policy, log: &str) -> Labels {
    #[derive(Deserialize)]
    struct Entry {
        event: String,
        labels: Vec<String>,
    }

    let entries = log.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
    let adding = entries.filter(|entry| ["taint", "rebuild"].contains(&entry.event.as_str()));
    adding.flat_map(|entry| entry.labels).filter_map(|name| policy.label(&name).ok()).collect()
}
