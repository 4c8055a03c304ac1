//! A compiled policy, and what it says about a set of labels.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use taint_rules::State;

use crate::compile::Rank;
use crate::inputs::Places;
use crate::language::{At, Condition, Exception, Grant, List, Sets, Sink, Source};
use crate::task::{Leg, Task};
use crate::{CredentialRules, Destination, Label, Labels, PolicyError, Preset, Service};

#[derive(Debug)]
pub struct Policy {
    pub(crate) preset: Preset,
    pub(crate) audit_only: bool,
    pub(crate) permits_grants: bool,
    pub(crate) follows_taintguard: bool,
    pub(crate) prompt_labels: Labels,
    pub(crate) task: Option<Task>,
    pub(crate) warnings: Vec<String>,
    pub(crate) places: Places,
    pub(crate) labels: Labels,
    pub(crate) restrict: Vec<Condition>,
    pub(crate) built_in_sets: Sets,
    pub(crate) sources: Vec<Rule<Source>>,
    pub(crate) sinks: Vec<Rule<Sink>>,
    pub(crate) exceptions: Vec<Rule<Exception>>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) services_off: Vec<Service>,
    pub(crate) sources_off: Vec<BuiltInSource>,
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) publish: Vec<PathBuf>,
    /// How many of those, from the start, no policy file has named.
    pub(crate) built_in_publish: usize,
    pub(crate) credentials: CredentialRules,
}

/// A source that is no tool call, and so has no rule in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltInSource {
    /// An agent's session gains `files` together with `untrusted`.
    OwnFiles,
    /// A session gains the labels of the unreviewed files that it can read.
    Unreviewed,
}

impl BuiltInSource {
    pub(crate) const ALL: [Self; 2] = [Self::OwnFiles, Self::Unreviewed];

    pub fn id(self) -> &'static str {
        match self {
            Self::OwnFiles => "own-files",
            Self::Unreviewed => "unreviewed",
        }
    }
}

/// A rule, with whose it is.
#[derive(Debug)]
pub(crate) struct Rule<T> {
    pub body: T,
    pub rank: Rank,
    pub built_in: bool,
    pub file: PathBuf,
}

impl<T> Deref for Rule<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

impl Policy {
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn preset(&self) -> Preset {
        self.preset
    }

    /// Verdicts are the same in audit mode. It is the enforcer that lets things through.
    pub fn audit_only(&self) -> bool {
        self.audit_only
    }

    /// Every label that is declared.
    pub fn labels(&self) -> Labels {
        self.labels.clone()
    }

    pub fn label(&self, name: &str) -> Result<Label, PolicyError> {
        let declared = name.trim().parse().ok().filter(|label| self.labels.contains(label));
        let names = self.labels.iter().map(Label::as_str);
        declared.ok_or_else(|| PolicyError::unknown("label", name, names))
    }

    /// Before any label, a task without the outside leg is restricted, and one without the private leg guarded.
    pub fn state(&self, held_labels: &Labels) -> State {
        if self.withholds(Leg::Outside)
            || self.restrict.iter().any(|condition| condition.holds(held_labels, false))
        {
            State::Restricted
        } else if held_labels.is_empty() && !self.withholds(Leg::Private) {
            State::Clean
        } else {
            State::Guarded
        }
    }

    /// What the policy and `--allow` keep open while `held` is held.
    pub fn grants(&self, held_labels: &Labels) -> Vec<Destination> {
        let grants = self.grants.iter().filter(|grant| holds_only(held_labels, &grant.only_labels));
        let destinations = grants.flat_map(|grant| grant.to.iter());
        destinations.map(|destination| destination.resolved(&self.places)).collect()
    }

    pub fn has_source(&self, source: BuiltInSource) -> bool {
        !self.sources_off.contains(&source)
    }

    pub fn has_task(&self) -> bool {
        self.task.is_some()
    }

    pub fn follows_taintguard(&self) -> bool {
        self.follows_taintguard
    }

    pub(crate) fn withholds(&self, leg: Leg) -> bool {
        self.task.as_ref().is_some_and(|task| !task.grants(leg))
    }

    /// False when the administrator forbids users' grants.
    pub fn permits_grants(&self) -> bool {
        self.permits_grants
    }

    /// Absolute paths that a session with a label cannot change, beyond the built-in ones.
    pub fn protected(&self) -> &[PathBuf] {
        &self.protected
    }

    /// Absolute paths that a restricted session cannot change.
    pub fn publish(&self) -> &[PathBuf] {
        &self.publish
    }

    /// The same, without the built-in folders that hold the project's source.
    pub fn publish_unless(&self, mut is_tracked: impl FnMut(&Path) -> bool) -> Vec<PathBuf> {
        let (built_in, named) = self.publish.split_at(self.built_in_publish);
        built_in.iter().filter(|folder| !is_tracked(folder)).chain(named).cloned().collect()
    }

    pub fn credentials(&self) -> &CredentialRules {
        &self.credentials
    }
}

pub(crate) fn holds_only(held_labels: &Labels, limit: &Option<At<List<Label>>>) -> bool {
    limit
        .as_ref()
        .is_none_or(|limit| held_labels.iter().all(|label| *label == Label::FILES || limit.contains(label)))
}
