//! Adds labels to a session and enforces them. They only grow, until a person clears them.

use anyhow::{Context, Result, ensure};
use taint_agents::event::{Event, HookReport};
use taint_policy::{Label, Labels};
use taint_rules::State;
use taint_store::labels::Durability;
use taint_system::text::{list, quoted};
use taint_wire::audit::Entry;
use taint_wire::session::Source;

use crate::conversation::{Inheritance, Inherited};
use crate::{Live, Session};

impl Session {
    /// Returns once the labels are enforced and stored, and every credential is covered.
    pub fn add_labels(&self, sources: Vec<Source>) -> Result<()> {
        if sources.is_empty() {
            return Ok(());
        }
        self.names_ready.wait();
        let mut live = self.live.lock();
        live.secret_origins
            .extend(sources.iter().any(|source| source.label == Label::SECRET).then_some(None));
        self.hold(&mut live, sources)?;
        drop(live);
        self.protect_all_credentials()
    }

    /// Returns once the backends know every credential that exists now.
    pub(crate) fn protect_all_credentials(&self) -> Result<()> {
        self.inventory.complete()?;
        if let live = &mut *self.live.lock()
            && !live.redactor.has_read_settings()
        {
            self.learn_readable_secrets(live);
        }
        let enforcers = self.live.lock().enforcers.clone();
        enforcers.iter().try_for_each(|enforcer| enforcer.flush())
    }

    /// Takes on the labels of a conversation that this session has not had before.
    pub(crate) fn join_conversation(&self, report: &HookReport) -> Result<()> {
        const MOST_CONVERSATIONS: usize = 1024;
        let is_new = |id: &&String| !self.live.lock().history.conversations.contains(*id);
        let Some(id) = report.conversation.as_ref().filter(is_new) else { return Ok(()) };
        if !matches!(report.event, Event::Start { resumed: false }) {
            self.live.lock().memory.missed_something();
        }
        let (Self { info, inventory, .. }, policy) = (self, &self.policy());
        let Inherited { sources, kept, project, grants } =
            Inheritance { info, policy, inventory, store: &self.shared.store, report }.of(id)?;
        if let live = &mut *self.live.lock()
            && live.history.sources.is_empty()
            && let Some(project) = project
        {
            live.services.is_off = project.is_none();
            live.history.project = project;
        }
        self.add_labels(sources)?;
        let live = &mut *self.live.lock();
        if live.history.labels().contains(&Label::SECRET) {
            info.user.with_rights(|| kept.iter().for_each(|path| live.redactor.learn_file(path)));
            live.history.kept.extend(kept);
        }
        for grant in grants.into_iter().filter(|_| policy.permits_grants()) {
            self.add_grant(live, grant, info.user.uid)?;
        }
        if live.history.conversations.len() < MOST_CONVERSATIONS {
            live.history.conversations.insert(id.clone());
            live.history.transcripts.extend(report.transcript.clone().map(|path| (id.clone(), path)));
        }
        self.enforce(live)?;
        self.store(live, Durability::Crash)
    }

    /// The model's context is new or has been summed up, so it hears of the labels again.
    pub(crate) fn conversation_starts(&self, resumed: bool) {
        let live = &mut *self.live.lock();
        let is_labelled = !live.history.sources.is_empty();
        live.news.labels_grew |= is_labelled;
        if !self.info.inputs.headless
            && !self.policy().audit_only()
            && !std::mem::replace(&mut live.has_greeted, true)
        {
            live.warnings.push(format!(
                "the guard is on ({}), for session {}",
                self.policy().preset(),
                self.id()
            ));
        }
        if is_labelled && !resumed && live.history.conversations.len() > 1 {
            live.warnings.push(format!(
                "the labels stay, since the agent and its processes have lived through them. Start the agent \
                 anew, or run in another terminal: taint-agent clear --session {}",
                self.id()
            ));
        }
    }

    /// The results of the running tool calls may have gone unseen.
    pub fn settle_pending(&self) -> Result<()> {
        self.live.lock().memory.missed_something();
        self.add_pending_labels()
    }

    /// Adds what the running tool calls were going to add.
    pub(crate) fn add_pending_labels(&self) -> Result<()> {
        let pending = std::mem::take(&mut self.live.lock().history.pending);
        self.add_labels(pending.into_values().flatten().collect())
    }

