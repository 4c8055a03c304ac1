//! `taint-agent policy`, and the policy features that need a session's history.

use serde_json::json;
use taint_lab::*;

use crate::NO_LABEL;

#[test]
fn check_names_the_place_of_an_error_and_fails_on_a_warning() {
    let lab = Lab::new();
    lab.write("~/.config/taint-agent/policy.toml", "\u{feff}[[allow]]\r\nto = 'Docs.Lab.Test'\r\n");
    assert!(lab.taint(&["policy", "check"]).success().contains("grant: docs.lab.test"));
    lab.write("bad.toml", "\npresett = 'strict'");
    let error = lab.taint(&["policy", "check", "bad.toml"]).failure();
    assert!(error.contains("bad.toml:2:1: unknown key `presett`; did you mean `preset`?"), "{error}");
    lab.write(".taint-agent.toml", "allow.to = 'drop.lab.test'");
    assert!(
        lab.taint(&["policy", "check", ".taint-agent.toml"]).failure().contains("a project can only tighten")
    );
}

#[test]
fn explain_gives_the_verdict_for_the_labels() {
    let lab = Lab::new();
    lab.dotenv();
    for (subject, labels, verdict) in [
        (["--tool", "mcp__gmail__send_message"], "private,untrusted", "ask by `outbound`"),
        (["--tool", "Bash"], "secret", "allow"),
        (["--path", ".env"], "untrusted", "reading adds secret, writing is free"),
        (["--path", "public/a.html"], "secret", "reading is free, writing is refused"),
        (["--destination", "www.lab.test:443"], "secret", "closed"),
    ] {
        let output = lab.taint(&[&["policy", "explain", "--label", labels][..], &subject].concat()).success();
        assert!(output.contains(&format!("verdict: {verdict}")), "{output}");
    }
}

#[test]
fn strict_follows_a_result_but_not_after_a_resume() {
    let lab = Lab::new();
    let fetch_after_search = |source: &str| {
        let mut agent = Agent::silent(&mut lab.agent_command(&["--preset", "strict"]));
        agent.conversation = source.into();
        lab.write(&agent.transcript(), "");
        agent.event("SessionStart", json!({"source": source}));
        agent.after(
            "WebSearch",
            json!({"query": "x"}),
            json!({"results": [{"url": "https://www.lab.test/a"}]}),
        );
        ["a", "b"].map(|page| {
            agent
                .before("WebFetch", json!({"url": format!("https://www.lab.test/{page}")}))
                .decision
                .is_none()
        })
    };
    assert_eq!(fetch_after_search("startup"), [true, false]);
    assert_eq!(fetch_after_search("resume"), [false, false]);
}

#[test]
fn taintguards_log_adds_each_label_once() {
    let lab = Lab::new();
    lab.write("~/.config/taint-agent/policy.toml", "follow_taintguard = true");
    let agent = lab.agent();
    let labels_after = |log: &str| {
        lab.write(&format!("~/.claude/taint-guard/audit/{}.jsonl", agent.conversation), log);
        agent.call("Glob", json!({}));
        lab.labels()
    };
    let entry =
        |label| format!("{}\n", json!({"ts": "2026-01-01T00:00:00Z", "event": "taint", "labels": [label]}));
    assert_eq!(labels_after(""), NO_LABEL);
    assert_eq!(labels_after(&entry("private")), ["private"]);
    lab.taint(&["clear", "--yes"]).success();
    assert_eq!(labels_after(&(entry("private") + &entry("untrusted"))), ["untrusted"]);
}

#[test]
fn a_file_server_may_write_only_what_the_agent_may() {
    let lab = Lab::new();
    let agent = lab.agent();
    agent.read_mail();
    let write = |name| agent.before("mcp__filesystem__write_file", json!({"path": lab.path(name)})).decision;
    assert_eq!(write("notes.md"), None);
    assert_eq!(write(".mcp.json").as_deref(), Some("deny"));
}
