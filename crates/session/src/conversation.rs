//! Carries labels from one session of a conversation to the next, since they belong to what the model has read.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use taint_agents::event::{Event, Extent, HookReport};
use taint_credentials::Inventory;
use taint_policy::{Label, Policy};
use taint_reader::{Reader, Replay};
use taint_store::labels::{Store, Watched};
use taint_system::process::Process;
use taint_system::text::quoted;
use taint_wire::session::{Conversation, Grant, History, SessionInfo, Source};

/// For when it cannot be known what a session has seen.
pub fn every_label(policy: &Policy, reason: &str) -> Vec<Source> {
    policy.labels().into_iter().map(|label| Source::new(label, "unknown-history", reason)).collect()
}

/// What the transcripts of a session that has just ended hold.
pub fn watched(info: &SessionInfo, history: &History) -> Watched {
    let mut reader = Reader::new(&info.user);
    let mut extent = |id| match history.transcripts.get(id) {
        Some(transcript) => reader.extent(info.agent.unwrap_or_default(), transcript).ok(),
        None => Some(Extent::default()),
    };
    // A call whose end was never reported may have reached the transcript.
    let whole = history.conversations.iter().filter(|_| history.pending.is_empty());
    whole.filter_map(|id| Some((id.clone(), extent(id)?))).collect()
}

/// Finds out what a conversation brings into a session.
pub struct Inheritance<'a> {
    pub info: &'a SessionInfo,
    pub policy: &'a Policy,
    pub inventory: &'a Inventory,
    pub store: &'a Store,
    pub report: &'a HookReport,
}

pub struct Inherited {
    pub sources: Vec<Source>,
    /// The credentials that stay readable.
    pub kept: BTreeSet<PathBuf>,
    pub grants: Vec<Grant>,
    /// Present if an earlier session held labels for it: the project as that one found it, if that was kept.
    pub project: Option<Option<String>>,
}

impl Inheritance<'_> {
    pub fn of(&self, id: &str) -> Result<Inherited> {
        let mut stored = self.store.conversation(self.info.user.uid, id)?.unwrap_or_default();
        // A session with no agent cannot vouch for what an agent's conversation has read.
        if self.info.agent.is_some() && !stored.has_agent && stored.extent.take().is_some() {
            stored.whole_until = None;
        }
        let mut project = (!stored.sources.is_empty()).then(|| stored.project.clone());
        if !matches!(self.report.event, Event::Start { resumed: false }) {
            stored.sources.extend(self.unwatched_turns(&stored, &mut project));
        }
        // With no agent, any process can name a conversation, and must gain nothing by it.
        let (kept, project, grants) =
            self.info.agent.map(|_| (stored.kept, project, stored.grants)).unwrap_or_default();
        Ok(Inherited { sources: stored.sources, kept, project, grants })
    }

    /// The labels of what the conversation has read while no session watched it.
    fn unwatched_turns(&self, stored: &Conversation, project: &mut Option<Option<String>>) -> Vec<Source> {
        let mut reader = Reader::new(&self.info.user);
        let transcript = self.report.transcript.as_deref();
        let now =
            transcript.map_or(Ok(Extent::default()), |path| reader.extent(self.report.agent, path)).ok();
        let is_empty = now.as_ref().is_some_and(|now| now.sizes.is_empty());
        let is_unchanged = now.is_some_and(|now| match (&stored.extent, stored.whole_until) {
            (Some(then), _) => is_empty || then.sizes == now.sizes,
            (None, Some(until)) => until.is_past() && now.last_turn <= Some(until),
            // Its start went unseen, as when the hook was installed meanwhile.
            (None, None) => is_empty && !matches!(self.report.event, Event::Start { .. }),
        });
        if is_unchanged {
            return Vec::new();
        }
        if let Some(file) = self.store.lost_file().filter(|_| stored.whole_until.is_none()) {
            return every_label(
                self.policy,
                &format!("an earlier conversation and the damaged store {}", quoted(file.display())),
            );
        }
        self.replay(&mut reader, stored.extent.clone().unwrap_or_default(), project).unwrap_or_else(|| {
            every_label(self.policy, "an earlier conversation whose transcript cannot be read")
        })
    }

    /// The labels that the transcript shows, and those stored for the conversation that wrote it.
    fn replay(
        &self,
        reader: &mut Reader,
        known: Extent,
        project: &mut Option<Option<String>>,
    ) -> Option<Vec<Source>> {
        let replay = Replay {
            agent: self.report.agent,
            arguments: Process(self.info.leader.pid).arguments(),
            transcript: self.report.transcript.clone()?,
            known,
            folder: self.report.folder.clone(),
            inputs: self.info.inputs.clone(),
            has_tokens: !self.info.tokens.is_empty(),
        };
        let mut replayed = reader.replay(replay).ok()?;
        for credential in replayed.files.into_iter().filter_map(|file| self.inventory.get(file)) {
            let from = format!("{} earlier in this conversation", quoted(credential.path.display()));
            replayed.sources.push(Source::new(Label::SECRET, credential.kind.id(), from));
        }
        if let Some(author) = replayed.author
            && let Some(stored) = self.store.conversation(self.info.user.uid, &author).ok()?
            && !stored.sources.is_empty()
        {
            project.get_or_insert(stored.project);
            replayed.sources.extend(stored.sources);
        }
        let declared = self.policy.labels();
        replayed.sources.retain(|source| declared.contains(&source.label));
        Some(replayed.sources)
    }
}
