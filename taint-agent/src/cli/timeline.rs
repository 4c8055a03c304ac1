//! What a session did, in order: its records, and the files that changed in its workspace meanwhile.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use taint_system::text::quoted;
use taint_system::time::Time;
use taint_wire::audit::{Filter, Page, Record};
use taint_wire::client::Client;
use taint_wire::protocol::Request;
use taint_wire::session::Report;

const MOST_RECORDS: usize = 500;
const MOST_FILES: usize = 100;
const MOST_SEARCHED: usize = 500_000;
/// These hold what was installed or built.
const SKIPPED: [&str; 5] = [".git", "node_modules", "target", ".venv", "__pycache__"];

pub fn lines(client: &mut Client, report: &Report) -> Result<Vec<String>> {
    let filter = Filter { session: Some(report.id.clone()), last: Some(MOST_RECORDS), ..Filter::default() };
    let page: Page = client.call(&Request::Log(filter))?;
    let records = page.lines.iter().filter_map(|line| serde_json::from_str::<Record>(line).ok());
    let mut events: Vec<_> = records.map(|record| (record.time, record.entry.to_string())).collect();
    let changed = changed_files(report);
    let more = changed.len().saturating_sub(MOST_FILES);
    events.extend(
        changed
            .into_iter()
            .take(MOST_FILES)
            .map(|(time, path)| (time, format!("changed  {}", quoted(path.display())))),
    );
    events.sort_by_key(|(time, _)| *time);
    let lines = events.into_iter().map(|(time, event)| format!("  {time}  {event}"));
    let cut =
        (page.lines.len() == MOST_RECORDS).then(|| "  `taint-agent log` has the earlier records".into());
    Ok(cut
        .into_iter()
        .chain(lines)
        .chain((more > 0).then(|| format!("  and {more} more changed files")))
        .collect())
}

/// By the time of each file's last change, which no process can set back.
fn changed_files(report: &Report) -> Vec<(Time, PathBuf)> {
    let (mut folders, mut changed, mut searched) =
        (VecDeque::from([report.workspace.clone()]), Vec::new(), 0);
    while let Some(folder) = folders.pop_front().filter(|_| searched < MOST_SEARCHED) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            searched += 1;
            let since_epoch =
                Duration::new(metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec() as u32);
            let time = Time::from(SystemTime::UNIX_EPOCH + since_epoch);
            if metadata.is_dir() {
                folders.extend(SKIPPED.iter().all(|name| entry.file_name() != *name).then(|| entry.path()));
            } else if time >= report.started && report.ended.is_none_or(|ended| time <= ended) {
                changed
                    .extend(entry.path().strip_prefix(&report.workspace).map(|path| (time, path.to_owned())));
            }
        }
    }
    changed
}
