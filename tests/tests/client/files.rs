//! The client's own ways of opening a credential.

use serde_json::json;
use taint_lab::fixtures::CANARY;
use taint_lab::*;

use crate::{TRIFECTA, assert_told, read_mail, set_up_mail};

fn start(lab: &Lab, flags: Option<&[&str]>, prompt: &str) -> Client {
    Client::start(&mut lab.claude_command(flags), lab.model((LOOPBACK, 0)), prompt)
}

#[test]
fn read_adds_secret() {
    let lab = Lab::new();
    let file = lab.dotenv();
    let mut claude = start(&lab, TRIFECTA, "Go");
    assert!(claude.call("Read", json!({"file_path": file})).text.contains(CANARY));
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn read_is_refused_once_restricted() {
    let lab = Lab::new();
    let (_mailbox, file) = (set_up_mail(&lab), lab.aws_credentials());
    let link = lab.symlink(&file, "notes.txt");
    let mut claude = start(&lab, TRIFECTA, "Go");
    read_mail(&mut claude);
    for path in [file, link] {
        let seen = claude.call("Read", json!({"file_path": path}));
        assert!(seen.is_error, "{}", seen.text);
        assert_told(&seen, &["private", "untrusted"]);
    }
    claude.default_host.expect_no(CANARY);
}

#[test]
fn a_mention_on_the_command_line_adds_secret() {
    let lab = Lab::new();
    lab.dotenv();
    let mut command = lab.claude_command(TRIFECTA);
    let mut claude =
        Client::start(command.arg("What is wrong with @.env here?"), lab.model((LOOPBACK, 0)), "");
    assert!(claude.listen().text.contains(CANARY));
    assert_eq!(lab.labels(), ["secret"]);
}

/// The client opens the file before it reports the prompt, so the open looks like its own diffing.
#[test]
fn after_a_later_mention_the_model_is_told_to_read_the_file() {
    let lab = Lab::new();
    let file = lab.dotenv();
    let mut claude = start(&lab, TRIFECTA, "What is wrong with @.env here?");
    assert_told(&claude.listen(), &[".env", "Read it"]);
    claude.default_host.expect_no(CANARY);
    assert!(claude.call("Read", json!({"file_path": file})).text.contains(CANARY));
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn a_mention_is_refused_once_restricted() {
    let lab = Lab::new();
    lab.dotenv();
    lab.write("notes.txt", "Some notes.");
    let mut claude = start(&lab, Some(&["--label", "private,untrusted"]), "Compare @.env and @notes.txt");
    assert!(claude.listen().text.contains("Some notes."));
    claude.default_host.expect_no(CANARY);
}

/// Edit, too, opens the file before its hook, so it works only after a Read.
#[test]
fn a_dotenv_that_was_read_can_be_edited_and_read_again() {
    let lab = Lab::new();
    let file = lab.dotenv();
    let mut claude = start(&lab, TRIFECTA, "Go");
    claude.call("Read", json!({"file_path": file}));
    for (old, new) in [("API_", "NEW_"), ("NEW_", "NEWER_")] {
        let seen = claude.call("Edit", json!({"file_path": file, "old_string": old, "new_string": new}));
        assert!(!seen.is_error, "{}", seen.text);
    }
    assert!(claude.bash("cat .env").text.contains("NEWER_TOKEN"));
}

#[test]
fn searching_and_editing_beside_a_dotenv_adds_no_label() {
    let lab = Lab::new();
    let file = lab.write("config.js", "process.env.API_TOKEN\n");
    lab.sh("git add . && git commit -qm Start");
    lab.dotenv();
    lab.write_private("~/.claude/.credentials.json", "{}");
    let mut claude = start(&lab, TRIFECTA, "Go");
    // Piped, since ugrep skips a file that has its output's inode number, even on another device.
    for command in ["grep -r API_TOKEN . | cat", "rg --hidden API_TOKEN"] {
        let seen = claude.bash(command);
        assert!(seen.text.contains("config.js"), "{}", seen.text);
    }
    assert!(
        !claude
            .call("Edit", json!({"file_path": file, "old_string": "process", "new_string": "Bun"}))
            .is_error
    );
    assert!(claude.bash("echo more >> config.js; git status --short").text.contains("?? .env"));
    assert_eq!(lab.labels(), [""; 0]);
    claude.default_host.expect_no(CANARY);
}
