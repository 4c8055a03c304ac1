//! Labels on disk, so that they outlive the daemon, a reboot and the session itself.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use serde_json::{from_str, to_string};

use crate::session::record::{Conversation, Ledger, Origin, Report};
use crate::time::Time;

const SCHEMA_VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE sessions (id TEXT PRIMARY KEY, origin TEXT NOT NULL, ledger TEXT NOT NULL) STRICT;
    CREATE TABLE reports (id TEXT NOT NULL, user INTEGER NOT NULL, report TEXT NOT NULL) STRICT;
    CREATE TABLE conversations (user INTEGER, id TEXT, record TEXT NOT NULL, PRIMARY KEY (user, id)) STRICT;";
/// How the name of a damaged file starts.
const DAMAGED: &str = "labels.damaged-";
const MOST_REPORTS: u32 = 1000;

/// What a write must survive.
#[derive(Clone, Copy)]
pub enum Durability {
    Crash,
    PowerLoss,
}

pub struct Store {
    connection: Mutex<Connection>,
    path: PathBuf,
}

impl Store {
    /// A damaged file is set aside. That closes: what it knew is then unknown, and counts as tainted.
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join("labels.db");
        let connection = connect(&path).or_else(|error| {
            let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
            if !matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) {
                return Err(error);
            }
            let aside = state.join(format!("{DAMAGED}{}.db", crate::system::file::random_name()));
            tracing::error!(
                "{} is damaged ({error}) and is now {}; sessions that it held stay closed",
                path.display(),
                aside.display()
            );
            std::fs::rename(&path, &aside)?;
            let _ = std::fs::rename(path.with_extension("db-wal"), aside.with_extension("db-wal"));
            connect(&path)
        });
        Ok(Self {
            connection: Mutex::new(connection.with_context(|| format!("cannot open {}", path.display()))?),
            path,
        })
    }

    /// A damaged file that was set aside, with labels that are lost until a person removes it.
    pub fn lost_file(&self) -> Option<PathBuf> {
        let mut entries = std::fs::read_dir(self.path.parent()?).ok()?.flatten();
        let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(DAMAGED))?;
        Some(found.path())
    }

    fn write(&self, durability: Durability, change: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let connection = &mut *self.connection.lock();
        let transact = || {
            connection.pragma_update(
                None,
                "synchronous",
                if let Durability::PowerLoss = durability { "FULL" } else { "NORMAL" },
            )?;
            let transaction = connection.transaction()?;
            change(&transaction)?;
            anyhow::Ok(transaction.commit()?)
        };
        transact().with_context(|| format!("cannot store labels in {}", self.path.display()))
    }

    pub fn save(&self, origin: &Origin, ledger: &Ledger, durability: Durability) -> Result<()> {
        self.write(durability, |connection| {
            save_session(connection, origin, ledger)?;
            save_conversations(connection, origin.user.uid, ledger, false)
        })
    }

    /// As [`Self::save`], except that the conversations lose the labels that the ledger has lost.
    pub fn save_cleared(&self, origin: &Origin, ledger: &Ledger) -> Result<()> {
        self.write(Durability::PowerLoss, |connection| {
            for id in &ledger.conversations {
                connection.execute(
                    "DELETE FROM conversations WHERE user = ?1 AND id = ?2",
                    params![origin.user.uid, id],
                )?;
            }
            save_session(connection, origin, ledger)?;
            save_conversations(connection, origin.user.uid, ledger, false)
        })
    }

    /// Replaces a session by its report.
    pub fn finish(&self, report: &Report, ledger: &Ledger) -> Result<()> {
        self.write(Durability::Crash, |connection| {
            connection.prepare_cached("DELETE FROM sessions WHERE id = ?1")?.execute([&report.id])?;
            connection.prepare_cached("INSERT INTO reports VALUES (?1, ?2, ?3)")?.execute(params![
                report.id,
                report.user,
                to_string(report)?
            ])?;
            connection
                .prepare_cached("DELETE FROM reports WHERE rowid <= last_insert_rowid() - ?1")?
                .execute([MOST_REPORTS])?;
            // A call whose end was never reported may have reached the transcript.
            save_conversations(connection, report.user, ledger, ledger.pending.is_empty())
        })
    }

    /// The sessions that had not ended when the last daemon stopped.
    pub fn sessions(&self) -> Result<Vec<Result<(Origin, Ledger)>>> {
        let connection = self.connection.lock();
        let mut query = connection.prepare("SELECT origin, ledger FROM sessions")?;
        let rows = query.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))?;
        Ok(rows
            .map(|row| {
                row.map_err(Into::into)
                    .and_then(|(origin, ledger)| Ok((from_str(&origin)?, from_str(&ledger)?)))
            })
            .collect())
    }

    pub fn conversation(&self, user: u32, id: &str) -> Result<Option<Conversation>> {
        read_conversation(&self.connection.lock(), user, id)
            .with_context(|| format!("cannot read labels from {}", self.path.display()))
    }

    /// The last ended session whose id starts with `prefix`: anyone's when `user` is absent.
    pub fn last_report(&self, user: Option<u32>, prefix: &str) -> Result<Option<Report>> {
        const QUERY: &str = "SELECT report FROM reports WHERE user = ifnull(?1, user) AND substr(id, 1, length(?2)) = ?2 ORDER BY rowid DESC LIMIT 1";
        let report: Option<String> =
            self.connection.lock().query_row(QUERY, params![user, prefix], |row| row.get(0)).optional()?;
        Ok(report.as_deref().map(from_str).transpose()?)
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    // Only one daemon uses the file, and this way it needs no shared-memory file beside it.
    connection.execute_batch(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;",
    )?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version <= SCHEMA_VERSION, "it has format {version}, from a newer release of taint-agent");
    if version == 0 {
        connection
            .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"))?;
    }
    connection.query_row("SELECT count(length(ledger)) FROM sessions", [], |_| Ok(()))?;
    Ok(connection)
}

fn save_session(connection: &Connection, origin: &Origin, ledger: &Ledger) -> Result<()> {
    let mut statement = connection.prepare_cached("INSERT OR REPLACE INTO sessions VALUES (?1, ?2, ?3)")?;
    Ok(statement.execute([&origin.id, &to_string(origin)?, &to_string(ledger)?]).map(drop)?)
}

/// Adds to what is there, since two sessions can have the same conversation open.
fn save_conversations(connection: &Connection, user: u32, ledger: &Ledger, is_whole: bool) -> Result<()> {
    let held = ledger.labels();
    for id in &ledger.conversations {
        let mut record = read_conversation(connection, user, id)?.unwrap_or_default();
        record.sources.retain(|source| !held.contains(&source.label));
        record.sources.extend(ledger.sources.iter().cloned());
        record.kept.extend(ledger.kept.iter().cloned());
        record.whole_until = is_whole.then(Time::now);
        let mut statement =
            connection.prepare_cached("INSERT OR REPLACE INTO conversations VALUES (?1, ?2, ?3)")?;
        statement.execute(params![user, id, to_string(&record)?])?;
    }
    Ok(())
}

fn read_conversation(connection: &Connection, user: u32, id: &str) -> Result<Option<Conversation>> {
    let mut query =
        connection.prepare_cached("SELECT record FROM conversations WHERE user = ?1 AND id = ?2")?;
    let record: Option<String> = query.query_row(params![user, id], |row| row.get(0)).optional()?;
    Ok(record.as_deref().map(from_str).transpose()?)
}
