//! Works out which labels a conversation has earned, by putting its transcript through the policy.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use taint_agents::Agent;
use taint_agents::event::{Extent, Past};
use taint_policy::{Fired, Inputs, Memory, Policy, Timing};
use taint_system::file::{FileId, expand_home};
use taint_system::text::quoted;
use taint_wire::session::{History, Source};

#[derive(Serialize, Deserialize)]
pub struct Replay {
    pub agent: Agent,
    /// The agent's own.
    pub arguments: Vec<String>,
    pub transcript: PathBuf,
    /// The part that needs no replay.
    pub known: Extent,
    /// What relative paths in the calls start from.
    pub folder: PathBuf,
    pub inputs: Inputs,
    pub has_tokens: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Replayed {
    /// The first source of each label.
    pub sources: Vec<Source>,
    /// The files that tool calls named, any of which may be a credential.
    pub files: HashSet<FileId>,
    /// The conversation that wrote the transcript: for a fork, its parent.
    pub author: Option<String>,
}

/// What is known before the model has read anything.
pub fn first_memory(has_tokens: bool, git_settings: &str) -> Memory {
    let mut memory = Memory::from_start();
    if has_tokens {
        memory.saw_tokens();
    }
    memory.saw_git_settings(git_settings);
    memory
}

impl Replay {
    pub(crate) fn run(&self) -> Result<Replayed> {
        let policy = Policy::compile(&self.inputs)?;
        let memory = first_memory(
            self.has_tokens,
            &crate::git::git_settings(&self.inputs.workspace).unwrap_or_default(),
        );
        let (mut history, mut files, mut author) = (History::default(), HashSet::new(), None);
        let mut note = |fired: Vec<Fired>, what: &str| {
            history.take_in(Source::of_rules(fired, &format!("{what} earlier in this conversation")));
        };
        let mut each = |past: Past| match past {
            Past::Conversation(id) => author = Some(id),
            Past::Prompt(text) => note(policy.fired_by_prompt(&text), "a prompt"),
            Past::Label(label) => {
                note(vec![Fired { rule: "transcript".into(), labels: [label].into() }], "a notice")
            }
            Past::Call(call) => {
                note(policy.fired_with(&call.as_tool(), Timing::Any, &memory), &quoted(&call.name));
                let paths =
                    call.mentioned_paths().map(|name| expand_home(name, &self.folder, &self.inputs.home));
                files.extend(paths.filter_map(FileId::at));
            }
        };
        self.agent.read_transcript(&self.transcript, &self.arguments, &self.known, &mut each)?;
        Ok(Replayed { sources: history.sources, files, author })
    }
}
