//! A task file: an unattended job's authority, fixed before its first tool call.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::compile::Rank;
use crate::error::one_line;
use crate::judge::RuleName;
use crate::language::{At, List, Matchers, Scene};
use crate::{Action, CallVerdict, Label, Labels, Policy, PolicyError, Timing};

const LEGS: &str = "task-legs";
const TRIFECTA: &str = "task-trifecta";
/// The rules that an exception can lift. The others follow lists that the task itself can change.
pub(crate) const LIFTABLE: [&str; 2] = [LEGS, TRIFECTA];

/// What one job may do. Only a file given to `--task` has this section.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Task {
    /// What the job is granted.
    pub legs: List<Leg>,
    /// The only calls that it may make.
    pub tools: At<Matchers>,
    /// Those of them that always ask first.
    #[serde(default)]
    pub irreversible: Matchers,
}

/// The three things that together make a leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Leg {
    /// Reading private data, credentials included.
    Private,
    /// Reading text that strangers may have written.
    Untrusted,
    /// Communicating with the outside.
    Outside,
}

impl Leg {
    fn of(label: &Label) -> Option<Leg> {
        (*label != Label::FILES)
            .then(|| if *label == Label::UNTRUSTED { Leg::Untrusted } else { Leg::Private })
    }

    fn meaning(self) -> &'static str {
        match self {
            Leg::Private => "private data",
            Leg::Untrusted => "untrusted input",
            Leg::Outside => "outside communication",
        }
    }
}

impl Policy {
    /// Holds the `tokens` in a new session's environment against its task. An agent's shell calls
    /// can be refused one by one, so it gets a warning; any other command would have them at once.
    pub fn check_tokens(&self, tokens: &[String], has_agent: bool) -> Result<Option<String>, PolicyError> {
        if tokens.is_empty() || !self.withholds(Leg::Private) {
            return Ok(None);
        }
        let names = one_line(&tokens.join(", "));
        let cause = format!("the task has no `private` leg, but the environment holds tokens: unset {names}");
        match has_agent || self.audit_only {
            true => Ok(Some(format!("{cause}, or the task allows no shell call"))),
            false => Err(PolicyError::new(cause)),
        }
    }
}

impl Task {
    pub fn grants(&self, leg: Leg) -> bool {
        self.legs.contains(&leg)
    }

    /// What the task has against a call, if anything.
    pub fn objection(&self, policy: &Policy, scene: Scene, held_labels: &Labels) -> Option<CallVerdict> {
        let verdict = |action, rule: &str, reason: &str| {
            Some(CallVerdict { action, rule: rule.into(), reason: reason.into() })
        };
        if !self.tools.matches(scene.flipped()) {
            let reason = "the task does not list this tool, or not with these arguments";
            return verdict(Action::Deny, "task-tools", reason);
        }
        let fired = policy.fired_with(&scene.facts.call, Timing::Any, scene.memory);
        let mut needed: Vec<Leg> = fired.iter().flat_map(|fired| &fired.labels).filter_map(Leg::of).collect();
        let sends = policy.in_built_in_set("outbound", scene);
        needed.extend(sends.then_some(Leg::Outside));
        let applies = |id| {
            policy
                .exception(RuleName { id, rank: Rank::User, built_in: false }, scene, Some(held_labels))
                .is_none()
        };
        if let Some(leg) = needed.iter().find(|leg| !self.grants(**leg)).filter(|_| applies(LEGS)) {
            let reason = format!("this call needs {}, which the task was not granted", leg.meaning());
            return verdict(Action::Deny, LEGS, &reason);
        }
        let sees_tokens = scene.memory.has_tokens() && scene.facts.sees_environment();
        if sees_tokens && !self.grants(Leg::Private) && applies(LEGS) {
            let reason =
                "this call would get the environment's tokens, and the task was not granted private data";
            return verdict(Action::Deny, LEGS, reason);
        }
        needed.extend(held_labels.iter().filter_map(Leg::of));
        if sends && needed.contains(&Leg::Private) && needed.contains(&Leg::Untrusted) && applies(TRIFECTA) {
            let reason = "this call joins private data, untrusted input and outside communication";
            verdict(Action::Ask, TRIFECTA, reason)
        } else if self.irreversible.matches(scene) {
            verdict(Action::Ask, "task-irreversible", "the task marks this call as irreversible")
        } else {
            None
        }
    }
}
