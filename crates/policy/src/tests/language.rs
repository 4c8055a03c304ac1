//! Files as people write them, and what their rules mean.

use serde_json::json;

use super::*;

fn error(text: &str) -> String {
    Policy::compile(&inputs(&[(LayerKind::User, text)])).unwrap_err().to_string()
}

#[test]
fn errors_say_where_and_what_was_meant() {
    for (text, expected) in [
        ("protected = 'ci/**'", "1:13: `ci/**` is no plain path: name a file, or a folder for all below it"),
        ("\u{feff}presett = 'strict'", "1:1: unknown key `presett`; did you mean `preset`?"),
        ("preset = 'strct'", "1:10: unknown value `strct`; did you mean `strict`?"),
        (
            "[[source]]\r\nid = 'a'\r\nmatch = 'X'\r\nlabels = [\"secret\", \"privat\"]",
            "4:21: unknown label `privat`; did you mean `private`?",
        ),
        (
            "[[sink]]\nid = 'a'\nmatch = [{ sever = 'x' }]",
            "3:12: unknown key `sever`; did you mean `server`?",
        ),
        (
            "[[sink]]\nid = 'a'\nmatch = { set = 'outbond' }",
            "3:17: unknown set `outbond`; did you mean `outbound`?",
        ),
        ("disable = [\"shel-fetch\"]", "1:12: unknown rule `shel-fetch`; did you mean `shell-fetch`?"),
        ("sink = [{ id = 'a', match = 'X' }, { id = 'a', match = 'Y' }]", "1:43: the id `a` is used twice"),
        ("[[sink]]\nid = 'a'\nmatch = []", "3:9: `match` is empty, so the rule never applies"),
        ("preset\u{a0}= 'strict'", "1:7: U+00A0 is a no-break space: type a plain space"),
        ("preset = “strict”", "1:10: U+201C is a typographic quote: type a straight one"),
        ("```toml\npreset = 'strict'\n```\n", "1:1: this is a Markdown fence, not TOML: delete the line"),
        ("preset = 'strict'\n```", "2:1: this is a Markdown fence, not TOML: delete the line"),
        ("[[allow]]\nto = 'https://a.test/x'", "2:6: a grant opens a whole host, not a URL: write `a.test`"),
    ] {
        assert_eq!(error(text), format!("user.toml:{expected}"));
    }
}

#[test]
fn a_rule_that_could_never_apply_is_an_error() {
    for (rule, expected) in [
        ("match = 'mcp__gmail'", "write `mcp__gmail__*`"),
        ("match = 'Bash(curl:*)'", "{ command = \"curl\" }"),
        ("match = { tool = 'mcp__gmail__.*' }", "use `regex`"),
        ("match = 'Edit|Write'", "give one name"),
        ("match = '*', except = 'WebFech'", "did you mean `WebFetch`?"),
        ("match = { server = 'mcp__gmail' }", "goes under `tool`"),
        ("match = { command = 'curl:*' }", "names no program"),
        ("match = { operation = [] }", "`operation` is empty"),
        ("match = '*', origin = { arguments = 'to', forbid = 'untrustd' }", "did you mean `untrusted`?"),
        ("match = '*', origin = { arguments = 'to', forbid = 'mcp__gmail' }", "write `mcp__gmail__*`"),
        ("match = '*', origin = { arguments = 'to', require = 'Bash' }", "vouches for nothing"),
    ] {
        let error = error(&format!("sink = {{ id = 'a', {rule} }}"));
        assert!(error.starts_with("user.toml:1:") && error.contains(expected), "{error}");
    }
    assert!(error("exception = { id = 'a', match = '*', rules = 'dotenv' }").contains("unknown rule"));
    assert!(error("disable = 'task-legs'").contains("unknown rule"));
}

#[test]
fn errors_stay_on_one_line_without_escapes() {
    let error = error("\"a\\u001b[2J\\nb\" = 1");
    assert!(error.contains("unknown key") && !error.contains(char::is_control), "{error}");
}

#[test]
fn oversized_policies_are_refused() {
    assert!(error(&"#".repeat(2 << 20)).contains("at most 1 MiB"));
    let doubling = (0..40).map(|n| format!("s{} = [{{ set = 's{n}' }}, {{ set = 's{n}' }}]\n", n + 1));
    assert!(error(&format!("[sets]\ns0 = 'X'\n{}", doubling.collect::<String>())).contains("10000 matchers"));
}

