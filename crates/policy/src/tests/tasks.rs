//! What task files allow and withhold.
use serde_json::json;

use super::*;

fn headless(layers: &[(LayerKind, &str)]) -> Policy {
    Policy::compile(&Inputs { headless: true, ..inputs(layers) }).unwrap()
}

fn verdict(policy: &Policy, held_labels: &str, name: &str, input: Value) -> String {
    let verdict = policy.judge(&ToolCall { name, input: &input }, &labels(held_labels), &Memory::default());
    format!("{} {}", verdict.action, verdict.rule).trim().to_owned()
}

#[test]
fn without_the_outside_leg_all_is_closed_from_the_start() {
    let policy = headless(&[
        (LayerKind::User, "allow.to = 'a.test'"),
        (LayerKind::Task, example!("inbox-triage.task")),
    ]);
    assert_eq!(policy.state(&labels("")), State::Restricted);
    assert_eq!(policy.grants(&labels("")), []);
    for (name, input, expected) in [
        ("mcp__gmail__read_message", json!({ "id": "1" }), "allow"),
        ("mcp__gmail__create_draft", json!({ "body": "x" }), "allow"),
        ("mcp__gmail__create_draft", json!({ "body": "x".repeat(20_001) }), "deny task-tools"),
        ("mcp__gmail__forward_message", json!({}), "deny task-tools"),
        ("mcp__gmail__get_image", json!({ "url": "https://evil.test" }), "deny task-legs"),
        ("Agent", json!({}), "deny task-tools"),
    ] {
        assert_eq!(verdict(&policy, "", name, input), expected, "{name}");
    }
}

#[test]
fn a_listed_upload_passes_within_its_limits() {
    let task = (LayerKind::Task, example!("release-upload.task"));
    let policy = headless(&[task]);
    let to = |bucket| json!({ "bucket": bucket });
    assert_eq!(verdict(&policy, "untrusted", "mcp__storage__put_object", to("releases")), "allow");
    assert_eq!(verdict(&policy, "untrusted", "mcp__storage__put_object", to("theirs")), "deny task-tools");
    assert_eq!(verdict(&policy, "", "mcp__storage__delete_object", to("releases")), "ask task-irreversible");
    assert_eq!(verdict(&policy, "", "Read", json!({ "file_path": "a.eml" })), "deny task-legs");

    let floored = headless(&[(LayerKind::Administrator, "preset = 'strict'"), task]);
    assert_eq!(verdict(&floored, "untrusted", "mcp__storage__put_object", to("releases")), "deny outbound");
}

#[test]
fn joining_all_three_legs_asks() {
    let policy =
        headless(&[(LayerKind::Task, "task = { legs = ['private', 'untrusted', 'outside'], tools = '*' }")]);
    assert_eq!(verdict(&policy, "private", "mcp__gmail__send_message", json!({})), "allow");
    assert_eq!(
        verdict(&policy, "private untrusted", "mcp__gmail__send_message", json!({})),
        "ask task-trifecta"
    );
    assert_eq!(verdict(&policy, "private", "WebFetch", json!({})), "ask task-trifecta");
    assert_eq!(verdict(&policy, "secret untrusted", "WebFetch", json!({})), "deny outbound-secret");
}

#[test]
fn without_the_private_leg_no_credential_is_used() {
    let policy =
        headless(&[(LayerKind::Task, "task = { legs = 'outside', tools = { command = 'npm test' } }")]);
    let verdict_on_use = policy.credentials().judge_service_use(&labels(""), State::Clean);
    assert!(matches!(verdict_on_use, OpenVerdict::Refused { .. }));
    for (command, expected) in
        [("npm test -- a", "allow"), ("npm test; make", "deny task-tools"), ("npm x test", "deny task-tools")]
    {
        assert_eq!(verdict(&policy, "", "Bash", json!({ "command": command })), expected, "{command}");
    }
}

#[test]
fn a_task_is_only_taken_from_a_task_file() {
    let error = |kind, text| Policy::compile(&inputs(&[(kind, text)])).unwrap_err().to_string();
    assert_eq!(error(LayerKind::Task, ""), "task.toml: a task file needs a [task] section");
    assert!(error(LayerKind::Flag, example!("inbox-triage.task")).ends_with("given to --task"));
    let project = headless(&[(LayerKind::Project, "task = { legs = 'outside', tools = '*' }")]);
    assert_eq!(verdict(&project, "private", "mcp__gmail__send_message", json!({})), "deny outbound");
}

#[test]
fn without_the_private_leg_no_shell_gets_the_environments_tokens() {
    let task = |legs| headless(&[(LayerKind::Task, &format!("task = {{ legs = {legs}, tools = '*' }}"))]);
    let (without, with) = ("'outside'", "['outside', 'private']");
    let rule = |legs, has_tokens, name, input| {
        let mut session = Session::new(task(legs), "go");
        if has_tokens {
            session.memory.saw_tokens();
        }
        session.judge("", name, input).rule
    };
    assert_eq!(rule(without, true, "Bash", json!({ "command": "make" })), "task-legs");
    assert_eq!(rule(without, true, "Read", json!({ "file_path": "/proc/self/environ" })), "task-legs");
    assert_eq!(rule(without, true, "Read", json!({ "file_path": "a" })), "");
    assert_eq!(rule(without, false, "Bash", json!({ "command": "make" })), "");
    assert_eq!(rule(with, true, "Bash", json!({ "command": "make" })), "");

    let tokens = ["NPM_TOKEN".to_owned()];
    assert!(task(without).check_tokens(&tokens, true).unwrap().unwrap().contains("unset NPM_TOKEN"));
    assert!(task(without).check_tokens(&tokens, false).is_err());
    assert_eq!(task(with).check_tokens(&tokens, false), Ok(None));
}

#[test]
fn an_exception_can_lift_the_rules_on_legs() {
    for (legs, rule, otherwise) in [
        ("['private', 'untrusted', 'outside']", "task-trifecta", "ask task-trifecta"),
        ("['private', 'untrusted']", "task-legs", "deny task-legs"),
    ] {
        let held_labels = if rule == "task-legs" { "private" } else { "private untrusted" };
        let exception =
            format!("exception = {{ id = 'a', rules = '{rule}', match = 'mcp__gmail__send_message' }}");
        let task = format!("task = {{ legs = {legs}, tools = '*' }}");
        let policy = headless(&[(LayerKind::User, &exception), (LayerKind::Task, &task)]);
        assert_eq!(verdict(&policy, held_labels, "mcp__gmail__send_message", json!({})), "allow");
        assert_eq!(verdict(&policy, held_labels, "mcp__gmail__forward_message", json!({})), otherwise);
        let by_project = headless(&[(LayerKind::Project, &exception), (LayerKind::Task, &task)]);
        assert_eq!(verdict(&by_project, held_labels, "mcp__gmail__send_message", json!({})), otherwise);
    }
}
