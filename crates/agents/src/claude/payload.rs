//! Claude Code's hook payloads, and the answers that it understands.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Agent;
use crate::event::{Answer, Call, Decision, Event, HookReport, UNREPORTED_END};

#[derive(Deserialize)]
struct Payload {
    hook_event_name: String,
    session_id: Option<String>,
    transcript_path: Option<PathBuf>,
    cwd: Option<PathBuf>,
    source: Option<String>,
    prompt: Option<String>,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    #[serde(default)]
    tool_input: Value,
    #[serde(default)]
    tool_response: Value,
    #[serde(default)]
    error: Value,
}

pub fn parse(payload: Value) -> Result<HookReport> {
    let payload: Payload = serde_json::from_value(payload)?;
    let names_tool = payload.tool_name.is_some();
    let call = || {
        let name = payload.tool_name.filter(|name| !name.is_empty()).context("it has no tool_name")?;
        anyhow::Ok(Call {
            id: payload.tool_use_id.unwrap_or_else(|| name.clone()),
            name,
            input: payload.tool_input,
        })
    };
    let event = match payload.hook_event_name.as_str() {
        "SessionStart" => {
            Event::Start { resumed: !matches!(payload.source.as_deref(), None | Some("startup" | "clear")) }
        }
        "UserPromptSubmit" | "UserPromptExpansion" => {
            Event::Prompt { text: payload.prompt.context("it has no prompt")? }
        }
        "PreToolUse" => Event::BeforeTool { call: call()? },
        "PreSkillShellCommand" => Event::BeforeTool { call: Call { id: UNREPORTED_END.into(), ..call()? } },
        "PostToolUse" => Event::after_tool(call()?, false, &payload.tool_response),
        "PostToolUseFailure" => Event::after_tool(call()?, true, &payload.error),
        "PermissionRequest" | "PermissionDenied" => Event::Other,
        unknown if names_tool => {
            bail!("the event {} concerns a tool, and is unknown", taint_system::text::quoted(unknown))
        }
        _ => Event::Other,
    };
    let folder = payload.cwd.unwrap_or_default();
    Ok(HookReport {
        agent: Agent::Claude,
        conversation: payload.session_id,
        transcript: payload.transcript_path,
        folder,
        event,
    })
}

pub fn render(event: &str, answer: &Answer) -> Value {
    let mut output = json!({});
    let mut say = |name: &str, value: Value| {
        output["hookSpecificOutput"]["hookEventName"] = event.into();
        output["hookSpecificOutput"][name] = value;
    };
    // Never "allow", which would skip the user's own permission rules.
    if answer.decision != Decision::Pass {
        say("permissionDecision", json!(answer.decision));
        say("permissionDecisionReason", json!(answer.reason));
    }
    if let Some(line) = &answer.for_model {
        say("additionalContext", line.as_str().into());
    }
    if let Some(line) = &answer.for_user {
        output["systemMessage"] = line.as_str().into();
    }
    output
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use taint_fuzz::{mutated, seeded};

    use super::*;
    use crate::parse_json;

    const CALL: &str = r#"{"hook_event_name":"PreToolUse","tool_name":"WebFetch","tool_use_id":"1",
        "tool_input":{"url":"http://a.test:80/x","prompt":"é \ud83d\ude00"},"cwd":"/"}"#;
    const OTHER_CALLS: [&str; 3] = [
        r#"{"hook_event_name":"PreToolUse","tool_name":"apply_patch","tool_input":{"command":"*** Add File: é"}}"#,
        r#"{"hook_event_name":"BeforeTool","tool_name":"web_fetch","tool_input":{"prompt":"https://a.test/é"}}"#,
        r#"{"hook_event_name":"BeforeTool","tool_name":"mcp_a_b","tool_input":{},"mcp_context":{"server_name":"a","tool_name":"b"}}"#,
    ];
    const TOKENS: &[&[u8]] = &[b"\\ud83d", b"\\", b"\"", b"null", b"[", b"\xff", b"@", b"://", b"1e999"];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_call_is_an_error_or_still_a_call(bytes in mutated(Just(CALL.into()), TOKENS)) {
            let Ok(payload) = parse_json(&bytes) else { return Ok(()) };
            let names_tool = payload.get("tool_name").is_some_and(|name| !name.is_null());
            match parse(payload).map(|report| report.event) {
                Ok(Event::BeforeTool { call }) => {
                    prop_assert!(call.fetches().is_none_or(|endpoint| !endpoint.host.contains(['/', '@', ' '])));
                }
                Ok(other) => prop_assert!(!names_tool, "a call was taken for {other:?}"),
                Err(_) => {}
            }
        }

        #[test]
        fn no_agents_adapter_takes_a_damaged_call_for_something_else(
            bytes in mutated(proptest::sample::select(&OTHER_CALLS[..]).prop_map(Vec::from), TOKENS),
        ) {
            let Ok(payload) = parse_json(&bytes) else { return Ok(()) };
            let agent = match payload["hook_event_name"].as_str() {
                Some("PreToolUse") => Agent::Codex,
                Some("BeforeTool") => Agent::Gemini,
                _ => return Ok(()),
            };
            let event = agent.parse(payload).map(|report| report.event);
            prop_assert!(matches!(event, Ok(Event::BeforeTool { .. }) | Err(_)), "{event:?}");
        }

        #[test]
        fn any_javascript_string_can_be_read(units in proptest::collection::vec(
            prop_oneof![0xd7ffu16..0xe001, Just(0x5c), Just(0x75), any::<u16>()], 0..6
        )) {
            let escape = |unit: &u16| if *unit == 0x5c { r"\\".into() } else { format!("\\u{unit:04x}") };
            let json = format!("\"{}\"", units.iter().map(escape).collect::<String>());
            prop_assert_eq!(parse_json(json.as_bytes()).unwrap(), String::from_utf16_lossy(&units));
        }
    }
}
