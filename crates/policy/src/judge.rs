//! What a tool call adds, and whether it may run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use taint_rules::State;

use crate::Label;
use crate::call::Facts;
use crate::compile::Rank;
use crate::error::one_line;
use crate::language::{Exception, Scene, Sink, Source};
use crate::rules::{Rule, holds_only};
use crate::text;
use crate::{Destination, Labels, Memory, Policy, Timing, ToolCall};

/// From the mildest to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    /// Let it run, and record it.
    Audit,
    Ask,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallVerdict {
    pub action: Action,
    /// Empty when no rule objects.
    pub rule: String,
    /// Never quotes the call's arguments, so it can be logged.
    pub reason: String,
}

/// A source that matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fired {
    pub rule: String,
    pub labels: Labels,
}

impl Policy {
    /// Judges a call on the labels held before it. The hardest action among the sinks wins.
    pub fn judge(&self, call: &ToolCall, held_labels: &Labels, memory: &Memory) -> CallVerdict {
        self.judge_with(call, held_labels, memory, &[])
    }

    /// Like [`Self::judge`], for a session that was also `granted` destinations while it ran.
    pub fn judge_with(
        &self,
        call: &ToolCall,
        held_labels: &Labels,
        memory: &Memory,
        granted: &[Destination],
    ) -> CallVerdict {
        self.judge_granted(call, held_labels, memory, &[&self.grants(held_labels), granted].concat())
    }

    /// The same, where `grants` are all that there are.
    pub fn judge_granted(
        &self,
        call: &ToolCall,
        held_labels: &Labels,
        memory: &Memory,
        grants: &[Destination],
    ) -> CallVerdict {
        let facts = Facts::of(call);
        let scene = Scene { grants, ..self.scene(&facts, memory) };
        let restricted = self.state(held_labels) == State::Restricted;
        let sinks = self
            .sinks
            .iter()
            .filter(|sink| sink.when.holds(held_labels, restricted) && sink.covers(scene))
            .filter(|sink| self.exception(sink.name(), scene, Some(held_labels)).is_none())
            .filter(|sink| !self.task_replaces(sink))
            .filter_map(|sink| {
                let mut verdict = sink.verdict(scene);
                // With no stranger's text, nobody but the user can have asked for the call.
                if sink.built_in && *sink.id == "outbound-secret" && !held_labels.contains(&Label::UNTRUSTED)
                {
                    verdict.action = Action::Ask;
                }
                let is_answered =
                    || Destination::for_call(call).is_some_and(|answer| grants.contains(&answer));
                (!(sink.built_in && verdict.action == Action::Ask && is_answered())).then_some(verdict)
            });
        let task = self.task.as_ref().and_then(|task| task.objection(self, scene, held_labels));
        let allow = CallVerdict { action: Action::Allow, rule: String::new(), reason: String::new() };
        let harder = |a: CallVerdict, b: CallVerdict| if b.action > a.action { b } else { a };
        let mut verdict = task.into_iter().chain(sinks).fold(allow, harder);
        if verdict.action == Action::Ask && memory.texts().has_recipient_from_strangers(call.input) {
            verdict.reason += "; a recipient was seen only in third-party text";
        }
        verdict
    }

    /// A task names its way out call by call, so it stands in for the preset's blanket rule,
    /// unless the administrator adopted that.
    pub(crate) fn task_replaces(&self, sink: &Rule<Sink>) -> bool {
        self.task.is_some() && sink.built_in && sink.rank <= Rank::User && *sink.id == "outbound"
    }

    /// The sources whose moment has come. At a call's end that includes the `attempt` ones.
    pub fn fired(&self, call: &ToolCall, timing: Timing) -> Vec<Fired> {
        self.fired_with(call, timing, &Memory::default())
    }

