//! What is stored about a session, and the report that people and programs read.
//!
//! Later releases must be able to read all of this, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taint_agents::Agent;
use taint_agents::event::Extent;
use taint_agents::setup::Setup;
use taint_policy::doors::Doors;
use taint_policy::{BuiltInSource, Destination, Fired, Inputs, Label, Labels, Layer, Policy, Preset};
use taint_rules::State;
use taint_system::process::{Identity, Process};
use taint_system::text::{plain, quoted};
use taint_system::time::Time;
use taint_system::user::User;

use crate::backend::Mechanisms;
use crate::broker::StandIns;
use crate::refusal::{Target, program};

/// What is fixed when the session starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionInfo {
    pub id: String,
    pub started: Time,
    pub user: User,
    /// The agent if there is one, and otherwise the first process.
    pub leader: Identity,
    /// The `run` that started it. An agent that its own hook enrolled has none.
    pub launcher: Option<Identity>,
    /// The seccomp supervisor, if it has one: the first process's parent.
    #[serde(default)]
    pub supervisor: Option<Identity>,
    #[serde(default)]
    pub doors: Arc<Doors>,
    /// The program's name alone, since arguments may hold anything.
    pub command: String,
    pub agent: Option<Agent>,
    /// A program of the user's started the agent, and may still be running as a tool.
    #[serde(default)]
    pub is_wrapped: bool,
    /// The user has said that the command starts an agent.
    #[serde(default)]
    pub expects_agent: bool,
    /// The file that a wrapped agent runs.
    #[serde(default)]
    pub agent_program: PathBuf,
    pub setup: Setup,
    /// The other worktrees of the workspace's repository.
    #[serde(default)]
    pub worktrees: Vec<PathBuf>,
    /// The names of the environment variables that hand tool processes a credential.
    pub tokens: Vec<String>,
    pub inputs: Inputs,
    /// It is `doctor`'s or `demo`'s, so it follows no policy file and leaves no record.
    #[serde(default)]
    pub is_rehearsal: bool,
    /// None for a session without services.
    #[serde(default)]
    pub stand_ins: Option<StandIns>,
    pub mechanisms: Mechanisms,
}

impl SessionInfo {
    /// Whether the command is an agent itself, so that any other is one of its tools.
    pub fn has_direct_agent(&self) -> bool {
        self.agent.is_some() && !self.is_wrapped
    }

    /// The leader comes first, also once it has ended.
    pub fn agents(&self, history: &History) -> Vec<Identity> {
        self.agent.map(|_| self.leader).into_iter().chain(history.later_agents.iter().copied()).collect()
    }

    /// `sources`, and the one that an agent's `untrusted` brings along.
    pub fn with_own_files(&self, policy: &Policy, mut sources: Vec<Source>) -> Vec<Source> {
        let is_due = self.agent.is_some()
            && policy.has_source(BuiltInSource::OwnFiles)
            && sources.iter().any(|source| source.label == Label::UNTRUSTED);
        sources.extend(
            is_due.then(|| Source::new(Label::FILES, BuiltInSource::OwnFiles.id(), "the user's own files")),
        );
        sources
    }
}

/// What has happened since, as far as it must outlive the daemon.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// One for each label held.
    pub sources: Vec<Source>,
    pub grants: Vec<Grant>,
    /// When each timed grant ends, as time since boot: setting the clock back must not prolong it.
    pub deadlines: BTreeMap<String, Duration>,
    /// Credentials whose read brought `secret`.
    pub kept: BTreeSet<PathBuf>,
    /// What running tool calls will add, by call id. It is added anyway if their end may have been missed.
    pub pending: BTreeMap<String, Vec<Source>>,
    /// The agent's own ids for the conversations that it has had in this session.
    pub conversations: BTreeSet<String>,
    /// Where the agent writes each of them down.
    pub transcripts: BTreeMap<String, PathBuf>,
    pub refusals: Vec<Tally>,
    /// The agents that a wrapper has started beside or after the leader.
    pub later_agents: Vec<Identity>,
    /// Running MCP servers, each with its place in the recorded set-up.
    pub servers: Vec<(Identity, usize)>,
    /// The credentials that each server has opened as its own.
    pub claimed: BTreeSet<(Option<String>, PathBuf)>,
    /// Grants of the policy that a person has taken back.
    pub revoked: Vec<Destination>,
    /// The policy's files, if they have been reloaded since the start.
    pub layers: Option<Vec<Layer>>,
    /// The digest under which the store has what the project named before the first label.
    pub project: Option<String>,
}

