//! Takes labels from TaintGuard's audit log, for people who run both.

use std::path::Path;

use taint_agents::event::HookReport;
use taint_policy::{Policy, taintguard};
use taint_system::file;
use taint_system::text::digest;
use taint_system::user::User;
use taint_wire::session::Source;

/// TaintGuard starts a new file at 3.5 MiB.
const LARGEST_LOG: u64 = 8 << 20;

/// The log of the conversation that `report` is from.
pub fn read_log(user: &User, report: &HookReport) -> Option<String> {
    // A transcript is at FOLDER/projects/PROJECT/ID.jsonl, wherever Claude Code's folder was moved to.
    let folder = report.transcript.as_deref().and_then(|transcript| transcript.ancestors().nth(3));
    let folder = folder.map_or_else(|| user.home.join(".claude"), Path::to_owned);
    let path = taintguard::audit_log(&folder, report.conversation.as_ref()?);
    let bytes = user.with_rights(|| file::read_regular(&path, LARGEST_LOG)).ok()?;
    let log = String::from_utf8_lossy(&bytes);
    Some(log[..log.rfind('\n').map_or(0, |end| end + 1)].into())
}

/// How far the log has been read. TaintGuard rewrites the whole file each time.
#[derive(Default)]
pub struct Followed {
    length: usize,
    digest: String,
}

impl Followed {
    /// Each entry counts once, so that a person's `clear` is not undone by the same old lines.
    pub fn new_sources(&mut self, policy: &Policy, log: &str) -> Vec<Source> {
        let labels = taintguard::labels_in_log(policy, self.advance(log)).into_iter();
        labels.map(|label| Source::new(label, "taintguard", "TaintGuard's log")).collect()
    }

    fn advance<'a>(&mut self, log: &'a str) -> &'a str {
        let continued = log.split_at_checked(self.length).filter(|(old, _)| digest(old) == self.digest);
        if !log.is_empty() {
            *self = Followed { length: log.len(), digest: digest(log) };
        }
        continued.map_or(log, |(_, new)| new)
    }
}
