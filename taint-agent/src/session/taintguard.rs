//! Takes labels from TaintGuard's audit log, for people who run both.

use std::path::Path;

use anyhow::Result;

use super::Session;
use super::record::Source;
use crate::hook::event::Report;
use crate::policy::taintguard;
use crate::system::file;
use crate::text::digest;

/// TaintGuard starts a new file at 3.5 MiB.
const LARGEST_LOG: u64 = 8 << 20;

impl Session {
    pub(super) fn follow_taintguard(&self, report: &Report) -> Result<()> {
        let Some(conversation) = report.conversation.as_ref().filter(|_| self.policy.follows_taintguard())
        else {
            return Ok(());
        };
        // A transcript is at FOLDER/projects/PROJECT/ID.jsonl, wherever Claude Code's folder was moved to.
        let folder = report.transcript.as_deref().and_then(|transcript| transcript.ancestors().nth(3));
        let folder = folder.map_or_else(|| self.origin.user.home.join(".claude"), Path::to_owned);
        let path = taintguard::audit_log(&folder, conversation);
        let Ok(bytes) = self.origin.user.with_rights(|| file::read_regular(&path, LARGEST_LOG)) else {
            return Ok(());
        };
        let log = String::from_utf8_lossy(&bytes);
        // Each entry counts once, so that a person's `clear` is not undone by the same old lines.
        let whole_lines = &log[..log.rfind('\n').map_or(0, |end| end + 1)];
        let news = self.progress.lock().followed.advance(whole_lines);
        let labels = taintguard::labels_in_log(&self.policy, news).into_iter();
        self.add_labels(labels.map(|label| Source::new(label, "taintguard", "TaintGuard's log")).collect())
    }
}

/// How far the log has been read. TaintGuard rewrites the whole file each time.
#[derive(Default)]
pub struct Followed {
    length: usize,
    digest: String,
}

impl Followed {
    fn advance<'a>(&mut self, log: &'a str) -> &'a str {
        let continued = log.split_at_checked(self.length).filter(|(old, _)| digest(old) == self.digest);
        if !log.is_empty() {
            *self = Followed { length: log.len(), digest: digest(log) };
        }
        continued.map_or(log, |(_, new)| new)
    }
}
