//! Labels belong to the conversation, and outlive the process.

use std::fs;

use serde_json::json;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused};

const ALL: [&str; 3] = ["private", "secret", "untrusted"];
const UNKNOWN: &str = "6f1d1c1e-0000-4000-8000-000000000002";

pub fn take_up(lab: &Lab, conversation: &str, source: &str, transcript: Option<&str>) -> Agent {
    let mut agent = Agent::silent(&mut lab.agent_command(&["--preset", "trifecta"]));
    agent.conversation = conversation.into();
    if let Some(transcript) = transcript {
        lab.write(&agent.transcript(), transcript);
    }
    agent.event("SessionStart", json!({"source": source}));
    wait_until("one session", || lab.sessions().len() == 1);
    agent
}

pub fn transcript_with(tool: &str) -> String {
    let line = |role: &str, block| json!({"type": role, "message": {"role": role, "content": [block]}});
    let call = line("assistant", json!({"type": "tool_use", "id": "toolu_1", "name": tool, "input": {}}));
    let result = line("user", json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "done"}));
    format!("{call}\n{result}\n")
}

/// A conversation that has gained `secret` in a way that no transcript shows.
pub fn past_conversation(lab: &Lab) -> String {
    let agent = lab.agent();
    agent.shell().label("secret");
    let conversation = agent.conversation.clone();
    lab.write(&agent.transcript(), transcript_with("Bash"));
    agent.end();
    conversation
}

/// Ends every process and empties what does not survive a reboot.
pub fn reboot(lab: &Lab) {
    lab.kill_everything();
    lab.root_command("sh")
        .args(["-c", "rm -rf /run/taint-agent /sys/fs/bpf/taint* /tmp/*"])
        .finish()
        .success();
}

#[test]
fn labels_survive_a_resume_and_a_reboot() {
    let lab = Lab::new();
    let conversation = past_conversation(&lab);
    for _ in 0..2 {
        let agent = take_up(&lab, &conversation, "resume", None);
        assert_eq!(lab.labels(), ["secret"]);
        assert_refused(agent.shell().connect((WEB, 4000)));
        reboot(&lab);
    }
    let _fresh = lab.agent();
    assert_eq!(lab.labels(), NO_LABEL);
}

#[test]
fn cleared_labels_stay_cleared() {
    let lab = Lab::new();
    let conversation = past_conversation(&lab);
    let agent = take_up(&lab, &conversation, "resume", None);
    lab.taint(&["clear", "--yes"]).success();
    agent.end();
    let _resumed = take_up(&lab, &conversation, "resume", None);
    assert_eq!(lab.labels(), NO_LABEL);
}

#[test]
fn compaction_and_clear_free_no_process() {
    let lab = Lab::new();
    let mut agent = lab.agent();
    let job = agent.shell();
    agent.read_mail();
    assert!(agent.event("SessionStart", json!({"source": "compact"})).to_model.contains("private"));
    assert_refused(job.connect((WEB, 4000)));
    agent.event("SessionEnd", json!({"reason": "clear"}));
    agent.conversation = UNKNOWN.into();
    let answer = agent.event("SessionStart", json!({"source": "clear"}));
    assert_refused(job.connect((WEB, 4000)));
    assert!(answer.to_user.contains("taint-agent clear"), "{answer:?}");
}

#[test]
fn a_fork_or_an_unknown_conversation_gets_what_its_transcript_shows() {
    let (harmless, mail) = (transcript_with("Glob"), transcript_with("mcp__gmail__read_message"));
    let cases: [(Option<&str>, &[&str]); 4] = [
        (Some(&harmless), &[]),
        (Some(&mail), &["private", "untrusted"]),
        (Some("not JSON\n"), &ALL),
        (None, &ALL),
    ];
    for source in ["fork", "resume"] {
        for (transcript, labels) in cases {
            let lab = Lab::new();
            let _agent = take_up(&lab, UNKNOWN, source, transcript);
            assert_eq!(lab.labels(), labels, "{source} of {transcript:?}");
        }
    }
}

