//! Checks each layer's rules and merges them into one policy.

use std::collections::BTreeSet;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::credentials::CredentialRules;
use super::error::one_line;
use super::inputs::Places;
use super::language::{At, Condition, Document, Grant, List, Matchers, Sets};
use super::layers::{Broken, Parsed, Rank, Stack};
use super::rules::{Policy, Rule};
use super::{Inputs, Label, Labels, PolicyError};

/// The id under which the built-in `publish` folders are switched off.
const PUBLISH: &str = "publish";

impl Policy {
    /// Fails when a trusted layer is broken. A broken project file is left out, with a warning.
    pub fn compile(inputs: &Inputs) -> Result<Policy, PolicyError> {
        let (mut ignored, mut warnings) = (Vec::<PathBuf>::new(), Vec::new());
        loop {
            let with_project = |path: &Path| !ignored.iter().any(|other| other == path);
            match Stack::read(inputs, &with_project).and_then(|stack| merge(stack, inputs)) {
                Ok(mut policy) => {
                    policy.warnings.splice(0..0, warnings);
                    return Ok(policy);
                }
                Err(Broken {
                    error,
                    project: None,
                }) => return Err(*error),
                Err(Broken {
                    error,
                    project: Some(path),
                }) => {
                    warnings.push(format!("the project's policy is ignored: {error}"));
                    ignored.push(path);
                }
            }
        }
    }
}

fn merge(stack: Stack, inputs: &Inputs) -> Result<Policy, Broken> {
    let places = Places {
        home: inputs.home.clone(),
        workspace: inputs.workspace.clone(),
    };
    let mut policy = Policy {
        preset: stack.preset,
        audit_only: stack.audit_only,
        permits_grants: stack.permits_grants,
        warnings: stack.warnings,
        labels: Labels::new(),
        restrict: Vec::new(),
        built_in_sets: Sets::new(),
        sources: Vec::new(),
        sinks: Vec::new(),
        exceptions: Vec::new(),
        grants: Vec::new(),
        protected: Vec::new(),
        publish: Vec::new(),
        credentials: CredentialRules::new(places.clone()),
        places,
    };
    let mut merged = Merged::default();
    for mut layer in stack.layers {
        let document = take(&mut layer.document);
        let mut merger = Merger {
            policy: &mut policy,
            merged: &mut merged,
            layer: &layer,
        };
        let broken = |error: PolicyError| {
            Broken::new(
                error.in_file(layer.path, layer.text),
                layer.rank,
                layer.path,
            )
        };
        merger.add(document).map_err(broken)?;
    }
    policy.publish.splice(0..0, merged.built_in_publish);
    if policy.permits_grants {
        let to = List(inputs.allow.clone());
        policy.grants.push(Grant {
            to,
            only_labels: None,
            project: None,
        });
    } else if !inputs.allow.is_empty() {
        policy
            .warnings
            .push("the administrator forbids grants, so --allow is ignored".into());
    }
    Ok(policy)
}

/// What the layers so far leave for later ones to refer to.
#[derive(Default)]
struct Merged {
    sets: Sets,
    /// Every rule, also those that were switched off.
    ids: BTreeSet<(String, Rank)>,
    built_in_publish: Vec<PathBuf>,
}

struct Merger<'a> {
    policy: &'a mut Policy,
    merged: &'a mut Merged,
    layer: &'a Parsed<'a>,
}

