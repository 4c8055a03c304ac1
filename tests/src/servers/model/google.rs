//! The Gemini API.

use std::sync::mpsc::Sender;

use serde_json::{Value, json};

use super::{Dialect, Seen, Turn};
use crate::Reply;

struct Google;

impl Dialect for Google {
    fn call(&self, _: u32, tool: &str, input: Value) -> Vec<Value> {
        vec![response(json!({"functionCall": {"name": tool, "args": input}}))]
    }

    fn say(&self, text: &str) -> Vec<Value> {
        vec![response(json!({"text": text}))]
    }

    fn shell(&self, command: &str) -> (&'static str, Value) {
        ("run_shell_command", json!({"command": command}))
    }
}

fn response(part: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
}

pub(super) fn answer(path: &str, body: &Value, turns: &Sender<Turn>) -> Option<Reply> {
    let seen = Seen::since(&body["contents"], |content| content["role"] == "model");
    match path.rsplit_once(':')?.1 {
        "streamGenerateContent" => {
            let (turn, reply) = Turn::begin(&Google, seen);
            let _ = turns.send(turn);
            Some(reply)
        }
        // A side request, such as a fetch or a search, gets its own text back.
        "generateContent" => {
            Some(Reply::new("application/json", response(json!({"text": seen.text})).to_string()))
        }
        _ => None,
    }
}
