//! Labels belong to what the model has read, so they follow a conversation into a new session.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Session;
use super::record::{Conversation, Origin, Source};
use crate::credentials;
use crate::hook::event::{Event, Past, Report};
use crate::policy::{Fired, Label, Memory, Timing, ToolCall};
use crate::text::quoted;
use crate::time::Time;

const MOST_CONVERSATIONS: usize = 1024;

/// What is known before the model has read anything.
pub(super) fn first_memory(origin: &Origin) -> Memory {
    let mut memory = Memory::from_start();
    if !origin.tokens.is_empty() {
        memory.saw_tokens();
    }
    if origin.agent.is_some() {
        let settings = origin.user.with_rights(|| credentials::git_settings(&origin.inputs.workspace));
        memory.saw_git_settings(&settings.unwrap_or_default());
    }
    memory
}

impl Session {
    /// Takes on the labels of a conversation that this session has not had before.
    pub(super) fn join_conversation(&self, report: &Report) -> Result<()> {
        let Some(id) = &report.conversation else { return Ok(()) };
        let known = &self.progress.lock().ledger.conversations.clone();
        if known.contains(id) {
            return Ok(());
        }
        if !matches!(report.event, Event::Start { resumed: false }) {
            self.progress.lock().memory.missed_something();
        }
        let Conversation { mut sources, kept, whole_until } =
            self.services.store.conversation(self.origin.user.uid, id)?.unwrap_or_default();
        let last_written = || self.last_written(report);
        sources.extend(match (&report.event, whole_until) {
            (Event::Start { resumed: false }, _) => Vec::new(),
            (_, Some(until)) if last_written().is_none_or(|written| written <= until) => Vec::new(),
            // It has gone on without us since.
            (_, Some(until)) => self.reconstruct(report, Some(until)),
            (Event::Start { resumed: true }, None) => self.reconstruct(report, None),
            // Its start went unseen, as when the hook was installed meanwhile.
            (_, None) => last_written().map(|_| self.reconstruct(report, None)).unwrap_or_default(),
        });
        self.add_labels(sources)?;
        self.keep(kept);
        if known.len() < MOST_CONVERSATIONS {
            self.progress.lock().ledger.conversations.insert(id.clone());
        }
        self.save()
    }

    /// None while the transcript is missing or empty.
    fn last_written(&self, report: &Report) -> Option<Time> {
        let transcript = report.transcript.as_deref()?;
        let modified = || transcript.metadata().ok().filter(|found| found.len() > 0)?.modified().ok();
        self.origin
            .user
            .with_rights(|| report.agent.last_turn(transcript).or_else(|| modified().map(Time::from)))
    }

    /// The credentials that the conversation has read stay readable, once `secret` is back.
    fn keep(&self, credentials: BTreeSet<PathBuf>) {
        let progress = &mut *self.progress.lock();
        if progress.ledger.labels().contains(&Label::SECRET) {
            self.origin
                .user
                .with_rights(|| credentials.iter().for_each(|path| progress.redactor.learn_file(path)));
            progress.ledger.kept.extend(credentials);
        }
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

    /// The labels of an earlier conversation that the store cannot vouch for, at all or `after` a time.
    fn reconstruct(&self, report: &Report, after: Option<Time>) -> Vec<Source> {
        if let Some(file) = self.services.store.lost_file().filter(|_| after.is_none()) {
            let file = quoted(file.display());
            return self.assume_the_worst(&format!("an earlier conversation and the damaged store {file}"));
        }
        let replayed =
            report.transcript.as_deref().and_then(|transcript| self.replay(report, transcript, after));
        replayed.unwrap_or_else(|| {
            self.assume_the_worst("an earlier conversation whose transcript cannot be read")
        })
    }

    /// The labels that a transcript shows, and those stored for the conversation that wrote it.
    fn replay(&self, report: &Report, transcript: &Path, after: Option<Time>) -> Option<Vec<Source>> {
        let (mut sources, mut parent, mut is_known) = (Vec::new(), None, after.is_some());
        let mut note = |fired: Vec<Fired>, what: &str| {
            let from = format!("{what} earlier in this conversation");
            for Fired { rule, labels } in fired {
                sources.extend(labels.into_iter().map(|label| Source::new(label, &rule, &from)));
            }
        };
        let memory = first_memory(&self.origin);
        let mut each = |past: Past| match past {
            Past::Conversation(id) => parent = Some(id),
            Past::Time(time) => is_known = Some(time) <= after,
            _ if is_known => {}
            Past::Prompt(text) => note(self.policy.fired_by_prompt(&text), "a prompt"),
            Past::Label(label) => {
                note(vec![Fired { rule: "transcript".into(), labels: [label].into() }], "a notice")
            }
            Past::Call(call) => {
                let tool = ToolCall { name: &call.name, input: &call.input };
                [Timing::Attempt, Timing::Success].into_iter().for_each(|timing| {
                    note(self.policy.fired_with(&tool, timing, &memory), &quoted(&call.name))
                });
                for (_, credential) in self.named_credentials(call.mentioned_paths(), &report.folder) {
                    note(
                        vec![Fired { rule: credential.kind.id().into(), labels: [Label::SECRET].into() }],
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