impl History {
    /// The place in the set-up of the server that `process` is part of.
    pub fn server_of(&self, process: Process) -> Option<usize> {
        process
            .ancestors()
            .find_map(|ancestor| self.servers.iter().find(|(server, _)| server.pid == ancestor.0))
            .map(|(_, index)| *index)
    }

    pub fn labels(&self) -> Labels {
        self.sources.iter().map(|source| source.label.clone()).collect()
    }

    /// What an answer is given for: `files` comes with `untrusted`, and stands for nothing that was read.
    pub fn labels_of_content(&self) -> Labels {
        self.labels().into_iter().filter(|label| *label != Label::FILES).collect()
    }

    /// Returns the sources whose labels were new.
    pub fn take_in(&mut self, sources: impl IntoIterator<Item = Source>) -> Vec<Source> {
        let mut held_labels = self.labels();
        let added: Vec<_> =
            sources.into_iter().filter(|source| held_labels.insert(source.label.clone())).collect();
        self.sources.extend(added.iter().cloned());
        added
    }
}

/// What a conversation takes along into its next session.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub sources: Vec<Source>,
    pub kept: BTreeSet<PathBuf>,
    /// Its last session ended then, in good order, so no label from before can be missing.
    pub whole_until: Option<Time>,
    /// What its transcript held at that time. Without it, only the time can tell what is new.
    pub extent: Option<Extent>,
    /// An agent's own hook has named it, so a session in which any process can name it does not vouch for it.
    pub has_agent: bool,
    /// As in [`History`].
    pub project: Option<String>,
    /// Those with no end.
    pub grants: Vec<Grant>,
}

/// How a label came to be held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub label: Label,
    pub rule: String,
    /// A tool's name, a file or the like, ready to be shown.
    pub from: String,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// SHA-256 of the tool's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl Source {
    pub fn new(label: Label, rule: impl Into<String>, from: impl Into<String>) -> Self {
        Self { label, rule: rule.into(), from: from.into(), at: Time::now(), call: None, digest: None }
    }

    /// One for each label that the source rules in `fired` bring.
    pub fn of_rules(fired: Vec<Fired>, from: &str) -> Vec<Self> {
        let each =
            |Fired { rule, labels }| labels.into_iter().map(move |label| Self::new(label, &rule, from));
        fired.into_iter().flat_map(each).collect()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} from {} (rule {})", self.label, self.from, plain(&self.rule))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub destination: Destination,
    /// The end of the session when absent.
    pub until: Option<Time>,
    /// For an answer, the labels that were held. It lapses when another is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_labels: Option<Labels>,
}

impl From<Destination> for Grant {
    fn from(destination: Destination) -> Self {
        Self { destination, until: None, only_labels: None }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", quoted(&self.destination))?;
        self.until.map_or(Ok(()), |until| write!(formatter, " until {until}"))
    }
}

/// One program being refused one thing, however often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub program: String,
    pub pid: u32,
    pub target: Target,
    pub rule: String,
    pub count: u64,
    pub first: Time,
    pub last: Time,
    /// False when it was only recorded, or left to a person.
    pub enforced: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// No grant would open its path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sealed: bool,
    /// The last labelled content that the session took in before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Source>,
}

impl Tally {
    /// The rule under which a search passes over a credential.
    pub const BULK_READ: &str = "bulk-read";
    /// The rule for telemetry, update checks and the agent's own background traffic.
    pub const BACKGROUND: &str = "background";
    /// The rule for a name's look-up, where the connection that follows is asked about.
    pub const LOOK_UP: &str = "look-up";

    /// The grant that would let it through.
    pub fn remedy(&self) -> Option<Destination> {
        self.target.destination().filter(|_| !self.is_sealed)
    }

    /// A routine refusal raises no question and fails no job.
    pub fn is_routine(&self) -> bool {
        [Self::BULK_READ, Self::BACKGROUND, Self::LOOK_UP].contains(&self.rule.as_str())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} tried to {} (rule {}", program(&self.program), self.target, plain(&self.rule))?;
        if self.count > 1 {
            write!(formatter, ", {} times", self.count)?;
        }
        write!(formatter, "{})", if self.enforced { "" } else { ", only recorded" })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub id: String,
    pub user: u32,
    pub pid: u32,
    pub command: String,
    pub agent: Option<Agent>,
    pub workspace: PathBuf,
    pub started: Time,
    pub ended: Option<Time>,
    pub preset: Preset,
    pub audit_only: bool,
    pub mechanisms: Mechanisms,
    pub state: State,
    pub labels: Labels,
    pub sources: Vec<Source>,
    pub grants: Vec<Grant>,
    /// The latest is last.
    pub refusals: Vec<Tally>,
}