impl Merger<'_> {
    fn add(&mut self, mut document: Document) -> Result<(), PolicyError> {
        self.drop_what_is_not_its_right(&mut document);
        self.policy
            .labels
            .extend(take(&mut document.labels).into_keys());
        self.add_sets(&mut document)?;
        self.disable(&document.disable)?;
        self.add_rules(&mut document)?;
        for condition in document.restrict.0 {
            self.check_condition(&condition)?;
            self.policy.restrict.push(condition);
        }
        for grant in document.allow.0 {
            grant
                .only_labels
                .iter()
                .try_for_each(|labels| self.check_labels(labels))?;
            if self.applies_here(&grant.project) {
                self.policy.grants.push(grant);
            }
        }
        let places = &self.policy.places;
        self.policy
            .protected
            .extend(document.protected.iter().map(|path| places.resolve(path)));
        let publish = document.publish.iter().map(|path| places.resolve(path));
        if self.layer.kind.is_some() {
            self.policy.publish.extend(publish);
        } else {
            self.merged.built_in_publish.extend(publish);
            self.merged.ids.insert((PUBLISH.into(), self.layer.rank));
        }
        for kind in document.credentials.file.iter() {
            self.merged
                .ids
                .insert((kind.id.value.clone(), self.layer.rank));
        }
        for refused in self
            .policy
            .credentials
            .extend(document.credentials, self.layer.rank)?
        {
            self.warn(&refused);
        }
        Ok(())
    }

    fn warn(&mut self, what: &str) {
        self.policy
            .warnings
            .push(one_line(&format!("{}: {what}", self.layer.path.display())));
    }

    fn drop_what_is_not_its_right(&mut self, document: &mut Document) {
        let rank = self.layer.rank;
        if rank == Rank::Project {
            let loosening = [
                ("allow", !take(&mut document.allow).is_empty()),
                ("exception", !take(&mut document.exception).is_empty()),
                ("disable", !take(&mut document.disable).is_empty()),
                ("audit_only", document.audit_only == Some(true)),
                ("owners", document.credentials.drop_owners()),
                ("skip", document.credentials.drop_exclusions()),
            ];
            for (key, _) in loosening.iter().filter(|(_, used)| *used) {
                self.warn(&format!(
                    "a project can only tighten, so `{key}` is ignored"
                ));
            }
        }
        if rank == Rank::User
            && !self.policy.permits_grants
            && !take(&mut document.allow).is_empty()
        {
            self.warn("the administrator forbids grants, so `allow` is ignored");
        }
        if rank < Rank::Administrator && document.user_grants.is_some() {
            self.warn("`user_grants` counts only in the administrator's policy");
        }
    }

    /// A set sees the ones written before it, so there are no cycles, and a layer that reuses a
    /// name changes nothing for earlier layers.
    fn add_sets(&mut self, document: &mut Document) -> Result<(), PolicyError> {
        let mut sets: Vec<_> = take(&mut document.sets).into_iter().collect();
        sets.sort_by_key(|(_, set)| set.offset);
        for (name, mut set) in sets {
            set.value.link(&self.merged.sets)?;
            let set = Arc::new(set.value);
            if self.layer.kind.is_none() {
                self.policy.built_in_sets.insert(name.clone(), set.clone());
            }
            self.merged.sets.insert(name, set);
        }
        Ok(())
    }

    fn disable(&mut self, ids: &At<List<String>>) -> Result<(), PolicyError> {
        self.check_ids(ids)?;
        let rank = self.layer.rank;
        let stays = |id: &String, owner: Rank| owner > rank || !ids.contains(id);
        self.policy
            .sources
            .retain(|rule| stays(&rule.id, rule.rank));
        self.policy.sinks.retain(|rule| stays(&rule.id, rule.rank));
        // Dropping an exception only tightens, so any trusted layer may.
        self.policy
            .exceptions
            .retain(|rule| !ids.contains(&rule.id));
        self.policy.credentials.retain(stays);
        if self
            .merged
            .ids
            .iter()
            .any(|(id, owner)| id == PUBLISH && !stays(id, *owner))
        {
            self.merged.built_in_publish.clear();
        }
        Ok(())
    }

    fn add_rules(&mut self, document: &mut Document) -> Result<(), PolicyError> {
        let mut own = BTreeSet::new();
        for mut source in take(&mut document.source).0 {
            self.check_rule(&source.id, &mut source.calls, &mut own)?;
            source.except.link(&self.merged.sets)?;
            self.check_labels(&source.labels)?;
            if source.labels.is_empty() {
                return Err(PolicyError::new("a source needs a label").at(source.labels.offset));
            }
            self.policy.sources.push(self.rule(source));
        }
        for mut sink in take(&mut document.sink).0 {
            self.check_rule(&sink.id, &mut sink.calls, &mut own)?;
            sink.except.link(&self.merged.sets)?;
            self.check_condition(&sink.when)?;
            self.policy.sinks.push(self.rule(sink));
        }
        self.merged
            .ids
            .extend(own.iter().map(|id| (id.clone(), self.layer.rank)));
        for mut exception in take(&mut document.exception).0 {
            self.check_rule(&exception.id, &mut exception.calls, &mut own)?;
            self.check_ids(&exception.rules)?;
            exception
                .only_labels
                .iter()
                .try_for_each(|labels| self.check_labels(labels))?;
            self.merged
                .ids
                .insert((exception.id.value.clone(), Rank::User));
            if self.applies_here(&exception.project) {
                self.policy.exceptions.push(self.rule(exception));
            }
        }
        Ok(())
    }

    fn rule<T>(&self, body: T) -> Rule<T> {
        Rule {
            body,
            rank: self.layer.rank,
            file: self.layer.path.to_owned(),
        }
    }

    fn applies_here(&self, project: &Option<PathBuf>) -> bool {
        let places = &self.policy.places;
        project
            .as_ref()
            .is_none_or(|project| places.workspace.starts_with(places.resolve(project)))
    }

    fn check_rule(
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
            return Err(
                PolicyError::new(format!("the id `{}` is used twice", id.value)).at(id.offset),
            );
        }
        if calls.is_empty() {
            return Err(
                PolicyError::new("`match` is empty, so the rule never applies").at(calls.offset),
            );
        }
        calls.value.link(&self.merged.sets)
    }

    fn check_ids(&mut self, ids: &At<List<String>>) -> Result<(), PolicyError> {
        for id in ids.iter() {
            let known = &self.merged.ids;
            let owner = known
                .iter()
                .filter(|(other, _)| other == id)
                .map(|(_, rank)| *rank)
                .max();
            let Some(owner) = owner else {
                let error =
                    PolicyError::unknown("rule", id, known.iter().map(|(id, _)| id.as_str()));
                return Err(error.at(self.offset_of(id, ids.offset)));
            };
            if owner > self.layer.rank {
                self.warn(&format!(
                    "rule `{id}` is the administrator's, so it stays as it is"
                ));
            }
        }
        Ok(())
    }

    fn check_condition(&self, condition: &Condition) -> Result<(), PolicyError> {
        self.check_labels(&condition.all_of)?;
        self.check_labels(&condition.any_of)
    }

    fn check_labels(&self, labels: &At<List<Label>>) -> Result<(), PolicyError> {
        labels.iter().map(Label::as_str).try_for_each(|name| {
            let located = |error: PolicyError| error.at(self.offset_of(name, labels.offset));
            self.policy.label(name).map(drop).map_err(located)
        })
    }

    /// Where `word` stands in the list that starts at `list`.
    fn offset_of(&self, word: &str, list: usize) -> usize {
        let rest = self.layer.text.get(list..).unwrap_or_default();
        list + rest.find(&format!("\"{word}\"")).unwrap_or(0)
    }
}
