//! The SQLite file behind the label store: opening it, writing without holding others up, and setting
//! a damaged one aside.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};

const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE sessions (id TEXT PRIMARY KEY, origin TEXT NOT NULL, ledger TEXT NOT NULL) STRICT;
    CREATE TABLE reports (id TEXT NOT NULL, user INTEGER NOT NULL, report TEXT NOT NULL) STRICT;
    CREATE TABLE conversations (user INTEGER, id TEXT, record TEXT NOT NULL, PRIMARY KEY (user, id)) STRICT;";
/// How the name of a damaged file starts.
const DAMAGED: &str = "labels.damaged-";
/// The write-ahead log is moved into the file when it has grown to this.
const LARGEST_LOG: u64 = 4 << 20;

/// What a write must survive.
#[derive(Clone, Copy)]
pub enum Durability {
    Crash,
    PowerLoss,
}

pub struct Database {
    path: PathBuf,
    connection: Mutex<Connection>,
    checkpointing: Mutex<()>,
}

impl Database {
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join("labels.db");
        let connection = connect(&path).or_else(|error| start_anew(&path, error));
        let connection = Mutex::new(connection.with_context(|| format!("cannot open {}", path.display()))?);
        Ok(Self { path, connection, checkpointing: Mutex::default() })
    }

    /// A damaged file that was set aside, with labels that are lost until a person removes it.
    pub fn lost_file(&self) -> Option<PathBuf> {
        let mut entries = std::fs::read_dir(self.path.parent()?).ok()?.flatten();
        let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(DAMAGED))?;
        Some(found.path())
    }

    /// Damage can show at any read. `work` is then done again on a new file.
    fn with<T>(&self, work: impl Fn(&mut Connection) -> Result<T>) -> Result<T> {
        let connection = &mut *self.connection.lock();
        work(connection).or_else(|error| {
            if is_damage(&error) {
                *connection = Connection::open_in_memory()?;
            }
            *connection = start_anew(&self.path, error)?;
            work(connection)
        })
    }

    pub fn read<T>(&self, query: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        self.with(|connection| query(connection))
            .with_context(|| format!("cannot read labels from {}", self.path.display()))
    }

    /// The commit only appends to the log. Waiting for the disk comes after it, when others can write again.
    pub fn write(&self, durability: Durability, change: impl Fn(&Connection) -> Result<()>) -> Result<()> {
        let committed = self.with(|connection| {
            if !self.path.exists() {
                self.restore(connection)?;
            }
            let transaction = connection.transaction()?;
            change(&transaction)?;
            Ok(transaction.commit()?)
        });
        committed
            .and_then(|()| self.settle(durability))
            .with_context(|| format!("cannot store labels in {}", self.path.display()))
    }

    /// The file has been removed, perhaps with its folder, and lives on only in the open connection.
    fn restore(&self, connection: &mut Connection) -> Result<()> {
        self.path
            .parent()
            .map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .transpose()?;
        connection.execute("VACUUM INTO ?1", [self.path.to_string_lossy()])?;
        // Closed first, since it may remove the log that has its name.
        *connection = Connection::open_in_memory()?;
        let _ = std::fs::remove_file(self.path.with_extension("db-wal"));
        *connection = connect(&self.path)?;
        Ok(())
    }

    fn settle(&self, durability: Durability) -> Result<()> {
        let log = File::open(self.path.with_extension("db-wal"))?;
        if let Durability::PowerLoss = durability {
            log.sync_data()?;
        }
        if log.metadata()?.len() > LARGEST_LOG
            && let Some(_only_one) = self.checkpointing.try_lock()
        {
            // The log is only longer for a failure here.
            let _ =
                open(&self.path).and_then(|second| second.execute_batch("PRAGMA wal_checkpoint(PASSIVE);"));
        }
        Ok(())
    }
}

/// Only one daemon uses the file. This way of opening it keeps others out, and needs no shared-memory file.
fn open(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags_and_vfs(path, OpenFlags::default(), "unix-excl")
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = open(path)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0;",
    )?;
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(format <= FORMAT, "it has format {format}, from a newer release of taint-agent");
    if format == 0 {
        connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    // Earlier releases pass over these tables, so they need no new format.
    connection.execute_batch(
"CREATE TABLE IF NOT EXISTS projects (digest TEXT PRIMARY KEY, project TEXT NOT NULL) STRICT;
         CREATE TABLE IF NOT EXISTS work (session TEXT PRIMARY KEY, user INTEGER NOT NULL, folders TEXT NOT NULL, record TEXT NOT NULL) STRICT;",
)?;
    Ok(connection)
}

/// SQLite has no checksums, so damage inside a record shows only as text that does not parse.
fn is_damage(error: &anyhow::Error) -> bool {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, Utf8Error};
    error.downcast_ref::<serde_json::Error>().is_some_and(|error| error.line() > 0)
        || error.downcast_ref::<rusqlite::Error>().is_some_and(|error| {
            matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..) | Utf8Error(..))
                || matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                )
        })
}

/// Sets a damaged file aside. That closes: what it knew is then unknown, and counts as tainted.
fn start_anew(path: &Path, error: anyhow::Error) -> Result<Connection> {
    if !is_damage(&error) {
        return Err(error);
    }
    let aside = path.with_file_name(format!("{DAMAGED}{}.db", taint_system::file::random_name()));
    tracing::error!(
        "{} is damaged ({error}) and is now {}; sessions that it held stay closed",
        path.display(),
        aside.display()
    );
    std::fs::rename(path, &aside)?;
    let _ = std::fs::rename(path.with_extension("db-wal"), aside.with_extension("db-wal"));
    connect(path)
}
