//! Labels on disk, so that they outlive the daemon, a reboot and the session itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{from_str, to_string};
use taint_agents::event::Extent;
use taint_system::text::digest;
use taint_system::time::Time;
use taint_wire::session::{Conversation, History, Report, SessionInfo};

use crate::database::Database;
pub use crate::database::Durability;

const MOST_REPORTS: u32 = 1000;
const MOST_PROJECTS: u32 = 1000;
/// For each user. An older conversation is judged by its transcript, as one that was never seen is.
pub const MOST_CONVERSATIONS: u32 = 20_000;

/// For each conversation that a session has watched to its end, what its transcript then held.
pub type Watched = BTreeMap<String, Extent>;

pub struct Store(pub(crate) Database);

impl Store {
    pub fn open(state: &Path) -> Result<Self> {
        Database::open(state).map(Self)
    }

    /// A damaged file that was set aside, with labels that are lost until a person removes it.
    pub fn lost_file(&self) -> Option<PathBuf> {
        self.0.lost_file()
    }

    pub fn save(&self, info: &SessionInfo, history: &History, durability: Durability) -> Result<()> {
        self.0.write(durability, |connection| save_session(connection, info, history))
    }

    /// As [`Self::save`], except that the conversations lose the labels that the history has lost.
    pub fn save_cleared(&self, info: &SessionInfo, history: &History) -> Result<()> {
        self.0.write(Durability::PowerLoss, |connection| {
            for id in &history.conversations {
                connection.execute(
                    "DELETE FROM conversations WHERE user = ?1 AND id = ?2",
                    params![info.user.uid, id],
                )?;
            }
            save_session(connection, info, history)
        })
    }

    /// Replaces a session by its report.
    pub fn finish(
        &self,
        info: &SessionInfo,
        history: &History,
        report: &Report,
        watched: &Watched,
    ) -> Result<()> {
        const PRUNE: &str = "DELETE FROM conversations WHERE user = ?1 AND rowid <=
            (SELECT rowid FROM conversations WHERE user = ?1 ORDER BY rowid DESC LIMIT 1 OFFSET ?2)";
        self.0.write(Durability::Crash, |connection| {
            connection.prepare_cached("DELETE FROM sessions WHERE id = ?1")?.execute([&report.id])?;
            if info.is_rehearsal {
                return Ok(());
            }
            connection.prepare_cached("INSERT INTO reports VALUES (?1, ?2, ?3)")?.execute(params![
                report.id,
                report.user,
                to_string(report)?
            ])?;
            connection
                .prepare_cached("DELETE FROM reports WHERE rowid <= last_insert_rowid() - ?1")?
                .execute([MOST_REPORTS])?;
            if !history.conversations.is_empty() {
                save_conversations(connection, info, history, watched)?;
                connection.prepare_cached(PRUNE)?.execute([report.user, MOST_CONVERSATIONS])?;
            }
            Ok(())
        })
    }

    /// The sessions that had not ended when the last daemon stopped.
    pub fn sessions(&self) -> Result<Vec<Result<(SessionInfo, History)>>> {
        let rows: Vec<(String, String)> = self.0.read(|connection| {
            let mut query = connection.prepare("SELECT origin, ledger FROM sessions")?;
            Ok(query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
        })?;
        Ok(rows.iter().map(|(info, history)| Ok((from_str(info)?, from_str(history)?))).collect())
    }

    pub fn conversation(&self, user: u32, id: &str) -> Result<Option<Conversation>> {
        self.0.read(|connection| read_conversation(connection, user, id))
    }

    /// Keeps what a project named before a first label, and gives the digest to find it by.
    pub fn save_project(&self, project: &str) -> Result<String> {
        let digest = digest(project);
        self.0.write(Durability::Crash, |connection| {
            connection.prepare_cached("INSERT OR REPLACE INTO projects VALUES (?1, ?2)")?.execute([&digest, project])?;
            connection
                .prepare_cached("DELETE FROM projects WHERE rowid IN (SELECT rowid FROM projects ORDER BY rowid DESC LIMIT -1 OFFSET ?1)")?
                .execute([MOST_PROJECTS])?;
            Ok(())
        })?;
        Ok(digest)
    }

    pub fn project(&self, wanted: &str) -> Result<Option<String>> {
        const QUERY: &str = "SELECT project FROM projects WHERE digest = ?1";
        let found: Option<String> = self
            .0
            .read(|connection| Ok(connection.query_row(QUERY, [wanted], |row| row.get(0)).optional()?))?;
        Ok(found.filter(|project| digest(project) == wanted))
    }

    /// The last ended session whose id starts with `prefix`: anyone's when `user` is absent.
    pub fn last_report(&self, user: Option<u32>, prefix: &str) -> Result<Option<Report>> {
        const QUERY: &str = "SELECT report FROM reports WHERE user = ifnull(?1, user) AND substr(id, 1, length(?2)) = ?2 ORDER BY rowid DESC LIMIT 1";
        self.0.read(|connection| {
            let report: Option<String> =
                connection.query_row(QUERY, params![user, prefix], |row| row.get(0)).optional()?;
            Ok(report.as_deref().map(from_str).transpose()?)
        })
    }
}

fn save_session(connection: &Connection, info: &SessionInfo, history: &History) -> Result<()> {
    let mut statement = connection.prepare_cached("INSERT OR REPLACE INTO sessions VALUES (?1, ?2, ?3)")?;
    statement.execute([&info.id, &to_string(info)?, &to_string(history)?])?;
    save_conversations(connection, info, history, &Watched::new())
}

/// Adds to what is there, since two sessions can have the same conversation open.
fn save_conversations(
    connection: &Connection,
    info: &SessionInfo,
    history: &History,
    watched: &Watched,
) -> Result<()> {
    let (labels, has_agent) = (history.labels(), info.agent.is_some());
    for id in &history.conversations {
        let mut record = read_conversation(connection, info.user.uid, id)?.unwrap_or_default();
        record.sources.retain(|source| !labels.contains(&source.label));
        record.sources.extend(history.sources.iter().cloned());
        // With no agent, any process can name a conversation, so it may only add labels to an agent's.
        if has_agent {
            record.kept.extend(history.kept.iter().cloned());
            record.grants = history.grants.iter().filter(|grant| grant.until.is_none()).cloned().collect();
            record.project = record.project.take().or(history.project.clone());
        }
        if has_agent || !record.has_agent {
            record.extent = watched.get(id).cloned();
            record.whole_until = record.extent.as_ref().map(|_| Time::now());
        }
        record.has_agent |= has_agent;
        let mut statement =
            connection.prepare_cached("INSERT OR REPLACE INTO conversations VALUES (?1, ?2, ?3)")?;
        statement.execute(params![info.user.uid, id, to_string(&record)?])?;
    }
    Ok(())
}

fn read_conversation(connection: &Connection, user: u32, id: &str) -> Result<Option<Conversation>> {
    let mut query =
        connection.prepare_cached("SELECT record FROM conversations WHERE user = ?1 AND id = ?2")?;
    let record: Option<String> = query.query_row(params![user, id], |row| row.get(0)).optional()?;
    Ok(record.as_deref().map(from_str).transpose()?)
}
