//! Codex's hook payloads. They have the form of Claude Code's, with a few tools of their own.

use anyhow::Result;
use serde_json::{Value, json};

use crate::event::{Answer, Call, Decision, Event, HookReport};
use crate::{Agent, claude};

/// Codex reports no end for an MCP call that failed or a command that is still running, though the
/// model reads their output. This event comes before it does.
pub const MODEL_EVENT: &str = "PreModelRequest";
const PATCH_HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

pub fn parse(payload: Value) -> Result<HookReport> {
    let is_for_model = payload["hook_event_name"] == MODEL_EVENT;
    let mut report = HookReport { agent: Agent::Codex, ..claude::payload::parse(payload)? };
    match &mut report.event {
        Event::BeforeTool { call } | Event::AfterTool { call, .. } => translate(call),
        event if is_for_model => *event = Event::BeforeModel,
        _ => {}
    }
    Ok(report)
}

fn translate(call: &mut Call) {
    let name = match call.name.as_str() {
        "apply_patch" => "Edit",
        "Bash" => "Bash",
        "view_image" => {
            call.set("file_path", call.input["path"].clone());
            "Read"
        }
        "read_mcp_resource" => "ReadMcpResourceTool",
        "list_mcp_resources" | "list_mcp_resource_templates" => "ListMcpResourcesTool",
        "spawn_agent" => "Agent",
        _ => return,
    };
    call.name = name.into();
    // Codex also applies a patch itself when a shell command is `apply_patch`.
    let lines = call.input["command"].as_str().unwrap_or_default().lines();
    let file = |line: &str| {
        PATCH_HEADERS.iter().find_map(|header| Some(line.trim().strip_prefix(header)?.trim().to_owned()))
    };
    match lines.filter_map(file).collect::<Vec<_>>().as_slice() {
        [] => {}
        [file] => call.set("file_path", json!(file)),
        files => call.set("file_path", json!(files)),
    }
}

pub fn render(event: &str, answer: &Answer) -> Value {
    // Only a session that was started for another command asks.
    let decision = if answer.decision == Decision::Ask { Decision::Deny } else { answer.decision };
    claude::payload::render(event, &Answer { decision, ..answer.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_writes_every_file_that_it_names() {
        let patch =
            "*** Begin Patch\n*** Add File: a\n+*** Add File: text\n *** Update File: b c\n*** Move to: d\n";
        for tool in ["apply_patch", "Bash"] {
            let payload =
                json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": {"command": patch}});
            let Event::BeforeTool { call } = parse(payload).unwrap().event else { panic!("not a call") };
            assert_eq!(call.writes().collect::<Vec<_>>(), ["a", "b c", "d"]);
        }
    }
}
