//! A task file: an unattended job's authority, fixed before its first tool call.

use schemars::JsonSchema;
use serde::Deserialize;

use super::language::{At, List, Matchers, Scene};
use super::{Action, Label, Labels, Policy, Timing, Verdict};

/// What one job may do. Only a file given to `--task` has this section.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Task {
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
pub(super) enum Leg {
    /// Reading private data, credentials included.
    Private,
    /// Reading text that strangers may have written.
    Untrusted,
    /// Communicating with the outside.
    Outside,
}

impl Leg {
    fn of(label: &Label) -> Leg {
        if *label == Label::UNTRUSTED { Leg::Untrusted } else { Leg::Private }
    }

    fn meaning(self) -> &'static str {
        match self {
            Leg::Private => "private data",
            Leg::Untrusted => "untrusted input",
            Leg::Outside => "outside communication",
        }
    }
}

impl Task {
    pub fn grants(&self, leg: Leg) -> bool {
        self.legs.contains(&leg)
    }

    /// What the task has against a call, if anything.
    pub fn objection(&self, policy: &Policy, scene: Scene, held: &Labels) -> Option<Verdict> {
        let verdict = |action, rule: &str, reason: &str| {
            Some(Verdict { action, rule: rule.into(), reason: reason.into() })
        };
        if !self.tools.matches(scene.flipped()) {
            let reason = "the task does not list this tool, or not with these arguments";
            return verdict(Action::Deny, "task-tools", reason);
        }
        let fired = policy.fired_with(&scene.facts.call, Timing::Success, scene.memory);
        let mut needed: Vec<Leg> = fired.iter().flat_map(|fired| &fired.labels).map(Leg::of).collect();
        let sends = policy.in_built_in_set("outbound", scene);
        needed.extend(sends.then_some(Leg::Outside));
        if let Some(leg) = needed.iter().find(|leg| !self.grants(**leg)) {
            let reason = format!("this call needs {}, which the task was not granted", leg.meaning());
            return verdict(Action::Deny, "task-legs", &reason);
        }
        needed.extend(held.iter().map(Leg::of));
        if sends && needed.contains(&Leg::Private) && needed.contains(&Leg::Untrusted) {
            let reason = "this call joins private data, untrusted input and outside communication";
            verdict(Action::Ask, "task-trifecta", reason)
        } else if self.irreversible.matches(scene) {
            verdict(Action::Ask, "task-irreversible", "the task marks this call as irreversible")
        } else {
            None
        }
    }
}
