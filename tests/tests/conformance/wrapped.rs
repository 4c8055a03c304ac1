//! An agent that the session's command starts gets the agent's role, on `run`'s terms.

use std::process::Command;

use serde_json::json;
use taint_lab::*;

use crate::{assert_cut, assert_refused};

/// `prelude` comes before the agent's name in a shell that stays its parent.
fn wrapped(lab: &Lab, flags: &[&str], prelude: &str) -> Command {
    lab.symlink(format!("{BIN}/lab-probe"), "/tmp/claude");
    lab.run(flags, &["sh", "-c", &format!("{prelude} /tmp/claude; true")])
}

#[test]
fn it_keeps_its_model_and_server_from_before_its_first_hook() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (model, mailbox) = (lab.tcp((MODEL, 443)), lab.tcp((MAIL, 993)));
    let mut agent = Agent::silent(&mut wrapped(&lab, &[], ""));
    let (early, server) = (agent.connect("api.anthropic.com:443").unwrap(), agent.server("gmail"));
    agent.conversation = "first".into();
    agent.event("SessionStart", json!({"source": "startup"}));
    assert_eq!(lab.status()["preset"], "strict");
    let shell = agent.shell();
    let shells = shell.connect("api.anthropic.com:443").unwrap();
    agent.read_mail();

    agent.send(early, "old connection").unwrap();
    model.expect("old connection");
    assert_cut(shell.send(shells, "after"));
    lab.kill(lab.daemon_pid());
    lab.revive_daemon();
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    agent.send_to("api.anthropic.com:443", "new connection").unwrap();
    model.expect("new connection");
    server.send_to(mailbox.address, "from the server").unwrap();
    mailbox.expect("from the server");
    assert_refused(shell.send_to(model.address, "after"));
    model.expect_no("after");
}

#[test]
fn on_other_terms_it_is_stopped_with_the_reason() {
    for (flags, prelude, reason) in [
        (&["--label", "untrusted"][..], "", "no longer clean"),
        (&[], "ANTHROPIC_BASE_URL=http://www.lab.test", "that `run` did not have"),
        (&[], "ANTHROPIC_API_KEY=another CLAUDE_CODE_CLIENT_KEY=/", "that `run` did not have"),
        (&[], "cd /tmp;", "another workspace"),
    ] {
        let lab = Lab::new();
        let answer = Agent::silent(&mut wrapped(&lab, flags, prelude)).before("Read", json!({}));
        assert!(answer.decision.is_some() && answer.to_model.contains(reason), "{prelude}: {answer:?}");
    }
}

#[test]
fn a_command_line_that_would_have_no_hooks_is_refused() {
    let lab = Lab::new();
    let run = |line: &str| lab.run(&[], &line.split(' ').collect::<Vec<_>>()).finish();
    for (line, reason) in [
        ("npx -y @openai/codex@latest exec", "directly before `codex`"),
        ("timeout -k 5 60 env A=1 gemini -p", "directly before `gemini`"),
        ("nice claude --bare", "--bare turns"),
    ] {
        let outcome = run(line);
        assert!(outcome.code == 125 && outcome.stderr.contains(reason), "{line}: {outcome:?}");
    }
    assert_eq!(run("timeout 60 echo codex").success(), "codex\n");
}
