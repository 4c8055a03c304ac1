//! The records of what labelled sessions have written.

use std::path::PathBuf;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{from_str, to_string};
use taint_wire::work::Work;

use crate::labels::{Durability, Store};

impl Store {
    /// Does nothing if its session has a record already.
    pub fn add_work(&self, user: u32, work: &Work) -> Result<()> {
        self.0.write(Durability::Crash, |connection| {
            let row = params![work.session, user, to_string(&work.folders)?, to_string(work)?];
            Ok(connection.execute("INSERT OR IGNORE INTO work VALUES (?1, ?2, ?3, ?4)", row).map(drop)?)
        })
    }

    /// Does nothing if the session has no record.
    pub fn change_work(&self, session: &str, change: impl Fn(&mut Work)) -> Result<()> {
        self.0.write(Durability::Crash, |connection| {
            let Some(mut work) = read(connection, session)? else { return Ok(()) };
            change(&mut work);
            let mut update =
                connection.prepare_cached("UPDATE work SET folders = ?2, record = ?3 WHERE session = ?1")?;
            Ok(update.execute([session, &to_string(&work.folders)?, &to_string(&work)?]).map(drop)?)
        })
    }

    pub fn remove_work(&self, session: &str) -> Result<()> {
        self.0.write(Durability::Crash, |connection| {
            Ok(connection.execute("DELETE FROM work WHERE session = ?1", [session]).map(drop)?)
        })
    }

    /// The user's records with a folder at, above or below one of `places`, the oldest first.
    pub fn work_near(&self, user: u32, places: &[PathBuf]) -> Result<Vec<Work>> {
        let is_near = |folder: &PathBuf| {
            places.iter().any(|place| place.starts_with(folder) || folder.starts_with(place))
        };
        self.0.read(|connection| {
            let mut query = connection
                .prepare_cached("SELECT session, folders FROM work WHERE user = ?1 ORDER BY rowid")?;
            let mut found = Vec::new();
            for row in
                query.query_map([user], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))?
            {
                let (session, folders) = row?;
                if from_str::<Vec<PathBuf>>(&folders)?.iter().any(is_near) {
                    found.extend(read(connection, &session)?);
                }
            }
            Ok(found)
        })
    }
}

fn read(connection: &Connection, session: &str) -> Result<Option<Work>> {
    let mut query = connection.prepare_cached("SELECT record FROM work WHERE session = ?1")?;
    let record: Option<String> = query.query_row([session], |row| row.get(0)).optional()?;
    Ok(record.as_deref().map(from_str).transpose()?)
}
