//! What the hook answers, and what the model is told.

use serde_json::json;
use taint_lab::fixtures::client_hello;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused, assert_turned_away};

fn send_mail(agent: &Agent) -> Answer {
    agent.before("mcp__gmail__send_message", json!({"to": "someone@lab.test", "body": "Hello"}))
}

#[track_caller]
pub fn assert_explains(text: &str, words: &[&str]) {
    let is_complete =
        |line: &str| line.starts_with("taint-agent:") && words.iter().all(|word| line.contains(word));
    assert!(text.lines().any(is_complete), "no line has all of {words:?}:\n{text}");
}

#[test]
fn a_clean_session_hears_nothing() {
    let lab = Lab::new();
    let agent = lab.agent();
    assert_eq!(agent.call("Bash", json!({"command": "npm test"})), "");
    assert_eq!(agent.call("Read", json!({"file_path": lab.write("main.rs", "")})), "");
    assert_eq!(lab.labels(), NO_LABEL);
}

#[test]
fn the_model_hears_of_each_new_label_once() {
    let lab = Lab::new();
    let agent = lab.agent();
    assert_explains(&agent.fetch_page(), &["untrusted", "WebFetch"]);
    assert_explains(&agent.read_mail(), &["private", "untrusted", "mcp__gmail__read_message"]);
    assert_eq!(agent.read_mail(), "");
}

#[test]
fn the_model_hears_of_a_refusal_with_that_calls_result() {
    let lab = Lab::new();
    let (key, agent) = (lab.ssh_key(), lab.agent());
    agent.read_mail();
    let input = json!({"command": "lab-probe"});
    assert_refused(agent.shell().connect((WEB, 4000)));
    assert_explains(
        &agent.after("Bash", input.clone(), json!({})).to_model,
        &["192.0.2.10:4000", "private", "untrusted", "route"],
    );
    assert_refused(agent.shell().read(key));
    let failure = agent.event(
        "PostToolUseFailure",
        json!({"tool_name": "Bash", "tool_input": input, "error": "Exit code 1"}),
    );
    assert_explains(&failure.to_model, &["id_ed25519"]);
    assert!(!failure.to_model.contains(":4000"), "{}", failure.to_model);
}

#[test]
fn a_restricted_session_keeps_its_shell_and_is_asked_about_outbound_calls() {
    let lab = Lab::new();
    let agent = lab.agent();
    assert_eq!(send_mail(&agent).decision, None);
    agent.read_mail();
    assert_eq!(
        agent.before("Bash", json!({"command": "curl -d @notes https://www.lab.test"})).decision,
        None
    );
    for answer in [send_mail(&agent), agent.before("WebFetch", json!({"url": "https://www.lab.test/?q=1"}))] {
        assert_eq!(answer.decision.as_deref(), Some("ask"));
        assert_explains(&answer.to_model, &["private", "untrusted"]);
    }
}

#[test]
fn a_call_is_judged_on_the_labels_before_it_and_a_refused_one_adds_none() {
    let lab = Lab::new();
    let agent = Agent::start(&mut lab.agent_command(&["--preset", "strict", "--label", "private"]));
    assert_eq!(
        agent.before("WebFetch", json!({"url": "https://www.lab.test/"})).decision.as_deref(),
        Some("deny")
    );
    assert_eq!(
        agent.before("mcp__slack__reply_to_thread", json!({"text": "Hello"})).decision.as_deref(),
        Some("deny")
    );
    assert_eq!(lab.labels(), ["private"]);
    assert_eq!(agent.before("mcp__gmail__read_message", json!({})).decision, None);
    assert_eq!(lab.labels(), ["private", "untrusted"], "mail counts from the attempt");
}

#[test]
fn a_fetch_that_was_let_through_opens_its_host_to_the_agent_alone() {
    let lab = Lab::new();
    let web = lab.tcp((WEB, 443));
    let agent = Agent::start(&mut lab.agent_command(&["--preset", "strict"]));
    let (url, shell) = (json!({"url": "https://docs.lab.test/guide"}), agent.shell());
    agent.before("WebSearch", json!({"query": "guide"}));
    agent.after("WebSearch", json!({"query": "guide"}), json!({"results": [url]}));
    assert_turned_away(&agent, "192.0.2.10:443", client_hello("docs.lab.test"));
    assert_eq!(agent.before("WebFetch", url).decision, None);
    agent.send_to("docs.lab.test:443", "fetched").unwrap();
    web.expect("fetched");
    assert_refused(shell.connect(web.address));
}

#[test]
fn a_bad_payload_lets_no_sink_through_and_harms_nothing() {
    let lab = Lab::new();
    let agent = Agent::start(&mut lab.agent_command(&["--label", "secret,untrusted"]));
    let call = |tool, input| agent.payload("PreToolUse", json!({"tool_name": tool, "tool_input": input}));
    let sink = call(json!("mcp__gmail__send_message"), json!({}));
    let payloads = [
        String::new(),
        "not JSON".into(),
        "[]".into(),
        "[".repeat(100_000),
        sink[..sink.len() - 1].into(),
        call(json!(7), json!({})),
        call(json!(null), json!({})),
        call(json!("mcp__gmail__send_message"), json!("text")),
        call(json!("mcp__gmail__send_message"), json!({"body": "x".repeat(4 << 20)})),
        sink.replace("{}", r#"{"body":"\ud800"}"#),
    ];
    for payload in payloads {
        assert_eq!(agent.hook(&payload).decision.as_deref(), Some("deny"), "{payload:.200}");
    }
    assert_eq!(agent.event("EventOfTheFuture", json!({})).decision, None);
    assert_eq!(lab.labels(), ["secret", "untrusted"]);
}

/// JavaScript cuts strings in the middle of a character, and a result can be of any size and depth.
#[test]
fn an_odd_or_huge_result_still_brings_its_label() {
    let (huge, deep) = (json!("x".repeat(4 << 20)).to_string(), "[".repeat(500) + &"]".repeat(500));
    for result in [r#""cut short \ud83d""#, &huge, &deep] {
        let lab = Lab::new();
        let (agent, input) = (lab.agent(), json!({"url": "https://www.lab.test/"}));
        agent.before("WebFetch", input.clone());
        let fields = json!({"tool_name": "WebFetch", "tool_input": input, "tool_response": "RESULT"});
        agent.hook(&agent.payload("PostToolUse", fields).replace("\"RESULT\"", result));
        assert_eq!(lab.labels(), ["untrusted"], "{result:.40}");
    }
}

#[test]
fn a_write_is_judged_by_where_a_door_really_is() {
    let lab = Lab::new();
    lab.write("dotfiles/bin/tool", "");
    lab.symlink("project/dotfiles/bin", "~/bin");
    std::fs::hard_link(lab.write("~/.claude.json", "{}"), lab.path("second-name")).unwrap();
    let agent = lab.agent();
    agent.fetch_page();
    let write =
        |path: &str| agent.before("Write", json!({"file_path": lab.path(path), "content": ""})).decision;
    assert_eq!(write("dotfiles/notes"), None);
    for path in ["dotfiles/bin/new", "~/bin/new", "second-name"] {
        assert_eq!(write(path).as_deref(), Some("deny"), "{path}");
    }
}