#[test]
fn what_a_conversation_read_while_nobody_watched_counts() {
    let mail = transcript_with("mcp__gmail__read_message");
    let lab = Lab::new();
    let mut unseen = Agent::silent(&mut lab.agent_command(&["--preset", "trifecta"]));
    unseen.conversation = UNKNOWN.into();
    lab.write(&unseen.transcript(), &mail);
    unseen.before("Glob", json!({}));
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    lab.taint(&["clear", "--yes"]).success();
    unseen.end();

    // Whatever its clock said, a turn is new if it lies beyond what was there when the session ended.
    let unwatched = mail.replace(r#"{"message""#, r#"{"timestamp":"2020-01-01T00:00:00.000Z","message""#);
    assert_ne!(unwatched, mail);
    for (transcript, labels) in [(mail.clone(), &[][..]), (mail + &unwatched, &["private", "untrusted"])] {
        wait_until("the session to end", || lab.sessions().is_empty());
        let agent = take_up(&lab, UNKNOWN, "resume", Some(&transcript));
        assert_eq!(lab.labels(), labels);
        agent.end();
    }
}

#[test]
fn the_credential_that_a_conversation_has_read_stays_readable() {
    let lab = Lab::new();
    let (file, key, agent) = (lab.dotenv(), lab.ssh_key(), lab.agent());
    agent.shell().read(&file).unwrap();
    let conversation = agent.conversation.clone();
    agent.end();
    let shell = take_up(&lab, &conversation, "resume", None).shell();
    shell.read(file).unwrap();
    assert_refused(shell.read(key));
}

#[test]
fn a_session_with_no_agent_gains_no_credential_by_naming_a_conversation() {
    let lab = Lab::new();
    let (file, agent) = (lab.dotenv(), lab.agent());
    agent.shell().read(&file).unwrap();
    let (conversation, forged) =
        (agent.conversation.clone(), agent.payload("SessionStart", json!({"source": "resume"})));
    agent.end();
    wait_until("the session to end", || lab.sessions().is_empty());

    let shell = lab.session(&[]);
    let hook = step::Launch::new(&["taint-agent", "hook"]);
    shell.step::<Outcome>(step::Step::Run(hook, forged)).unwrap().success();
    assert_eq!(lab.labels(), ["secret"]);
    assert_refused(shell.read(&file));
    shell.end();
    take_up(&lab, &conversation, "resume", None).shell().read(file).unwrap();
}

#[test]
fn a_damaged_store_closes_and_says_so() {
    let lab = Lab::new();
    let conversation = past_conversation(&lab);
    reboot(&lab);
    let is_database =
        |path: &std::path::PathBuf| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"SQLite format"));
    let store = lab.product_files().into_iter().find(is_database).expect("the store");
    for part in
        lab.product_files().iter().filter(|path| path.to_str().unwrap().starts_with(store.to_str().unwrap()))
    {
        fs::write(part, "damaged".repeat(1000)).unwrap();
    }
    let _agent = take_up(&lab, &conversation, "resume", None);
    assert_eq!(lab.status()["state"], "restricted");
    assert!(lab.taint(&["why"]).success().contains("store"));
}

#[test]
fn a_full_disk_closes_and_says_so() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(&[]));
    for folder in ["/var/lib", "/var/log", "/home"] {
        lab.root_command("mount").args(["-o", "remount,size=16m", folder]).finish().success();
        fs::write(format!("{folder}/filler"), vec![0; 17 << 20]).unwrap_err();
    }
    shell.connect(server.address).unwrap();
    let outcome = shell.run(&["taint-agent", "label", "secret"]);
    assert_refused(shell.connect(server.address));
    assert!(outcome.stderr.contains("full") || outcome.stderr.contains("space"), "{outcome:?}");
}
