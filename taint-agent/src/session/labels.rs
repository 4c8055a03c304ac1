//! Labels grow, until a person clears them.

use anyhow::{Context, Result};

use super::record::Source;
use super::{Progress, Session};
use crate::audit::record::Entry;
use crate::policy::{Label, Labels, State};
use crate::store::Durability;
use crate::text::{list, quoted};

impl Session {
    /// Returns once the labels are enforced and stored, and every credential is covered.
    pub fn add_labels(&self, sources: Vec<Source>) -> Result<()> {
        if sources.is_empty() {
            return Ok(());
        }
        self.names_ready.wait();
        self.hold(&mut self.progress.lock(), sources)?;
        self.inventory.complete()
    }

    /// For when it cannot be known what the session has seen.
    pub fn assume_the_worst(&self, reason: &str) -> Vec<Source> {
        self.policy.labels().into_iter().map(|label| Source::new(label, "unknown-history", reason)).collect()
    }

    /// The results of the running tool calls may have gone unseen.
    pub fn settle_pending(&self) -> Result<()> {
        self.progress.lock().memory.missed_something();
        self.add_pending_labels()
    }

    /// Adds what the running tool calls were going to add.
    pub(super) fn add_pending_labels(&self) -> Result<()> {
        let pending = std::mem::take(&mut self.progress.lock().ledger.pending);
        self.add_labels(pending.into_values().flatten().collect())
    }

    /// Finishes the adoption of a session, whose ledger has gained `added` on the way.
    pub fn resume(&self, added: Vec<Source>) {
        let leader = self.leader();
        if self.origin.leader.is_alive() {
            let environment = leader.environment().unwrap_or_default();
            self.conceal(
                environment
                    .iter()
                    .filter(|(name, value)| self.policy.credentials().is_token(name, value))
                    .map(|(_, value)| value),
            );
        }
        let progress = &mut *self.progress.lock();
        progress.memory.missed_something();
        progress.news.labels_grew = !added.is_empty();
        added.into_iter().for_each(|source| self.log(Entry::Label(source)));
        if let Err(error) = self.store(progress, Durability::PowerLoss) {
            tracing::error!("session {}: {error:#}", self.id());
        }
    }

    /// After an error the labels are held all the same, and the next call tries again.
    pub(super) fn hold(&self, progress: &mut Progress, sources: Vec<Source>) -> Result<()> {
        let held_before = progress.ledger.sources.len();
        for source in sources {
            progress.take_in(source);
        }
        // Without an agent, every process is a tool and already has the tokens.
        if self.origin.agent.is_none()
            && let Some(source) = self.token_source(progress)
        {
            progress.take_in(source);
        }
        let enforced = self.enforce(progress).context("the label could not be enforced");
        let added = progress.ledger.sources[held_before..].to_vec();
        let must_store = !added.is_empty() || progress.unsaved;
        progress.news.labels_grew |= !added.is_empty();
        let stored = if must_store { self.store(progress, Durability::PowerLoss) } else { Ok(()) };
        added.into_iter().for_each(|source| self.log(Entry::Label(source)));
        enforced.and(stored)
    }

    /// What a tool process that starts now adds by inheriting tokens.
    pub(super) fn token_source(&self, progress: &Progress) -> Option<Source> {
        let (tokens, held) = (&self.origin.tokens, progress.ledger.labels());
        let applies =
            !tokens.is_empty() && held.contains(&Label::UNTRUSTED) && !held.contains(&Label::PRIVATE);
        let from = || format!("{} in the environment", list(tokens.iter().take(5).map(quoted), ", "));
        applies.then(|| Source::new(Label::PRIVATE, "environment-token", from()))
    }

    /// An agent's shell is about to run a command. Returns the state that it will run in.
    pub fn tool_starts(&self) -> Result<State> {
        let source = self.token_source(&self.progress.lock());
        self.add_labels(source.into_iter().collect())?;
        Ok(self.state())
    }

    /// Clears `labels`, or all of them when it is empty. Returns those that were held.
    pub fn clear(&self, labels: &Labels, by: u32) -> Result<Labels> {
        let progress = &mut *self.progress.lock();
        let mut ledger = progress.ledger.clone();
        let cleared =
            ledger.sources.extract_if(.., |source| labels.is_empty() || labels.contains(&source.label));
        let cleared: Labels = cleared.map(|source| source.label).collect();
        if cleared.contains(&Label::SECRET) {
            ledger.kept.clear();
        }
        self.services.store.save_cleared(&self.origin, &ledger)?;
        progress.ledger = ledger;
        progress.news.cleared = true;
        self.log(Entry::Clear { by, labels: cleared.clone() });
        self.enforce(progress).map(|()| cleared)
    }
}

impl Progress {
    fn take_in(&mut self, mut source: Source) {
        source.from = self.redactor.redact(&source.from);
        source.call = source.call.map(|call| self.redactor.redact(&call));
        self.ledger.take_in([source.clone()]);
        self.last_content = Some(source);
    }
}
