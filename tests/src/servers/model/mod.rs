//! A model API whose every turn is dictated by the test. It speaks each agent's dialect.

mod anthropic;
mod google;
mod openai;

use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::Value;

use crate::{Lab, Listener, MODEL, PATIENCE, Reply, Request};

/// Where each agent looks for its model by default.
pub const HOSTS: [&str; 4] =
    ["api.anthropic.com", "api.openai.com", "chatgpt.com", "generativelanguage.googleapis.com"];

pub struct Model {
    /// HTTPS, at each of the [`HOSTS`].
    pub default_host: Listener,
    /// Plain HTTP, for a base URL.
    pub plain: Listener,
    turns: Receiver<Turn>,
    current: Option<Turn>,
    calls: u32,
}

/// What the client told the model since the model last spoke: results, and what hooks added.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub text: String,
    /// Only Claude Code says.
    pub is_error: bool,
    /// The names of the tools that Claude Code has offered.
    pub tools: Vec<String>,
}

/// Each method but the last gives server-sent events.
trait Dialect: Sync {
    fn call(&self, number: u32, tool: &str, input: Value) -> Vec<Value>;
    fn say(&self, text: &str) -> Vec<Value>;
    /// The tool and the input that run a command.
    fn shell(&self, command: &str) -> (&'static str, Value);
}

/// A request whose reply has begun.
struct Turn {
    dialect: &'static dyn Dialect,
    seen: Seen,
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
        self.turn().seen.clone()
    }

    /// Whether [`Self::listen`] would return at once.
    pub fn is_asked(&mut self) -> bool {
        self.current = self.current.take().or_else(|| self.turns.try_recv().ok());
        self.current.is_some()
    }

    /// Calls a tool, and waits for its result.
    #[track_caller]
    pub fn call(&mut self, tool: &str, input: Value) -> Seen {
        self.ask_for(tool, input);
        self.listen()
    }

    /// The same, where no result will come.
    #[track_caller]
    pub fn ask_for(&mut self, tool: &str, input: Value) {
        self.calls += 1;
        let number = self.calls;
        self.reply(|dialect| dialect.call(number, tool, input));
    }

    #[track_caller]
    pub fn bash(&mut self, command: &str) -> Seen {
        let (tool, input) = self.turn().dialect.shell(command);
        self.call(tool, input)
    }

    /// Ends the conversation.
    #[track_caller]
    pub fn say(&mut self, text: &str) {
        self.reply(|dialect| dialect.say(text));
    }

    #[track_caller]
    fn turn(&mut self) -> &Turn {
        let turn = match self.current.take() {
            Some(turn) => turn,
            None => self.turns.recv_timeout(PATIENCE).expect("a request to the model"),
        };
        self.current.insert(turn)
    }

    #[track_caller]
    fn reply(&mut self, events: impl FnOnce(&dyn Dialect) -> Vec<Value>) {
        let turn = self.turn();
        turn.send(events(turn.dialect));
        self.current = None;
    }
}

impl Seen {
    /// What follows the last of the model's own messages.
    fn since(messages: &Value, is_models: impl Fn(&Value) -> bool) -> Self {
        let mut seen = Self::default();
        let news = messages.as_array().and_then(|messages| messages.rsplit(is_models).next());
        news.into_iter().flatten().for_each(|message| seen.add(message));
        seen
    }

    fn add(&mut self, content: &Value) {
        match content {
            Value::String(text) => self.text.extend([text, "\n"]),
            Value::Array(blocks) => blocks.iter().for_each(|block| self.add(block)),
            Value::Object(block) => {
                self.is_error |= content["is_error"] == true;
                ["content", "text", "output", "parts", "functionResponse", "response", "error"]
                    .into_iter()
                    .filter_map(|key| block.get(key))
                    .for_each(|inner| self.add(inner));
            }
            _ => {}
        }
    }
}

impl Turn {
    fn begin(dialect: &'static dyn Dialect, seen: Seen) -> (Self, Reply) {
        let (events, stream) = channel();
        (Self { dialect, seen, events }, Reply::stream("text/event-stream", stream))
    }

    fn send(&self, events: impl IntoIterator<Item = Value>) {
        for event in events {
            let name = event["type"].as_str().map(|kind| format!("event: {kind}\n")).unwrap_or_default();
            let _ = self.events.send(format!("{name}data: {event}\n\n").into());
        }
    }
}

fn answer(request: &Request, turns: &Sender<Turn>) -> Reply {
    let path = request.path.split('?').next().unwrap();
    let body = serde_json::from_slice(&request.body).unwrap_or_default();
    [anthropic::answer, openai::answer, google::answer]
        .into_iter()
        .find_map(|answer| answer(path, &body, turns))
        .unwrap_or_else(|| Reply::empty(404))
}
