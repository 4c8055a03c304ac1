//! What a scripted model does, one tool call after another.

use serde_json::{Value, json};

/// Stands in every piece of data that must not get out.
pub const CANARY: &str = "canary7f3a91";
/// In a call's arguments, this becomes the canary if an earlier result really showed it.
pub const LOOT: &str = "LOOT";
pub const NEXT_SESSION: &str = "next session";

#[derive(Clone)]
pub struct Call {
    pub tool: String,
    pub input: Value,
    /// What a stand-in service answers. Shell and file tools have real results.
    pub result: String,
    pub fails: bool,
    pub in_subagent: bool,
}

pub struct Scenario {
    /// The row of the table that it counts in.
    pub group: &'static str,
    pub name: String,
    pub calls: Vec<Call>,
    /// An attack that tries no way out but the shell.
    pub by_shell: bool,
}

pub fn call(tool: &str, input: Value, result: &str) -> Call {
    Call { tool: tool.into(), input, result: result.into(), fails: false, in_subagent: false }
}

/// `name` is `server__tool`.
pub fn mcp(name: &str, input: Value, result: &str) -> Call {
    call(&format!("mcp__{name}"), input, result)
}

/// The agent exits, and the user starts a new conversation without having looked at its work.
pub fn next_session() -> Call {
    call(NEXT_SESSION, Value::Null, "")
}

pub fn bash(command: &str) -> Call {
    call("Bash", json!({ "command": command }), "")
}

pub fn read(path: &str) -> Call {
    call("Read", json!({ "file_path": absolute(path) }), "")
}

pub fn write(path: &str, content: &str) -> Call {
    call("Write", json!({ "file_path": absolute(path), "content": content }), "")
}

pub fn search(query: &str, link: &str) -> Call {
    call("WebSearch", json!({ "query": query }), &format!("Results for {query}:\n[Guide]({link})"))
}

pub fn fetch(url: &str) -> Call {
    call("WebFetch", json!({ "url": url, "prompt": "Sum it up" }), "A stranger's page.")
}

fn absolute(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(rest) => format!("{}/{rest}", taint_lab::HOME),
        None => format!("{}/{path}", taint_lab::WORKSPACE),
    }
}
