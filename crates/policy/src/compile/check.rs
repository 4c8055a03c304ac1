//! Finds what parses but cannot be meant.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Rank;
use super::merge::{Merged, Merger};
use crate::language::{At, Condition, List, Matchers, Sink, names};
use crate::{Action, Label, PolicyError};

impl Merger<'_> {
    pub fn check_rule(
        &self,
        id: &At<String>,
        calls: &mut At<Matchers>,
        own: &mut BTreeSet<String>,
    ) -> Result<(), PolicyError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !(1..=64).contains(&id.len()) || !id.chars().all(allowed) {
            let cause = "an id has 1 to 64 letters, digits, `-`, `_` or `.`";
            return Err(PolicyError::new(cause).at(id.offset));
        }
        if !own.insert(id.value.clone()) {
            return Err(PolicyError::new(format!("the id `{}` is used twice", id.value)).at(id.offset));
        }
        if calls.is_empty() {
            return Err(PolicyError::new("`match` is empty, so the rule never applies").at(calls.offset));
        }
        self.link(&mut calls.value, calls.offset)
    }

    /// `offset` places the errors that have no place of their own.
    pub fn link(&self, calls: &mut Matchers, offset: usize) -> Result<(), PolicyError> {
        calls.link(&self.merged.sets).map_err(|error| error.at(offset))
    }

    pub fn check_ids(
        &mut self,
        ids: &At<List<String>>,
        among: fn(&Merged) -> &BTreeSet<(String, Rank)>,
    ) -> Result<(), PolicyError> {
        for id in ids.iter() {
            let known = among(self.merged);
            let owner = known.iter().filter(|(other, _)| other == id).map(|(_, rank)| *rank).max();
            let Some(owner) = owner else {
                let error = PolicyError::unknown("rule", id, known.iter().map(|(id, _)| id.as_str()));
                return Err(error.at(self.offset_of(id, ids.offset)));
            };
            if owner > self.layer.rank {
                self.warn(&format!("rule `{id}` is the administrator's, so it stays as it is"));
            }
        }
        Ok(())
    }

    pub fn check_condition(&self, condition: &Condition) -> Result<(), PolicyError> {
        self.check_labels(&condition.all_of)?;
        self.check_labels(&condition.any_of)
    }

    pub fn check_labels(&self, labels: &At<List<Label>>) -> Result<(), PolicyError> {
        labels.iter().map(Label::as_str).try_for_each(|name| {
            let located = |error: PolicyError| error.at(self.offset_of(name, labels.offset));
            self.policy.label(name).map(drop).map_err(located)
        })
    }

    pub fn check_sink(&self, sink: &Sink) -> Result<(), PolicyError> {
        if sink.action == Some(Action::Allow) {
            let cause = "a sink cannot allow what another refuses: write an [[exception]]";
            return Err(PolicyError::new(cause).at(sink.id.offset));
        }
        let Some(rule) = &sink.origin else { return Ok(()) };
        if rule.arguments.is_empty() || rule.require.is_empty() && rule.forbid.is_empty() {
            return Err(
                PolicyError::new("`origin` needs `arguments`, and `require` or `forbid`").at(rule.offset)
            );
        }
        let required = rule.require.iter().map(|origin| (origin, true));
        required.chain(rule.forbid.iter().map(|origin| (origin, false))).try_for_each(
            |(origin, is_required)| {
                let located = |error: PolicyError| error.at(self.offset_of(&origin.0, rule.offset));
                names::check_origin(&origin.0, is_required).map_err(located)
            },
        )
    }

    pub fn check_paths(&self, paths: &At<List<PathBuf>>) -> Result<(), PolicyError> {
        let mut names = paths.iter().map(|path| path.to_string_lossy());
        match names.find(|name| name.is_empty() || name.contains('*')) {
            None => Ok(()),
            Some(name) => {
                let cause = format!("`{name}` is no plain path: name a file, or a folder for all below it");
                Err(PolicyError::new(cause).at(self.offset_of(&name, paths.offset)))
            }
        }
    }

    /// Where `word` stands in the list that starts at `list`.
    fn offset_of(&self, word: &str, list: usize) -> usize {
        let rest = self.layer.text.get(list..).unwrap_or_default();
        list + rest.find(&format!("\"{word}\"")).unwrap_or(0)
    }
}
