//! A compiled policy, and what it says about a set of labels.

use std::ops::Deref;
use std::path::PathBuf;

use super::compile::Rank;
use super::inputs::Places;
use super::language::{At, Condition, Exception, Grant, List, Sets, Sink, Source};
use super::task::{Leg, Task};
use super::{CredentialRules, Destination, Label, Labels, PolicyError, Preset, State};

#[derive(Debug)]
pub struct Policy {
    pub(super) preset: Preset,
    pub(super) audit_only: bool,
    pub(super) permits_grants: bool,
    pub(super) follows_taintguard: bool,
    pub(super) task: Option<Task>,
    pub(super) warnings: Vec<String>,
    pub(super) places: Places,
    pub(super) labels: Labels,
    pub(super) restrict: Vec<Condition>,
    pub(super) built_in_sets: Sets,
    pub(super) sources: Vec<Rule<Source>>,
    pub(super) sinks: Vec<Rule<Sink>>,
    pub(super) exceptions: Vec<Rule<Exception>>,
    pub(super) grants: Vec<Grant>,
    pub(super) protected: Vec<PathBuf>,
    pub(super) publish: Vec<PathBuf>,
    pub(super) credentials: CredentialRules,
}

/// A rule, with whose it is.
#[derive(Debug)]
pub(super) struct Rule<T> {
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

    /// A task without the outside leg is restricted before it holds any label.
    pub fn state(&self, held: &Labels) -> State {
        if self.withholds(Leg::Outside) || self.restrict.iter().any(|condition| condition.holds(held, false))
        {
            State::Restricted
        } else if held.is_empty() {
            State::Clean
        } else {
            State::Guarded
        }
    }

    /// What the policy and `--allow` keep open while `held` is held.
    pub fn grants(&self, held: &Labels) -> Vec<Destination> {
        let grants = self.grants.iter().filter(|grant| holds_only(held, &grant.only_labels));
        let destinations = grants.flat_map(|grant| grant.to.iter());
        destinations.map(|destination| destination.resolved(&self.places)).collect()
    }

    pub fn has_task(&self) -> bool {
        self.task.is_some()
    }

    pub fn follows_taintguard(&self) -> bool {
        self.follows_taintguard
    }

    pub(super) fn withholds(&self, leg: Leg) -> bool {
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

    pub fn credentials(&self) -> &CredentialRules {
        &self.credentials
    }
}

pub(super) fn holds_only(held: &Labels, limit: &Option<At<List<Label>>>) -> bool {
    limit.as_ref().is_none_or(|limit| held.iter().all(|label| limit.contains(label)))
}
