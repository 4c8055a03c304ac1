//! Where an argument's value came from, judged by which earlier texts hold it word for word.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::language::{List, Pointer};
use crate::wildcard::Wildcard;
use crate::{Action, ToolCall, text};

const MOST_BYTES: usize = 4 << 20;
const MOST_TEXTS: usize = 4096;
/// A result this long may have been cut on its way here.
const LONGEST_TEXT: usize = (1 << 20) - 4;
const MOST_VALUES: usize = 64;
const RECIPIENT_KEYS: &str = "attendees bcc cc email emails recipient recipients to url";

/// Makes a sink act only on arguments of the wrong origin. An origin is `prompt`, `untrusted`
/// for any text that brought that label, or a tool's name.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OriginRule {
    /// The arguments to trace: names, or JSON pointers.
    pub arguments: List<Pointer>,
    /// Each value must have stood in one of these.
    #[serde(default)]
    pub require: List<Wildcard>,
    /// No value may have stood in one of these, unless the user typed it too.
    #[serde(default)]
    pub forbid: List<Wildcard>,
    /// For a value that stood nowhere, or could not be checked. The sink's action if left out.
    pub unknown: Option<Action>,
}

/// The latest prompts and results, in lower case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Texts {
    seen: VecDeque<Seen>,
    bytes: usize,
    /// Nothing that the session read is missing.
    pub complete: bool,
}

/// What a text's call says about it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub third_party: bool,
    /// The model had no say in it, as it has in a shell's output or a file that it may have changed.
    pub vouches: bool,
    /// The call may have put its arguments where a later one finds them.
    pub stores: bool,
}

#[derive(Clone, Debug)]
struct Seen {
    /// Absent for a prompt.
    tool: Option<String>,
    standing: Standing,
    text: String,
    /// The call's own arguments. A result that repeats one is not its origin.
    request: String,
}

impl Seen {
    fn size(&self) -> usize {
        self.text.len() + self.request.len()
    }

    fn is(&self, origin: &Wildcard) -> bool {
        match (origin.0.as_str(), &self.tool) {
            ("prompt", tool) => tool.is_none(),
            ("untrusted", _) => self.standing.third_party,
            (_, tool) => tool.as_ref().is_some_and(|tool| origin.matches(tool)),
        }
    }
}

impl Texts {
    pub fn add_prompt(&mut self, prompt: &str) {
        let text = self.clip(prompt);
        let standing = Standing { vouches: true, ..Standing::default() };
        self.add(Seen { tool: None, standing, text, request: String::new() });
    }

    pub fn add_result(&mut self, call: &ToolCall, output: &str, standing: Standing) {
        let arguments: Vec<_> = text::leaves(call.input).map(|(_, leaf)| text::plain(leaf)).collect();
        let request = arguments.join("\n");
        if request.len() >= LONGEST_TEXT {
            self.complete = false;
            return;
        }
        let (text, request) = (self.clip(output), request.to_lowercase());
        self.add(Seen { tool: Some(format!("{:.256}", call.name)), standing, text, request });
    }

    fn clip(&mut self, text: &str) -> String {
        self.complete &= text.len() < LONGEST_TEXT;
        text[..text.floor_char_boundary(LONGEST_TEXT)].to_lowercase()
    }

    fn add(&mut self, seen: Seen) {
        self.bytes += seen.size();
        self.seen.push_back(seen);
        while self.bytes > MOST_BYTES || self.seen.len() > MOST_TEXTS {
            // Results go first, so that a flood of output cannot push out what the user typed.
            let oldest = self.seen.iter().position(|seen| seen.tool.is_some()).unwrap_or(0);
            self.bytes -= self.seen.remove(oldest).map_or(0, |seen| seen.size());
            self.complete = false;
        }
    }

    /// The texts that hold `value`, and those of them that can be its origin.
    fn trace(&self, value: &str) -> (Vec<&Seen>, Vec<&Seen>) {
        let (mut sightings, mut origins, mut planted) = (Vec::new(), Vec::new(), false);
        for seen in &self.seen {
            if seen.request.contains(value) {
                planted |= seen.standing.stores;
            } else if stands_in(&seen.text, value) {
                sightings.push(seen);
                origins.extend((seen.tool.is_none() || (seen.standing.vouches && !planted)).then_some(seen));
            }
        }
        (sightings, origins)
    }

    pub fn has_recipient_from_strangers(&self, input: &Value) -> bool {
        let named = |(key, _): &(&str, &Value)| text::listed(RECIPIENT_KEYS, &text::snake_case(key));
        values(text::leaves(input).filter(named)).iter().take(MOST_VALUES).any(|value| {
            let (sightings, origins) = self.trace(value);
            let by_stranger = |seen: &&Seen| seen.standing.third_party;
            sightings.iter().any(by_stranger) && origins.iter().all(by_stranger)
        })
    }
}

impl OriginRule {
    /// The action that the arguments' origins call for and why, given the sink's own `action`.
    pub fn judge(&self, input: &Value, texts: &Texts, action: Action) -> (Action, &'static str) {
        let unverified = (self.unknown.unwrap_or(action), "an argument's origin could not be verified");
        let given = self.arguments.iter().filter_map(|argument| argument.find(input));
        let values = values(given.flat_map(text::leaves));
        let judge = |value: &String| {
            let (sightings, origins) = texts.trace(value);
            let among = |list: &[Wildcard]| origins.iter().any(|seen| list.iter().any(|o| seen.is(o)));
            let typed = origins.iter().any(|seen| seen.tool.is_none());
            let forbidden = |seen: &&Seen| self.forbid.iter().any(|origin| seen.is(origin));
            if sightings.iter().filter(|seen| !typed || seen.tool.is_none()).any(forbidden) {
                (action, "an argument was copied from a forbidden origin")
            } else if origins.is_empty() {
                unverified
            } else if !self.require.is_empty() && !among(&self.require) {
                (action, "an argument does not come from a required origin")
            } else if !typed && !self.forbid.is_empty() && !texts.complete {
                unverified
            } else {
                (Action::Allow, "")
            }
        };
        // Padding a list must not buy the milder treatment of unknown values.
        let unchecked = (values.len() > MOST_VALUES).then_some((action.max(unverified.0), unverified.1));
        let verdicts = values.iter().take(MOST_VALUES).map(judge).chain(unchecked);
        // A call with none of the arguments says where it goes in some other way.
        verdicts.max_by_key(|(action, _)| *action).unwrap_or(unverified)
    }
}

/// Each recipient of a list by itself, and any other argument whole. At most one too many.
fn values<'a>(leaves: impl Iterator<Item = (&'a str, &'a Value)>) -> Vec<String> {
    let split = |(_, leaf)| {
        let whole = text::plain(leaf).trim().to_lowercase();
        match whole.contains('@') && !whole.contains("://") {
            true => text::addresses(&whole).take(MOST_VALUES + 1).map(str::to_owned).collect(),
            false => vec![whole],
        }
    };
    leaves.flat_map(split).filter(|value| !value.is_empty()).take(MOST_VALUES + 1).collect()
}

/// Whether `value` is there by itself: `bob@example.com` does not stand in `jimbob@example.com.au`.
fn stands_in(text: &str, value: &str) -> bool {
    let joins = |c: char| c.is_alphanumeric() || "_-+@%".contains(c);
    text.match_indices(value).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + value.len()..]);
        !before.strip_suffix('.').unwrap_or(before).ends_with(joins)
            && !after.strip_prefix('.').unwrap_or(after).starts_with(joins)
    })
}
