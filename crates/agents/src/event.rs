//! What a hook layer reports and is told, in terms that are the same for every agent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use taint_policy::{Label, ToolCall};
use taint_system::text::digest;
use taint_system::time::Time;

use crate::Agent;
use crate::setup::Endpoint;

/// The id of a call whose end no hook reports. It is over by the next event of another kind.
pub const UNREPORTED_END: &str = "inline command";

/// How much of a result the daemon gets to see. The digest covers all of it.
const LONGEST_OUTPUT: usize = 1 << 20;
/// How many strings of a call are checked for being a credential's name.
const MOST_NAMES: usize = 1024;
/// Twice what Linux lets `sh -c` have.
const LONGEST_COMMAND: usize = 256 << 10;
const MOST_MENTIONS: usize = 10_000;
const LONGEST_ID: usize = 1024;
const LONGEST_PATH: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct HookReport {
    #[serde(default)]
    pub agent: Agent,
    /// The agent's id for the conversation, under which labels are kept for a later resume.
    pub conversation: Option<String>,
    pub transcript: Option<PathBuf>,
    /// What relative paths in a call start from.
    #[serde(default)]
    pub folder: PathBuf,
    pub event: Event,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// `resumed`: the model's context is not empty.
    Start {
        resumed: bool,
    },
    Prompt {
        text: String,
    },
    BeforeTool {
        call: Call,
    },
    AfterTool {
        call: Call,
        #[serde(default)]
        failed: bool,
        #[serde(default)]
        output: String,
        #[serde(default)]
        digest: String,
    },
    /// The model is about to read the output of every call so far, also of those with no reported end.
    BeforeModel,
    /// A payload that may have been any tool's result.
    Unreadable,
    Other,
}

/// Tools go by Claude Code's names and arguments, whichever agent calls them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub input: Value,
}

/// One thing that a transcript shows.
pub enum Past {
    /// Whose transcript it is: for a fork, the parent's.
    Conversation(String),

    Prompt(String),
    Call(Call),
    Label(Label),
}

/// How much a transcript holds. Two of these tell whether a conversation has gone on, with no clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// For each of its parts, a count that grows whenever the model takes something in.
    pub sizes: BTreeMap<String, u64>,
    pub last_turn: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// No objection, which leaves it to the agent's own permission rules.
    #[default]
    Pass,
    Ask,
    Deny,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub decision: Decision,
    pub reason: Option<String>,
    pub for_model: Option<String>,
    pub for_user: Option<String>,
    /// The person is being asked, so the hook is to send its event again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_waiting: bool,
}

impl HookReport {
    /// Bounds what the daemon keeps, and what takes many times its own size to judge.
    pub fn check_limits(&self) -> anyhow::Result<()> {
        let call = match &self.event {
            Event::BeforeTool { call } | Event::AfterTool { call, .. } => Some(call),
            _ => None,
        };
        let names = call.into_iter().flat_map(|call| [&call.id, &call.name]).chain(&self.conversation);
        let paths = self.transcript.iter().chain([&self.folder]).map(|path| path.as_os_str().len());
        ensure!(
            names.map(String::len).all(|length| length <= LONGEST_ID),
            "an id or a tool's name is longer than the limit of {LONGEST_ID} bytes"
        );
        let command = call.filter(|call| call.is_shell()).and_then(|call| call.input["command"].as_str());
        ensure!(
            command.map(str::len) <= Some(LONGEST_COMMAND),
            "the command is longer than the limit of {} KiB",
            LONGEST_COMMAND >> 10
        );
        ensure!(
            !matches!(&self.event, Event::Prompt { text } if taint_policy::mentions(text).nth(MOST_MENTIONS).is_some()),
            "the prompt has more than the limit of {MOST_MENTIONS} @ mentions"
        );
        ensure!(paths.max() <= Some(LONGEST_PATH), "a path is longer than the limit of {LONGEST_PATH} bytes");
        Ok(())
    }
}

impl Event {
    pub fn after_tool(call: Call, failed: bool, response: &Value) -> Self {
        let mut output = strings(response).collect::<Vec<_>>().join("\n");
        let digest = digest(&output);
        output.truncate(output.floor_char_boundary(LONGEST_OUTPUT));
        Self::AfterTool { call, failed, output, digest }
    }
}

impl Call {
    pub fn as_tool(&self) -> ToolCall<'_> {
        ToolCall { name: &self.name, input: &self.input }
    }

    pub fn is_shell(&self) -> bool {
        taint_policy::SHELLS.contains(&self.name.as_str())
    }

    /// The files that the agent's own process, or its file server, will write for this call.
    pub fn writes(&self) -> impl Iterator<Item = &str> {
        let is_edit = matches!(self.name.as_str(), "Write" | "Edit" | "MultiEdit" | "NotebookEdit");
        let server_edits = ["mcp__filesystem__edit_file", "mcp__filesystem__write_file"];
        let by_server = server_edits.iter().any(|name| name.eq_ignore_ascii_case(&self.name));
        ["file_path", "notebook_path"]
            .into_iter()
            .flat_map(|key| strings(&self.input[key]))
            .filter(move |_| is_edit || self.is_shell())
            .chain(self.input["path"].as_str().filter(|_| by_server))
    }

    /// Gives an argument under Claude Code's name for it. Null removes it.
    pub(crate) fn set(&mut self, name: &str, value: Value) {
        match self.input.as_object_mut() {
            Some(input) if value.is_null() => _ = input.remove(name),
            Some(input) => _ = input.insert(name.into(), value),
            None => {}
        }
    }

    /// Where the agent's own process will connect for this call.
    pub fn fetches(&self) -> Option<Endpoint> {
        let url = self.input.get("url").filter(|_| self.name == "WebFetch")?.as_str()?;
        // The agent upgrades plain HTTP.
        let url =
            url.strip_prefix("http://").map_or_else(|| url.to_owned(), |rest| format!("https://{rest}"));
        Endpoint::parse(&url, false)
    }

    /// The arguments that could be a file's name.
    pub fn mentioned_paths(&self) -> impl Iterator<Item = &str> {
        let plausible =
            strings(&self.input).filter(|text| text.len() < libc::PATH_MAX as usize && !self.is_shell());
        let patched = self.writes().filter(|_| self.is_shell());
        plausible.map(|text| text.strip_prefix("file://").unwrap_or(text)).chain(patched).take(MOST_NAMES)
    }
}

/// Every string in a value.
pub fn strings(value: &Value) -> Box<dyn Iterator<Item = &str> + '_> {
    match value {
        Value::String(text) => Box::new(std::iter::once(text.as_str())),
        Value::Array(items) => Box::new(items.iter().flat_map(strings)),
        Value::Object(members) => Box::new(members.values().flat_map(strings)),
        _ => Box::new(std::iter::empty()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_result_is_cut_at_a_character_and_digested_whole() {
        let (call, long) =
            (Call { id: "1".into(), name: "Bash".into(), input: Value::Null }, "é".repeat(LONGEST_OUTPUT));
        let Event::AfterTool { output, digest: given, .. } =
            Event::after_tool(call, false, &json!(["ab", long, "c"]))
        else {
            panic!("it is no result");
        };
        let whole = format!("ab\n{long}\nc");
        assert_eq!((&*output, given), (&whole[..LONGEST_OUTPUT - 1], digest(&whole)));
    }
}