    /// Like [`Self::fired`], with the sources that depend on what the session read before.
    pub fn fired_with(&self, call: &ToolCall, timing: Timing, memory: &Memory) -> Vec<Fired> {
        let facts = Facts::of(call);
        let scene = self.scene(&facts, memory);
        self.sources
            .iter()
            .filter(|source| source.on.has_come(timing) && source.covers(scene))
            .filter(|source| self.exception(source.name(), scene, None).is_none())
            .map(|source| Fired {
                rule: source.id.value.clone(),
                labels: source.labels.iter().cloned().collect(),
            })
            .collect()
    }

    /// What a process with these arguments brings by reaching the outside. `own_program` is the name of
    /// what it runs, if this session has written that.
    pub fn fired_by_connection(
        &self,
        arguments: &[String],
        own_program: Option<&str>,
        memory: &Memory,
    ) -> Vec<Fired> {
        let quote = |word: &str| format!("'{}'", word.replace('\'', ""));
        // The kernel has seen it leave, which an address in plain sight may not show.
        let line: Vec<_> = arguments
            .iter()
            .map(|word| quote(word))
            .filter(|word| !text::is_loopback(word.trim_matches('\'')))
            .collect();
        let as_started = json!({ "command": line.join(" ") });
        let as_written = own_program.map(|name| json!({ "command": quote(name), "is_own_program": true }));
        let calls = [Some(as_started), as_written].into_iter().flatten();
        calls
            .flat_map(|input| self.fired_with(&ToolCall { name: "Bash", input: &input }, Timing::Any, memory))
            .collect()
    }

    /// Whether a call can change files.
    pub fn changes_files(&self, call: &ToolCall, memory: &Memory) -> bool {
        self.in_built_in_set("changes-files", self.scene(&Facts::of(call), memory))
    }

    pub(crate) fn scene<'a>(&'a self, facts: &'a Facts, memory: &'a Memory) -> Scene<'a> {
        Scene { facts, memory, places: &self.places, grants: &[], excusing: false }
    }

    pub(crate) fn in_built_in_set(&self, name: &str, scene: Scene) -> bool {
        self.built_in_sets.get(name).is_some_and(|set| set.matches(scene))
    }

    /// The exception that lifts a rule. One that depends on labels needs to know them.
    pub(crate) fn exception(
        &self,
        rule: RuleName,
        scene: Scene,
        held_labels: Option<&Labels>,
    ) -> Option<&Rule<Exception>> {
        self.exceptions.iter().find(|exception| {
            let limit = &exception.only_labels;
            exception.rank >= rule.rank
                // A preset's exceptions are not meant for someone's own rule of the same id.
                && (rule.built_in || !exception.built_in)
                && exception.rules.iter().any(|id| id == rule.id)
                && held_labels.map_or(limit.is_none(), |held_labels| holds_only(held_labels, limit))
                && exception.calls.matches(scene.flipped())
        })
    }
}

/// What an exception needs to know of a rule.
#[derive(Clone, Copy)]
pub(crate) struct RuleName<'a> {
    pub id: &'a str,
    pub rank: Rank,
    pub built_in: bool,
}

impl Rule<Source> {
    pub(crate) fn name(&self) -> RuleName<'_> {
        RuleName { id: &self.id, rank: self.rank, built_in: self.built_in }
    }
}

impl Rule<Sink> {
    pub(crate) fn name(&self) -> RuleName<'_> {
        RuleName { id: &self.id, rank: self.rank, built_in: self.built_in }
    }
}

impl Source {
    pub(crate) fn covers(&self, scene: Scene) -> bool {
        self.calls.matches(scene) && !self.except.matches(scene.flipped())
    }
}

impl Sink {
    pub(crate) fn covers(&self, scene: Scene) -> bool {
        self.calls.matches(scene) && !self.except.matches(scene.flipped())
    }

    pub(crate) fn verdict(&self, scene: Scene) -> CallVerdict {
        let action = self.action.unwrap_or(Action::Deny);
        let (action, why) = match &self.origin {
            Some(rule) => rule.judge(scene.facts.call.input, scene.memory.texts(), action),
            None => (action, "the policy guards this call"),
        };
        let reason = one_line(self.reason.as_deref().unwrap_or(why));
        CallVerdict { action, rule: self.id.value.clone(), reason }
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
