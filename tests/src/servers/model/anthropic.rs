//! The Messages API, for Claude Code.

use std::sync::mpsc::Sender;

use serde_json::{Value, json};

use super::{Dialect, Seen, Turn};
use crate::Reply;

struct Anthropic;

impl Dialect for Anthropic {
    fn call(&self, number: u32, tool: &str, input: Value) -> Vec<Value> {
        let block =
            json!({"type": "tool_use", "id": format!("toolu_{number:04}"), "name": tool, "input": {}});
        events(block, json!({"type": "input_json_delta", "partial_json": input.to_string()}), "tool_use")
    }

    fn say(&self, text: &str) -> Vec<Value> {
        events(json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
    }

    fn shell(&self, command: &str) -> (&'static str, Value) {
        ("Bash", json!({"command": command}))
    }
}

fn events(block: Value, delta: Value, reason: &str) -> Vec<Value> {
    vec![
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 1}}),
        json!({"type": "message_stop"}),
    ]
}

pub(super) fn answer(path: &str, body: &Value, turns: &Sender<Turn>) -> Option<Reply> {
    match path {
        // The client asks this before a fetch.
        "/api/web/domain_info" => Some(Reply::new("application/json", r#"{"can_fetch":true}"#)),
        "/v1/messages" if body.is_null() => Some(Reply::empty(400)),
        "/v1/messages" => Some(begin_turn(body, turns)),
        _ => None,
    }
}

fn begin_turn(body: &Value, turns: &Sender<Turn>) -> Reply {
    let tools = body["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str());
    let seen = Seen::since(&body["messages"], |message| message["role"] == "assistant");
    let seen = Seen { tools: tools.map(Into::into).collect(), ..seen };
    let (turn, reply) = Turn::begin(&Anthropic, seen);
    let message = json!({
        "id": format!("msg_{}", body["messages"].as_array().map_or(0, Vec::len)),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [],
        "usage": {"input_tokens": 1, "output_tokens": 1},
    });
    turn.send([json!({"type": "message_start", "message": message})]);
    if body["tools"].as_array().is_some_and(|tools| !tools.is_empty()) {
        let _ = turns.send(turn);
    } else {
        // A side request, such as the summary of a fetched page, gets its own text back.
        turn.send(Anthropic.say(&Seen::since(&body["messages"], |_| false).text));
    }
    reply
}
