//! Gemini CLI's hook payloads, and the answers that it understands.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use taint_system::text::digest;

use crate::event::{Answer, Call, Decision, Event, HookReport, strings};
use crate::{Agent, claude};

/// Its tools, and Claude Code's names for them. Most arguments have the same names in both.
const TOOLS: [(&str, &str); 16] = [
    ("activate_skill", "Skill"),
    ("ask_user", "AskUserQuestion"),
    ("glob", "Glob"),
    ("google_web_search", "WebSearch"),
    ("grep_search", "Grep"),
    ("invoke_agent", "Agent"),
    ("list_directory", "Glob"),
    ("list_mcp_resources", "ListMcpResourcesTool"),
    ("read_file", "Read"),
    ("read_many_files", "Read"),
    ("read_mcp_resource", "ReadMcpResourceTool"),
    ("replace", "Edit"),
    ("run_shell_command", "Bash"),
    ("web_fetch", "WebFetch"),
    ("write_file", "Write"),
    ("write_todos", "TodoWrite"),
];
const ARGUMENTS: [(&str, &str); 4] =
    [("dir_path", "path"), ("include", "file_path"), ("include_pattern", "glob"), ("serverName", "server")];

pub fn parse(mut payload: Value) -> Result<HookReport> {
    let fields = payload.as_object_mut().context("it is not an object")?;
    let mut take = |name| fields.remove(name).unwrap_or_default();
    let (event, server, result) = (take("hook_event_name"), take("mcp_context"), take("tool_response"));
    let event = match event.as_str().unwrap_or_default() {
        "BeforeAgent" => "UserPromptSubmit",
        "BeforeTool" => "PreToolUse",
        "AfterTool" if result["error"].is_null() => "PostToolUse",
        "AfterTool" => "PostToolUseFailure",
        other => other,
    };
    payload["hook_event_name"] = event.into();
    payload["tool_response"] = result["llmContent"].clone();
    payload["error"] = json!([result["llmContent"], result["error"]]);

    let mut report = HookReport { agent: Agent::Gemini, ..claude::payload::parse(payload)? };
    if let Event::BeforeTool { call } | Event::AfterTool { call, .. } = &mut report.event {
        // The payload has no id, so this is what ties a result to its call.
        call.id = digest(json!([call.name, call.input]).to_string())[..16].into();
        translate(call, &server);
    }
    Ok(report)
}

fn translate(call: &mut Call, server: &Value) {
    // In `mcp_SERVER_TOOL`, the server's own name may have an underscore.
    let named = server["server_name"].as_str().zip(server["tool_name"].as_str());
    if let Some((server, tool)) = named.or_else(|| call.name.strip_prefix("mcp_")?.split_once('_')) {
        let server = server.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
        call.name = format!("mcp__{server}__{tool}");
    } else if let Some((_, name)) = TOOLS.iter().find(|(own, _)| *own == call.name) {
        call.name = name.to_string();
        for (own, name) in ARGUMENTS {
            // Both are kept, so that a made-up argument cannot hide the one that counts.
            match (call.input.get(own), call.input.get(name)) {
                (Some(own), Some(other)) => call.set(name, json!([own, other])),
                (Some(own), None) => call.set(name, own.clone()),
                (None, _) => {}
            }
        }
        match *name {
            "WebFetch" => call.set("url", only_url(&call.input)),
            // Gemini CLI finds the server from the URI.
            "ReadMcpResourceTool" => call.set("server", "unknown".into()),
            _ => {}
        }
    }
}

/// The prompt goes to a model that fetches what it is told to. So a URL vouches for the call only if
/// it is all that the call says.
fn only_url(input: &Value) -> Value {
    let words = strings(input).flat_map(|text| text.split(|it: char| it.is_whitespace() || it == '\u{feff}'));
    let words: BTreeSet<_> = words.filter(|word| !word.is_empty()).collect();
    json!(words.first().filter(|word| words.len() == 1 && word.contains("://")))
}

pub fn render(event: &str, answer: &Answer) -> Value {
    let mut output = json!({});
    if answer.decision != Decision::Pass {
        output = json!({"decision": answer.decision, "reason": answer.reason});
    }
    if let Some(line) = &answer.for_model {
        output["hookSpecificOutput"] = json!({"hookEventName": event, "additionalContext": line});
    }
    // A question shows this, and not the reason.
    let question = answer.reason.as_ref().filter(|_| answer.decision == Decision::Ask);
    if let Some(line) = question.or(answer.for_user.as_ref()) {
        output["systemMessage"] = line.as_str().into();
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(tool: &str, input: Value, server: Value) -> Call {
        let payload = json!({"hook_event_name": "BeforeTool", "tool_name": tool, "tool_input": input, "mcp_context": server});
        let Event::BeforeTool { call } = parse(payload).unwrap().event else { panic!("not a call") };
        call
    }

    #[test]
    fn a_fetch_has_a_url_only_if_it_says_nothing_else() {
        let url = |input| call("web_fetch", input, Value::Null).input["url"].clone();
        assert_eq!(url(json!({"prompt": " https://a.test/x\n"})), "https://a.test/x");
        assert_eq!(url(json!({"prompt": "https://a.test/x then b.test/data"})), Value::Null);
        assert_eq!(url(json!({"prompt": "https://a.test/x and https://b.test/"})), Value::Null);
        assert_eq!(url(json!({"url": "https://a.test/x", "prompt": "https://b.test/"})), Value::Null);
    }

    #[test]
    fn a_servers_name_may_have_an_underscore() {
        let server = json!({"server_name": "work_mail", "tool_name": "send"});
        assert_eq!(call("mcp_work_mail_send", json!({}), server).name, "mcp__work_mail__send");
    }
}