    /// Finishes the adoption of a session, whose history has gained `added` on the way.
    pub fn resume(&self, added: Vec<Source>) {
        let leader = self.leader();
        if self.info.leader.is_alive() {
            let environment = leader.environment().unwrap_or_default();
            self.conceal(
                environment
                    .iter()
                    .filter(|(name, value)| self.policy().credentials().is_token(name, value))
                    .map(|(_, value)| value),
            );
        }
        let live = &mut *self.live.lock();
        live.memory.missed_something();
        live.secret_origins.extend(live.history.labels().contains(&Label::SECRET).then_some(None));
        live.is_heard = !live.history.conversations.is_empty();
        live.has_had_call = live.is_heard;
        live.working.is_busy = true;
        live.news.labels_grew = !added.is_empty();
        live.services.is_off = live.history.project.is_none() && !live.history.sources.is_empty();
        self.start_services(live);
        added.into_iter().for_each(|source| self.log(Entry::Label(source)));
        let recorded =
            if self.info.is_wrapped || self.info.leader.is_alive() { self.record_work(live) } else { Ok(()) };
        if let Err(error) = self.store(live, Durability::PowerLoss).and(self.enforce(live)).and(recorded) {
            tracing::error!("session {}: {error:#}", self.id());
        }
    }

    /// After an error the labels are held all the same, and the next call tries again.
    pub(crate) fn hold(&self, live: &mut Live, sources: Vec<Source>) -> Result<()> {
        ensure!(!live.is_replaced, crate::REPLACED);
        let held_before = live.history.sources.len();
        for source in self.info.with_own_files(&self.policy(), sources) {
            live.take_in(source);
        }
        // Unless the command is the agent, it is a tool that already has the tokens.
        if (self.info.agent.is_none() || self.info.is_wrapped)
            && let Some(source) = self.token_source(live)
        {
            live.take_in(source);
        }
        // The label holds before the project is read, and the routes to its services are added after that.
        let enforced = self
            .enforce(live)
            .and_then(|()| if self.start_services(live) { self.enforce(live) } else { Ok(()) });
        let enforced = enforced.context("the label could not be enforced");
        let added = live.history.sources[held_before..].to_vec();
        let must_store = !added.is_empty() || live.unsaved;
        live.news.labels_grew |= !added.is_empty();
        // An answer lapses with a new label.
        if !added.is_empty() {
            self.narrowed.send_modify(|times| *times += 1);
        }
        let stored = self.record_work(live).and(if must_store {
            self.store(live, Durability::PowerLoss)
        } else {
            Ok(())
        });
        added.into_iter().for_each(|source| self.log(Entry::Label(source)));
        enforced.and(stored)
    }

    /// What a tool process that starts now adds by inheriting tokens.
    pub(crate) fn token_source(&self, live: &Live) -> Option<Source> {
        let (tokens, held_labels) = (&self.info.tokens, live.history.labels());
        let applies = !tokens.is_empty()
            && held_labels.contains(&Label::UNTRUSTED)
            && !held_labels.contains(&Label::PRIVATE);
        let from = || format!("{} in the environment", list(tokens.iter().take(5).map(quoted), ", "));
        applies.then(|| Source::new(Label::PRIVATE, "environment-token", from()))
    }

    /// An agent's shell is about to run a command. Returns the state that it will run in.
    pub fn tool_starts(&self) -> Result<State> {
        let source = self.token_source(&self.live.lock());
        self.add_labels(source.into_iter().collect())?;
        Ok(self.state())
    }

    /// Clears `labels`, or all of them when it is empty. Returns those that were held.
    pub fn clear(&self, labels: &Labels, by: u32) -> Result<Labels> {
        self.remove_labels(&mut self.live.lock(), labels, by)
    }

    pub(crate) fn remove_labels(&self, live: &mut Live, labels: &Labels, by: u32) -> Result<Labels> {
        let mut history = live.history.clone();
        let is_meant = |label: &Label| {
            labels.is_empty()
                || labels.contains(label)
                || *label == Label::FILES && labels.contains(&Label::UNTRUSTED)
        };
        let cleared = history.sources.extract_if(.., |source| is_meant(&source.label));
        let cleared: Labels = cleared.map(|source| source.label).collect();
        if cleared.contains(&Label::SECRET) {
            history.kept.clear();
            live.secret_origins.clear();
        }
        if history.sources.is_empty() {
            history.project = None;
        }
        self.shared.store.save_cleared(&self.info, &history)?;
        if history.sources.is_empty() {
            live.services.stop();
        }
        live.history = history;
        live.news.cleared = true;
        if cleared.contains(&Label::UNTRUSTED) {
            self.finish_work(live)?;
        }
        self.log(Entry::Clear { by, labels: cleared.clone() });
        self.enforce(live).map(|()| cleared)
    }
}

impl Live {
    fn take_in(&mut self, mut source: Source) {
        source.from = self.redactor.redact(&source.from);
        source.call = source.call.map(|call| self.redactor.redact(&call));
        self.history.take_in([source.clone()]);
        // The labels of unreviewed files are no longer its only ones.
        self.working.undoable = None;
        self.last_content = Some(source);
    }
}
