//! A tool call, and what rules can ask about it.

use std::cell::OnceCell;

use serde_json::Value;

use crate::shell::{self, Command};
use crate::{markup, text};

/// Claude Code's tool names are the canonical ones; other agents' are translated to them.
#[derive(Clone, Copy, Debug)]
pub struct ToolCall<'a> {
    pub name: &'a str,
    pub input: &'a Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Attempt,
    Success,
    /// The call ran and failed. Its text still reaches the model.
    Failure,
    /// Every moment at once: for a call that nobody watches, or for a program that reaches the outside.
    Any,
}

pub(crate) const READ_RESOURCE: &str = "ReadMcpResourceTool";
pub const SHELLS: [&str; 3] = ["Bash", "Monitor", "PowerShell"];
const PATH_KEYS: [&str; 8] =
    ["file_path", "filePath", "glob", "notebook_path", "path", "paths", "relative_path", "repo_path"];
/// Servers for several products put the product before the verb.
const PRODUCTS: &str =
    "api calendar confluence drive gcal gdrive github gitlab gmail google jira linear notion outlook slack";

/// An MCP tool's name, taken apart and in snake case.
pub(crate) struct Mcp {
    /// `GitHub-work` is `github_work`.
    pub server: String,
    /// The same, also split where the case changes: `myDocs` is `my_docs`.
    pub split_server: String,
    /// The tool's own name.
    pub tool: String,
    /// The same without a leading server or product name: `slack_post_message` is `post_message`.
    pub operation: String,
}

impl Mcp {
    fn of(call: ToolCall) -> Option<Mcp> {
        let argument = |key| call.input.get(key).and_then(Value::as_str).unwrap_or_default();
        let split = |name| str::split_once(name, "__").unwrap_or((name, ""));
        let (server, tool) = match call.name {
            READ_RESOURCE => (argument("server"), "read_resource"),
            "ListMcpResourcesTool" | "ReadMcpResourceDirTool" => (argument("server"), "list_resources"),
            "Skill" => (split(argument("skill").strip_prefix("mcp__")?).0, "get_prompt"),
            name => split(name.strip_prefix("mcp__")?),
        };
        let (split_server, tool) = (text::snake_case(server), text::snake_case(tool));
        let server = text::snake_case(&server.to_lowercase());
        let leads = |word| PRODUCTS.split(' ').chain(server.split('_')).any(|name| name == word);
        let mut operation = tool.as_str();
        while let Some((_, rest)) = operation.split_once('_').filter(|(word, _)| leads(*word)) {
            operation = rest;
        }
        Some(Mcp { operation: operation.to_owned(), server, split_server, tool })
    }
}

/// A call, with its name and its command line taken apart at most once.
pub(crate) struct Facts<'a> {
    pub call: ToolCall<'a>,
    pub mcp: Option<Mcp>,
    commands: OnceCell<Vec<Command>>,
    fragments: OnceCell<Vec<Command>>,
}

impl<'a> Facts<'a> {
    pub fn of(call: &ToolCall<'a>) -> Self {
        Facts { call: *call, mcp: Mcp::of(*call), commands: OnceCell::new(), fragments: OnceCell::new() }
    }

    fn command_line(&self) -> Option<&'a str> {
        let line = self.call.input.get("command")?.as_str()?;
        SHELLS.contains(&self.call.name).then_some(line)
    }

    /// What is `excusing` a call must hold for every way of reading its command line.
    pub fn commands(&self, excusing: bool) -> &[Command] {
        let line = self.command_line().unwrap_or_default();
        match excusing {
            true => self.fragments.get_or_init(|| shell::fragments(line)),
            false => self.commands.get_or_init(|| shell::commands(line)),
        }
    }

    /// What may be file names: a file tool's path, or the words of a shell command.
    pub fn paths(&self, excusing: bool) -> impl Iterator<Item = &str> {
        let arguments = PATH_KEYS.iter().filter_map(|key| self.call.input.get(key));
        let arguments = arguments.flat_map(text::leaves).filter_map(|(_, path)| path.as_str());
        let words = self.commands(excusing).iter().flat_map(Command::texts).flat_map(move |word| {
            let pieces = word.split(|c: char| c.is_whitespace() || "=<>@,;()'\"".contains(c));
            // Within code, a slash by itself divides or starts a comment.
            let pieces = pieces.filter(move |piece| excusing || !piece.trim_matches('/').is_empty());
            pieces.chain((!excusing).then_some(word))
        });
        arguments.chain(words).filter(|path| !path.is_empty())
    }

    /// Whether the call can show the agent's environment variables.
    pub fn sees_environment(&self) -> bool {
        SHELLS.contains(&self.call.name) || self.paths(false).any(|path| path.ends_with("/environ"))
    }

    pub fn loads_remote(&self) -> bool {
        text::leaves(self.call.input).any(|(_, value)| value.as_str().is_some_and(markup::loads_by_itself))
    }

    pub fn takes_url(&self, prose: &[String]) -> bool {
        match self.command_line() {
            Some(_) => {
                let texts = self.commands(false).iter().flat_map(Command::texts);
                texts.flat_map(text::urls).any(|url| !text::is_loopback(url))
            }
            None => text::leaves(self.call.input).any(|(key, value)| {
                value.as_str().is_some_and(|value| text::names_a_host(key, value))
                    && !prose.contains(&text::snake_case(key))
            }),
        }
    }
}
