//! Labels belong to what the model has read, so they follow a conversation into a new session.

use std::path::Path;

use anyhow::Result;

use super::Session;
use super::record::{Origin, Source};
use crate::credentials;
use crate::hook::event::{Event, Past, Report};
use crate::policy::{Fired, Memory, Timing, ToolCall};
use crate::text::quoted;

const MOST_CONVERSATIONS: usize = 1024;

/// What is known before the model has read anything.
pub(super) fn first_memory(origin: &Origin) -> Memory {
    let mut memory = Memory::from_start();
    if !origin.tokens.is_empty() {
        memory.may_hold_private_data();
    }
    if origin.agent.is_some() {
        let settings = origin.user.with_rights(|| credentials::git_settings(&origin.inputs.workspace));
        memory.saw_git_settings(&settings.unwrap_or_default());
    }
    memory
}

impl Session {
    /// Takes on the labels of a conversation that this session has not had before.
    pub(super) fn join_conversation(&self, report: &Report, is_new: bool) -> Result<()> {
        let Some(id) = &report.conversation else { return Ok(()) };
        let known = &self.progress.lock().ledger.conversations.clone();
        if known.contains(id) {
            return Ok(());
        }
        if !matches!(report.event, Event::Start { resumed: false }) {
            self.progress.lock().memory.missed_something();
        }
        let stored = self.services.store.conversation(self.origin.user.uid, id)?;
        let is_whole = stored.as_ref().is_some_and(|stored| stored.is_whole);
        let mut sources = stored.map(|stored| stored.sources).unwrap_or_default();
        if !is_whole && !is_new {
            sources.extend(self.reconstruct(report));
        }
        self.add_labels(sources)?;
        if known.len() < MOST_CONVERSATIONS {
            self.progress.lock().ledger.conversations.insert(id.clone());
        }
        self.save()
    }

    /// The model's context is new or has been summed up, so it hears of the labels again.
    pub(super) fn conversation_starts(&self, resumed: bool) {
        let progress = &mut *self.progress.lock();
        let is_labelled = !progress.ledger.sources.is_empty();
        progress.news.labels_grew |= is_labelled;
        if is_labelled && !resumed && progress.ledger.conversations.len() > 1 {
            progress.warnings.push(format!(
                "the labels stay, since the agent and its processes have lived through them. Start the agent \
                 anew, or run in another terminal: taint-agent clear --session {}",
                self.id()
            ));
        }
    }

    /// The labels of an earlier conversation that the store cannot vouch for.
    fn reconstruct(&self, report: &Report) -> Vec<Source> {
        if let Some(file) = self.services.store.lost_file() {
            let file = quoted(file.display());
            return self.assume_the_worst(&format!("an earlier conversation and the damaged store {file}"));
        }
        let replayed = report.transcript.as_deref().and_then(|transcript| self.replay(report, transcript));
        replayed.unwrap_or_else(|| {
            self.assume_the_worst("an earlier conversation whose transcript cannot be read")
        })
    }

    /// The labels that a transcript shows, and those stored for the conversation that wrote it.
    fn replay(&self, report: &Report, transcript: &Path) -> Option<Vec<Source>> {
        let (mut sources, mut parent) = (Vec::new(), None);
        let mut note = |fired: Vec<Fired>, what: &str| {
            let from = format!("{what} earlier in this conversation");
            for Fired { rule, labels } in fired {
                sources.extend(labels.into_iter().map(|label| Source::new(label, &rule, &from)));
            }
        };
        let mut each = |past: Past| match past {
            Past::Conversation(id) => parent = Some(id),
            Past::Prompt(text) => note(self.policy.fired_by_prompt(&text), "a prompt"),
            Past::Label(label) => {
                note(vec![Fired { rule: "transcript".into(), labels: [label].into() }], "a notice")
            }
            Past::Call(call) => {
                let tool = ToolCall { name: &call.name, input: &call.input };
                [Timing::Attempt, Timing::Success]
                    .into_iter()
                    .for_each(|timing| note(self.policy.fired(&tool, timing), &quoted(&call.name)));
                for (_, credential) in self.named_credentials(call.mentioned_paths(), &report.folder) {
                    note(
                        vec![Fired {
                            rule: credential.kind.id().into(),
                            labels: [crate::policy::Label::SECRET].into(),
                        }],
                        &quoted(credential.path.display()),
                    );
                }
            }
        };
        let arguments = self.leader().arguments();
        self.origin
            .user
            .with_rights(|| report.agent.read_transcript(transcript, &arguments, &mut each))
            .ok()?;
        if let Some(id) = parent {
            let stored = self.services.store.conversation(self.origin.user.uid, &id).ok()?;
            sources.extend(stored.into_iter().flat_map(|stored| stored.sources));
        }
        let declared = self.policy.labels();
        sources.retain(|source| declared.contains(&source.label));
        Some(sources)
    }
}
