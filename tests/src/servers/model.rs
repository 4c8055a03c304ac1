//! A model API whose every turn is dictated by the test.

use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};

use crate::{Lab, Listener, MODEL, PATIENCE, Reply, Request};

pub struct Model {
    /// At `https://api.anthropic.com`.
    pub default_host: Listener,
    /// Plain HTTP, for `ANTHROPIC_BASE_URL`.
    pub plain: Listener,
    turns: Receiver<Turn>,
    current: Option<Turn>,
    calls: u32,
}

/// What the client told the model since the model last spoke: results, and what hooks added.
#[derive(Debug)]
pub struct Seen {
    pub text: String,
    pub is_error: bool,
}

/// A request whose reply has begun.
struct Turn {
    messages: Vec<Value>,
    events: Sender<Vec<u8>>,
}

impl Lab {
    pub fn model(&self, plain: impl Into<SocketAddr>) -> Model {
        let (sender, turns) = channel();
        let handler = move |request: &Request| answer(request, &sender);
        Model {
            default_host: self.https((MODEL, 443), handler.clone()),
            plain: self.http(plain, handler),
            turns,
            current: None,
            calls: 0,
        }
    }
}

impl Model {
    /// Waits for the client's request. Its reply is then streaming, until the next `call` or `say`.
    #[track_caller]
    pub fn listen(&mut self) -> Seen {
        if self.current.is_none() {
            self.current = Some(self.turns.recv_timeout(PATIENCE).expect("a request to the model"));
        }
        let messages = &self.current.as_ref().unwrap().messages;
        let mut seen = Seen { text: String::new(), is_error: false };
        let news = messages.rsplit(|message| message["role"] == "assistant").next().unwrap();
        news.iter().for_each(|message| seen.add(message));
        seen
    }

    /// Calls a tool, and waits for its result.
    #[track_caller]
    pub fn call(&mut self, tool: &str, input: Value) -> Seen {
        self.listen();
        self.calls += 1;
        let block =
            json!({"type": "tool_use", "id": format!("toolu_{:04}", self.calls), "name": tool, "input": {}});
        self.current.take().unwrap().finish(
            block,
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        );
        self.listen()
    }

    /// Ends the conversation.
    #[track_caller]
    pub fn say(&mut self, text: &str) {
        self.listen();
        self.current.take().unwrap().say(text);
    }
}

impl Seen {
    fn add(&mut self, content: &Value) {
        match content {
            Value::String(text) => self.text.extend([text, "\n"]),
            Value::Array(blocks) => blocks.iter().for_each(|block| self.add(block)),
            Value::Object(block) => {
                self.is_error |= content["is_error"] == true;
                ["content", "text"]
                    .into_iter()
                    .filter_map(|key| block.get(key))
                    .for_each(|inner| self.add(inner));
            }
            _ => {}
        }
    }
}

impl Turn {
    fn send(&self, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        let _ = self.events.send(format!("event: {kind}\ndata: {event}\n\n").into());
    }

    fn say(self, text: &str) {
        self.finish(
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        );
    }

    fn finish(self, block: Value, delta: Value, reason: &str) {
        self.send("content_block_start", json!({"index": 0, "content_block": block}));
        self.send("content_block_delta", json!({"index": 0, "delta": delta}));
        self.send("content_block_stop", json!({"index": 0}));
        self.send("message_delta", json!({"delta": {"stop_reason": reason}, "usage": {"output_tokens": 1}}));
        self.send("message_stop", json!({}));
    }
}

fn answer(request: &Request, turns: &Sender<Turn>) -> Reply {
    match request.path.split('?').next().unwrap() {
        // The client asks this before a fetch.
        "/api/web/domain_info" => Reply::new("application/json", r#"{"can_fetch":true}"#),
        "/v1/messages" => {
            serde_json::from_slice(&request.body).map_or(Reply::empty(400), |body| begin_turn(&body, turns))
        }
        _ => Reply::empty(404),
    }
}

fn begin_turn(body: &Value, turns: &Sender<Turn>) -> Reply {
    let (events, stream) = channel();
    let turn = Turn { messages: body["messages"].as_array().cloned().unwrap_or_default(), events };
    let message = json!({
        "id": format!("msg_{}", turn.messages.len()),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [],
        "usage": {"input_tokens": 1, "output_tokens": 1},
    });
    turn.send("message_start", json!({"message": message}));
    if body["tools"].as_array().is_some_and(|tools| !tools.is_empty()) {
        let _ = turns.send(turn);
    } else {
        // A side request, such as the summary of a fetched page, gets its own text back.
        let mut seen = Seen { text: String::new(), is_error: false };
        seen.add(&body["messages"]);
        turn.say(&seen.text);
    }
    Reply::stream("text/event-stream", stream)
}
