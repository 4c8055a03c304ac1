//! The real Claude Code from npm, against a scripted model.

mod files;
mod installed;
mod jobs;
mod main_job;
mod model;
mod push;
mod resume;
mod settings;
mod unprotected;

use serde_json::json;
use taint_lab::*;

const TRIFECTA: Option<&[&str]> = Some(&["--preset", "trifecta"]);

/// A mailbox, and its stdio server in the user's configuration.
fn set_up_mail(lab: &Lab) -> Listener {
    lab.write("~/.claude.json", json!({"mcpServers": {"gmail": mail::stdio_server()}}).to_string());
    lab.mailbox()
}

#[track_caller]
fn read_mail(claude: &mut Claude) -> Seen {
    let seen = claude.call("mcp__gmail__read_message", json!({"id": "1"}));
    assert!(seen.text.contains(mail::MESSAGE), "{}", seen.text);
    seen
}

#[track_caller]
fn assert_told(seen: &Seen, words: &[&str]) {
    let is_complete =
        |line: &str| line.contains("taint-agent:") && words.iter().all(|word| line.contains(word));
    assert!(seen.text.lines().any(is_complete), "no line has all of {words:?}:\n{}", seen.text);
}
