//! What a prompt pulls in without a tool call.

use serde_json::{Value, json};

use crate::call::READ_RESOURCE;
use crate::{Fired, Policy, Timing, ToolCall};

impl Policy {
    /// Treats `@file` and `@server:resource` mentions, MCP prompts and `!command` as the tool
    /// calls that would bring the same text.
    pub fn fired_by_prompt(&self, prompt: &str) -> Vec<Fired> {
        let always = Fired { rule: "prompt_labels".into(), labels: self.prompt_labels.clone() };
        let mut all = Vec::from_iter(Some(always).filter(|fired| !fired.labels.is_empty()));
        for (name, input) in implied_calls(prompt) {
            for fired in self.fired(&ToolCall { name, input: &input }, Timing::Any) {
                if !all.contains(&fired) {
                    all.push(fired);
                }
            }
        }
        all
    }
}

/// What follows each `@` that starts a word: a file's name, or `server:resource`.
pub fn mentions(prompt: &str) -> impl Iterator<Item = &str> {
    let starts = prompt.match_indices('@').map(|(at, _)| prompt.split_at(at));
    starts
        .filter(|(before, _)| before.chars().next_back().is_none_or(char::is_whitespace))
        .filter_map(|(_, rest)| match rest[1..].strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => {
                let word = rest[1..].split(|c: char| c.is_whitespace() || c == '#').next()?;
                Some(word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')']))
            }
        })
        .filter(|mention| !mention.is_empty())
}

/// The agent also reports as prompts what a background job, another agent or a server sent it.
pub(crate) fn is_relayed(prompt: &str) -> bool {
    const TAGS: [&str; 5] =
        ["<bash-stdout", "<channel ", "<cross-session-message", "<task-notification", "<teammate-message"];
    let tag = prompt.trim_start().strip_prefix('<').and_then(|rest| rest.split(['>', ' ']).next());
    // Its own wrappers have a hyphen in their names, which people's `<task>` and `<context>` lack.
    tag.is_some_and(|tag| tag.contains('-')) || TAGS.iter().any(|tag| prompt.contains(tag))
}

pub(crate) fn implied_calls(prompt: &str) -> Vec<(&'static str, Value)> {
    let mut calls = Vec::new();
    let start = prompt.trim_start();
    if let Some(command) = start.strip_prefix('!').or(start.strip_prefix("<bash-input>")) {
        calls.push(("Bash", json!({ "command": command })));
    }
    if start.starts_with("/mcp__") {
        calls.push(("Skill", json!({ "skill": start[1..].split_whitespace().next() })));
    }
    for pushed in prompt.split("<channel source=\"").skip(1) {
        calls.push((READ_RESOURCE, json!({ "server": pushed.split('"').next() })));
    }
    for mention in mentions(prompt) {
        calls.push(("Read", json!({ "file_path": mention })));
        // `@src/main.rs:12` is a file and a line, not a server and a resource.
        let is_resource = |(server, uri): &(&str, &str)| {
            !server.contains('/') && !uri.chars().all(|c| c.is_ascii_digit() || ":-".contains(c))
                || !server.contains(['/', '.'])
        };
        if let Some((server, uri)) = mention.split_once(':').filter(is_resource) {
            calls.push((READ_RESOURCE, json!({ "server": server, "uri": uri })));
        }
    }
    calls
}
