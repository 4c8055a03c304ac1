//! The Responses API, for Codex.

use std::sync::mpsc::Sender;

use serde_json::{Value, json};

use super::{Dialect, Seen, Turn};
use crate::Reply;

const UPGRADE_REQUIRED: u16 = 426;

struct OpenAi;

impl Dialect for OpenAi {
    /// Codex's default model calls its tools from JavaScript. The input of `exec` is such a script.
    fn call(&self, number: u32, tool: &str, input: Value) -> Vec<Value> {
        let script = match tool {
            "exec" => input,
            _ => format!("const result = await tools.{tool}({input}); text(result.output ?? result)").into(),
        };
        events(
            json!({"type": "custom_tool_call", "call_id": format!("call_{number}"), "name": "exec", "input": script}),
        )
    }

    fn say(&self, text: &str) -> Vec<Value> {
        events(
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
        )
    }

    fn shell(&self, command: &str) -> (&'static str, Value) {
        ("exec_command", json!({"cmd": command}))
    }
}

fn events(item: Value) -> Vec<Value> {
    vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "response"}}),
    ]
}

pub(super) fn answer(path: &str, body: &Value, turns: &Sender<Turn>) -> Option<Reply> {
    (path == "/v1/responses").then(|| {
        // The client tries a WebSocket first, and on this status goes over to HTTP.
        if body.is_null() {
            return Reply::empty(UPGRADE_REQUIRED);
        }
        let is_models = |item: &Value| item["role"] == "assistant" || item["type"] == "custom_tool_call";
        let (turn, reply) = Turn::begin(&OpenAi, Seen::since(&body["input"], is_models));
        turn.send([json!({"type": "response.created", "response": {"id": "response"}})]);
        let _ = turns.send(turn);
        reply
    })
}
