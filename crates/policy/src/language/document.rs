//! One policy file. The doc comments on its fields are the help text of the JSON Schema.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{At, List, Matchers, pasted};
use crate::credentials::CredentialSection;
use crate::provenance::OriginRule;
use crate::task::Task;
use crate::{Action, Destination, Label, Labels, PolicyError, Preset, Service, Timing};

const LARGEST: usize = 1 << 20;

/// A taint-agent policy.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "taint-agent policy")]
pub struct Document {
    /// The built-in rules to start from. In the administrator's file, a floor.
    pub preset: Option<Preset>,
    /// Record what would be refused, and let it through.
    pub audit_only: Option<bool>,
    /// Set to false to ignore the grants of users, and refuse `taint-agent allow`.
    pub user_grants: Option<bool>,
    /// Also take labels from TaintGuard's audit log.
    pub follow_taintguard: bool,
    /// The labels that every prompt brings, where strangers write the prompts.
    pub prompt_labels: At<List<Label>>,
    /// Ids of rules to switch off.
    pub disable: At<List<String>>,
    /// Further paths that a session with a label cannot change.
    pub protected: At<List<PathBuf>>,
    /// Folders whose content gets published, which a restricted session cannot change.
    pub publish: At<List<PathBuf>>,
    /// Further labels, each with what it means.
    pub labels: BTreeMap<Label, String>,
    /// Further mixes of labels that restrict a session.
    pub restrict: List<Condition>,
    /// Named lists of tool calls, for `set` in later sets and in rules.
    pub sets: BTreeMap<String, At<Matchers>>,
    /// Tool calls that add labels.
    pub source: List<Source>,
    /// Tool calls to refuse, ask about or record.
    pub sink: List<Sink>,
    /// Tool calls to which other rules do not apply.
    pub exception: List<Exception>,
    /// What a restricted session may still reach.
    pub allow: List<Grant>,
    /// Set a service to false, and a restricted session cannot use it.
    pub services: BTreeMap<Service, bool>,
    /// Further credentials, and their owners.
    pub credentials: CredentialSection,
    pub(crate) task: Option<Task>,
}

impl Document {
    pub fn parse(text: &str) -> Result<Document, PolicyError> {
        if text.len() > LARGEST {
            return Err(PolicyError::new("a policy file may hold at most 1 MiB"));
        }
        toml::from_str(text).map_err(|error| {
            let leftover = error.span().and_then(|span| pasted::leftover(text, span.start));
            leftover.unwrap_or_else(|| error.into())
        })
    }
}

/// Holds when each key that is given does. There is no negation, so more labels never lift it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    /// Every one of these labels is held.
    pub all_of: At<List<Label>>,
    /// At least one of these labels is held.
    pub any_of: At<List<Label>>,
    /// The session is at least in this state.
    pub state: Option<Threshold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Threshold {
    /// Any label is held.
    Guarded,
    Restricted,
}

impl Condition {
    pub fn holds(&self, held_labels: &Labels, restricted: bool) -> bool {
        self.all_of.iter().all(|label| held_labels.contains(label))
            && (self.any_of.is_empty() || self.any_of.iter().any(|label| held_labels.contains(label)))
            && self
                .state
                .is_none_or(|state| restricted || (state == Threshold::Guarded && !held_labels.is_empty()))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub id: At<String>,
    #[serde(rename = "match")]
    pub calls: At<Matchers>,
    #[serde(default)]
    pub except: Matchers,
    #[serde(default)]
    pub on: Moment,
    pub labels: At<List<Label>>,
}

/// When a source adds its labels.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// Before the call runs, unless it is refused.
    #[default]
    Attempt,
    /// When the call ends, whatever its status.
    Finish,
    /// When the call ends without an error.
    Success,
    /// When the call ends, if a matching program has reached the outside, however it was started.
    Connection,
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Moment::Attempt => "before the call runs",
            Moment::Finish => "when the call ends",
            Moment::Success => "when the call succeeds",
            Moment::Connection => "if it reaches the outside",
        })
    }
}

impl Moment {
    /// A call that ended was also attempted, whether or not a hook said so.
    pub fn has_come(self, timing: Timing) -> bool {
        match self {
            Moment::Attempt => true,
            Moment::Finish => timing != Timing::Attempt,
            Moment::Success => matches!(timing, Timing::Success | Timing::Any),
            Moment::Connection => timing == Timing::Any,
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    pub id: At<String>,
    /// When the sink is active. Always, if left out.
    #[serde(default)]
    pub when: Condition,
    #[serde(rename = "match")]
    pub calls: At<Matchers>,
    #[serde(default)]
    pub except: Matchers,
    pub(crate) origin: Option<At<OriginRule>>,
    /// `deny` if left out.
    pub action: Option<Action>,
    /// What the model and the user are told.
    pub reason: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exception {
    pub id: At<String>,
    /// Ids of the sources and sinks that pass over these calls.
    pub rules: At<List<String>>,
    #[serde(rename = "match")]
    pub calls: At<Matchers>,
    /// Applies only while the session holds no label other than these.
    pub only_labels: Option<At<List<Label>>>,
    /// Applies only in this workspace, or below it.
    pub project: Option<PathBuf>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub to: List<Destination>,
    /// Applies only while the session holds no label other than these.
    pub only_labels: Option<At<List<Label>>>,
    /// Applies only in this workspace, or below it.
    pub project: Option<PathBuf>,
}
