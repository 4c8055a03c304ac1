//! The label store and the audit log: those of the first release, damaged ones, and full ones.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rusqlite::Connection;
use taint_lab::*;

use crate::resume::{past_conversation, reboot, take_up};
use crate::{NO_LABEL, assert_refused};

/// Written by release 0.1.0. Never make them anew.
macro_rules! first_release {
    ($($name:literal),*) => {
        [$(($name, &include_bytes!(concat!("../../fixtures/0.1.0/", $name))[..])),*]
    };
}

fn state_folder(lab: &Lab) -> PathBuf {
    if lab.mode == Mode::Rootless {
        lab.path("~/.local/state/taint-agent")
    } else {
        "/var/lib/taint-agent".into()
    }
}

/// The daemon keeps the store itself locked.
pub fn copy_of_store(lab: &Lab) -> Connection {
    for name in ["labels.db", "labels.db-wal"] {
        let _ = fs::copy(state_folder(lab).join(name), PathBuf::from("/tmp").join(name));
    }
    Connection::open("/tmp/labels.db").unwrap()
}

/// Stops the daemon, and lets `change` at a store that is all in one file.
fn change_store(lab: &Lab, change: &str) -> PathBuf {
    reboot(lab);
    let path = state_folder(lab).join("labels.db");
    Connection::open(&path).unwrap().execute_batch(change).unwrap();
    path
}

#[test]
fn the_first_releases_store_and_log_open_whole() {
    let lab = Lab::new();
    let files = first_release![
        "labels.db",
        "audit/activity.anchor",
        "audit/activity.000000.jsonl",
        "audit/decisions.anchor",
        "audit/decisions.000000.jsonl"
    ];
    for (name, content) in files {
        lab.write(state_folder(&lab).join(name).to_str().unwrap(), content);
    }
    let (file, key) = (lab.dotenv(), lab.ssh_key());
    let agent = take_up(&lab, "read-a-credential", "resume", None);
    assert_eq!(lab.labels(), ["secret"]);
    agent.shell().read(file).unwrap();
    assert_refused(agent.shell().read(key));
    for (conversation, labels) in
        [("read-a-mail", &["private", "untrusted"][..]), ("read-nothing", &NO_LABEL)]
    {
        lab.kill_everything();
        let _agent = take_up(&lab, conversation, "resume", None);
        assert_eq!(lab.labels(), labels);
    }

    let _keeps_the_daemon = lab.session(&[]);
    lab.taint(&["log", "--verify"]).success();
    let (now, shown) = (lab.taint(&["log", "--json"]).success(), lab.taint(&["log"]).success());
    assert!(!shown.contains("\"hash\""), "a record is shown as it is stored, so it was not understood");
    let logs = files.iter().filter(|(name, _)| name.ends_with(".jsonl"));
    let records: Vec<_> = logs.flat_map(|(_, content)| str::from_utf8(content).unwrap().lines()).collect();
    assert!(records.len() > 20);
    for record in &records {
        assert!(now.contains(record), "{record}");
        let session = serde_json::from_str::<serde_json::Value>(record).unwrap()["session"].take();
        let session = session.as_str().unwrap();
        // The store is root's, and only root can take over a session that was still running.
        let has_ended = |record: &&str| record.contains(session) && record.contains(r#""event":"end""#);
        if lab.mode != Mode::Rootless || records.iter().any(has_ended) {
            lab.taint(&["why", "--session", session]).success();
        }
    }
}

#[test]
fn a_store_that_is_removed_under_the_daemon_is_written_anew() {
    let lab = Lab::new();
    let _keeps_the_daemon = lab.session(&[]);
    let conversation = past_conversation(&lab);
    fs::remove_file(state_folder(&lab).join("labels.db")).unwrap();
    lab.run(&["--label", "untrusted"], &["true"]).finish().success();
    let kept: u32 = copy_of_store(&lab)
        .query_row("SELECT count(*) FROM conversations WHERE id = ?1", [conversation], |row| row.get(0))
        .unwrap();
    assert_eq!(kept, 1);
}

#[test]
fn damage_in_the_middle_of_the_store_is_set_aside() {
    const PAGE: u64 = 4096;
    // The head of each table's and index's first page, and then a record's own text.
    for place in (1..6).map(Some).chain([None]) {
        let lab = Lab::new();
        let conversation = past_conversation(&lab);
        wait_until("the session to end", || lab.sessions().is_empty());
        let store = change_store(&lab, "PRAGMA wal_checkpoint(TRUNCATE)");
        let record =
            || fs::read(&store).unwrap().windows(14).rposition(|text| text == b"whole_until\":\"").unwrap();
        let offset = place.map_or_else(|| record() as u64, |page| page * PAGE);
        fs::File::options().write(true).open(&store).unwrap().write_all_at(&[b'x'; 200], offset).unwrap();

        lab.run(&[], &["true"]).finish().success();
        let _agent = take_up(&lab, &conversation, "resume", None);
        assert!(lab.labels().contains(&"secret".into()), "{place:?}");
        let is_aside = |file: &PathBuf| file.to_str().unwrap().contains("labels.damaged-");
        assert!(lab.product_files().iter().any(is_aside), "{place:?}");
    }
}

#[test]
fn only_the_oldest_conversations_are_forgotten() {
    let lab = Lab::new();
    past_conversation(&lab);
    // Its end saves it again, which must come before the others.
    wait_until("the session to end", || lab.sessions().is_empty());
    let fill = format!(
        "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
         INSERT INTO conversations SELECT {UID}, i, '{{}}' FROM n"
    );
    change_store(&lab, &fill);
    let _keeps_the_daemon = lab.session(&[]);
    let newest = past_conversation(&lab);
    wait_until("the session to end", || lab.sessions().len() == 1);
    let store = copy_of_store(&lab);
    let count = |condition: &str| -> u32 {
        store
            .query_row(&format!("SELECT count(*) FROM conversations WHERE {condition}"), [], |row| row.get(0))
            .unwrap()
    };
    assert_eq!(
        [count("true"), count(&format!("id IN ('2', '{newest}')")), count("id = '1'")],
        [20_000, 2, 0]
    );
}
