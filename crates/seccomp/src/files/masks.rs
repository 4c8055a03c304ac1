//! Finds the bits that the kernel would take from a new file's mode. That costs as much as making the
//! file, so an answer is kept for a moment.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::{Errno, Result};
use taint_system::file::Inode;
use taint_system::process::Process;

use super::Node;
use crate::call::{Call, Outcome, Reply};

/// Far shorter than it takes for a thread's id to come round again.
const MOMENT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Masks(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    masks: HashMap<(Process, Inode), u64>,
    since: Option<Instant>,
    /// A change that has been let go may not have happened yet.
    is_changing: bool,
}

impl Masks {
    pub fn of(&self, task: Process, folder: &Node) -> Result<u64> {
        let (mut recent, key) = (self.0.lock(), (task, folder.id()));
        if recent.since.is_none_or(|since| since.elapsed() > MOMENT) {
            *recent = Recent { since: Some(Instant::now()), ..Recent::default() };
        }
        if let Some(&mask) = recent.masks.get(&key) {
            return Ok(mask);
        }
        let since = recent.since;
        drop(recent);
        let mask = read(task, folder)?;
        let mut recent = self.0.lock();
        if recent.since == since && !recent.is_changing {
            recent.masks.insert(key, mask);
        }
        Ok(mask)
    }

    /// For a change to a umask or to an access list.
    pub fn forget(&self) {
        *self.0.lock() = Recent { since: Some(Instant::now()), is_changing: true, ..Recent::default() };
    }
}

fn read(task: Process, folder: &Node) -> Result<u64> {
    let has_default_acl =
        match rustix::fs::getxattr(folder.proc_path(), "system.posix_acl_default", &mut [0u8; 0]) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => false,
            other => other.is_ok(),
        };
    if has_default_acl { Ok(0) } else { task.status()?.number("Umask", 8) }
}

pub fn umask(call: &Call) -> Outcome {
    call.supervisor.files.masks.forget();
    Ok(Reply::Continue)
}