#[test]
fn a_custom_label_can_restrict_and_guard() {
    let policy = user(
        r#"
        labels.Patient = "Medical records"
        restrict = { any_of = "patient" }
        source = { id = "records", match = { tool = "Read", path = "records/*" }, labels = "patient", on = "success" }
        sink = { id = "log", match = "Write", when = { all_of = ["patient", "private"] }, action = "audit" }
        "#,
    );
    let record = json!({ "file_path": "/home/me/app/src/../records/1.txt" });
    assert_eq!(added(&policy, Timing::Success, "Read", &record), labels("patient"));
    assert_eq!(added(&policy, Timing::Failure, "Read", &record), labels(""));
    assert_eq!(action(&policy, "patient", "WebSearch", &record), Action::Ask);
    assert_eq!(action(&policy, "patient", "Write", &record), Action::Allow);
    assert_eq!(action(&policy, "patient private", "Write", &record), Action::Audit);
}

#[test]
fn names_match_as_people_spell_them() {
    for matcher in [
        "' MCP__My-Drive__* '",
        "{ server = 'My-Drive' }",
        "{ operation = 'shareFile' }",
        "{ operation = '*-file' }",
    ] {
        let policy = user(&format!("sink = {{ id = 'a', match = {matcher} }}"));
        assert_eq!(action(&policy, "", "mcp__My-Drive__shareFile", &json!({})), Action::Deny, "{matcher}");
        assert_eq!(action(&policy, "", "mcp__other__profile", &json!({})), Action::Allow, "{matcher}");
    }
}

#[test]
fn an_exception_needs_every_value_to_pass() {
    let policy = user(example!("mail-to-colleagues"));
    let send = |held_labels, input| action(&policy, held_labels, "mcp__gmail__send_message", &input);
    let colleagues = json!({ "to": "Ann Lee <ann@Example.com>, bo@example.com", "body": "x" });
    assert_eq!(send("private untrusted", colleagues.clone()), Action::Allow);
    assert_eq!(send("secret untrusted", colleagues), Action::Deny);
    for input in [
        json!({ "to": "x@evil.test, ann@example.com" }),
        json!({ "to": "x@evil.test ann@example.com" }),
        json!({ "to": "\"ann@example.com\" <x@evil.test>" }),
        json!({ "to": "x@evil.test@example.com" }),
        json!({ "to": "ann@example.com", "bcc": ["x@evil.test"] }),
        json!({ "to": "ann@example.com", "also": "x@evil.test" }),
        json!({ "body": "x" }),
        json!({ "to": "ann@example.com", "body": "<img src=//evil.test/x>" }),
        json!({ "to": "ann@example.com", "body": "see https://evil.test/x" }),
    ] {
        assert_eq!(send("private untrusted", input.clone()), Action::Ask, "{input}");
    }
}

#[test]
fn a_sink_needs_only_one_value() {
    for (test, hit, miss) in [
        ("like = 'prod*'", json!(["dev", "PROD-1"]), json!(["dev"])),
        ("matches = '^a+$'", json!({ "deep": ["b", "aa"] }), json!("ab")),
        ("not_matches = '^a+$'", json!(["aa", "b"]), json!(["aa"])),
        ("equals = 3", json!(3), json!("3")),
        ("exists = true", json!(0), json!(null)),
        ("host = '*.a.test'", json!("https://x.A.test/"), json!("https://x.a.test@b.test/")),
        ("max = 5", json!(5), json!(6)),
        ("max_length = 2", json!("éé"), json!("abc")),
    ] {
        let policy = user(&format!("sink = {{ id = 'a', match.arguments = {{ name = '/v', {test} }} }}"));
        assert_eq!(action(&policy, "", "T", &json!({ "v": hit })), Action::Deny, "{test}");
        assert_eq!(action(&policy, "", "T", &json!({ "v": miss })), Action::Allow, "{test}");
    }
}

#[test]
fn explain_names_each_rule_that_matches() {
    let policy = compiled(&[(LayerKind::Project, example!("private-workspace"))]);
    let explain = |name| {
        policy.explain_call(
            &ToolCall { name, input: &json!({}) },
            &labels("private untrusted"),
            &Memory::default(),
        )
    };
    let workspace = "source `workspace` (project.toml): adds private before the call runs";
    for reader in ["Read", "LSP", "Skill", "mcp__serena__find_symbol"] {
        assert_eq!(explain(reader).findings, [workspace]);
    }
    let fetch = explain("WebFetch");
    assert_eq!(
        fetch.findings,
        [
            "source `web` (common.toml): adds untrusted when the call ends",
            workspace,
            "sink `outbound-secret` (common.toml): not active",
            "sink `outbound` (trifecta.toml): ask",
        ]
    );
    assert!(fetch.verdict.starts_with("ask by `outbound`"));
}

#[test]
fn the_schema_knows_the_keys_and_no_others() {
    let schema = schema();
    assert_eq!(schema["additionalProperties"], false);
    assert!(schema["properties"]["sink"].is_object());
    assert_eq!(schema["definitions"]["Source"]["required"], json!(["id", "match", "labels"]));
}
