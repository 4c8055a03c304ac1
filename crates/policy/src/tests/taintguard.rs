//! Importing TaintGuard's policies and reading its log.
use serde_json::json;

use super::*;
use crate::taintguard::{audit_log, import, labels_in_log};

#[test]
fn an_imported_policy_decides_the_same_and_names_its_losses() {
    let original = json!({
        "version": 1,
        "mode": "ask",
        "resetOnClear": false,
        "labels": { "HR": { "description": "Staff \"records\"" } },
        "sources": [
            { "id": "hr", "on": "success", "taints": ["HR"], "match": {
                "tool": { "exact": "Read" },
                "arguments": [{ "pointer": "/file_path", "matches": "\\/staff\\/", "flags": "i" }],
            } },
            { "id": "ahead", "taints": ["HR"], "match": { "tool": { "regex": "^mcp__(?=hr)" } } },
            { "id": "preset:web-content", "enabled": false },
        ],
        "sinks": [{
            "id": "no-posts",
            "when": { "anyOf": ["HR"] },
            "block": [{ "tool": { "prefix": "mcp__slack__" } }],
            "except": [{ "tool": { "anyOf": ["mcp__slack__post"] }, "arguments": [{ "pointer": "/channel", "equals": "hr" }] }],
        }],
    });
    let imported = import(&format!("\u{feff}{original}")).unwrap();
    let policy = user(&imported.toml);
    assert_eq!(added(&policy, Timing::Success, "Read", &json!({ "file_path": "/x/STAFF/a" })), labels("hr"));
    assert_eq!(action(&policy, "hr", "mcp__slack__post", &json!({ "channel": "all" })), Action::Ask);
    assert_eq!(action(&policy, "hr", "mcp__slack__post", &json!({ "channel": "hr" })), Action::Allow);
    let expected = ["`resetOnClear`", "look-around", "no matcher remains", "preset:web-content"];
    assert_eq!(imported.notes.len(), expected.len(), "{:?}", imported.notes);
    assert!(
        imported.notes.iter().zip(expected).all(|(note, part)| note.contains(part)),
        "{:?}",
        imported.notes
    );
}

#[test]
fn other_json_is_refused() {
    for text in
        ["{", "{}", r#"{"version":2,"labels":{}}"#, r#"{"version":1,"labels":{},"sinks":[{"blok":[]}]}"#]
    {
        assert!(import(text).is_err(), "{text}");
    }
}

#[test]
fn the_log_only_adds_declared_labels() {
    let log = r#"{"event":"taint","labels":["private","unheard-of"]}
{"event":"declassify","labels":["private","secret"]}
not json
{"event":"rebuild","labels":["untrusted"]}
{"event":"taint","labels":["sec"#;
    assert_eq!(labels_in_log(&preset(Preset::Trifecta), log), labels("private untrusted"));
    assert_eq!(audit_log("/c".as_ref(), "../x").to_str(), Some("/c/taint-guard/audit/.._x.jsonl"));
}
