//! Adds one layer to the policy.

use std::collections::BTreeSet;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use super::layers::{Parsed, Rank};
use crate::BuiltInSource;
use crate::error::one_line;
use crate::language::{At, Document, List, Sets};
use crate::rules::Rule;
use crate::task::Leg;
use crate::{Destination, Label, LayerKind, Policy, PolicyError};

/// The id under which the built-in `publish` folders are switched off.
const PUBLISH: &str = "publish";

/// What the layers so far leave for later ones to refer to.
#[derive(Default)]
pub(super) struct Merged {
    pub sets: Sets,
    /// Every rule, also those that were switched off.
    pub ids: BTreeSet<(String, Rank)>,
    /// Those that an exception can name.
    pub liftable: BTreeSet<(String, Rank)>,
    pub built_in_publish: Vec<PathBuf>,
}

pub(super) struct Merger<'a> {
    pub policy: &'a mut Policy,
    pub merged: &'a mut Merged,
    pub layer: &'a Parsed<'a>,
}

impl Merger<'_> {
    pub fn add(&mut self, mut document: Document) -> Result<(), PolicyError> {
        self.drop_what_is_not_its_right(&mut document);
        self.policy.labels.extend(take(&mut document.labels).into_keys());
        self.add_sets(&mut document)?;
        self.disable(&document.disable)?;
        self.add_rules(&mut document)?;
        self.add_task(&mut document)?;
        self.policy.follows_taintguard |= document.follow_taintguard;
        self.check_labels(&document.prompt_labels)?;
        self.policy.prompt_labels.extend(document.prompt_labels.iter().cloned());
        self.policy
            .services_off
            .extend(document.services.iter().filter(|(_, is_on)| !**is_on).map(|(off, _)| off));
        for condition in document.restrict.0 {
            self.check_condition(&condition)?;
            // A file that restricts on `untrusted` alone means more than the presets do.
            if self.layer.kind.is_some() && condition.holds(&[Label::UNTRUSTED].into(), false) {
                self.policy.exceptions.retain(|exception| !exception.built_in);
            }
            self.policy.restrict.push(condition);
        }
        for grant in document.allow.0 {
            grant.only_labels.iter().try_for_each(|labels| self.check_labels(labels))?;
            if self.applies_here(&grant.project) {
                self.policy.grants.push(grant);
            }
        }
        self.check_paths(&document.protected)?;
        self.check_paths(&document.publish)?;
        let places = &self.policy.places;
        self.policy.protected.extend(document.protected.iter().map(|path| places.resolve(path)));
        let publish = document.publish.iter().map(|path| places.resolve(path));
        if self.layer.kind.is_some() {
            self.policy.publish.extend(publish);
        } else {
            self.merged.built_in_publish.extend(publish);
            self.merged.ids.insert((PUBLISH.into(), self.layer.rank));
            self.merged.ids.extend(BuiltInSource::ALL.map(|source| (source.id().into(), self.layer.rank)));
        }
        for kind in document.credentials.file.iter() {
            self.merged.ids.insert((kind.id.value.clone(), self.layer.rank));
        }
        for refused in self.policy.credentials.extend(document.credentials, self.layer.rank)? {
            self.warn(&refused);
        }
        Ok(())
    }

    pub fn warn(&mut self, what: &str) {
        self.policy.warnings.push(one_line(&format!("{}: {what}", self.layer.path.display())));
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
                ("readable", !take(&mut document.credentials.readable).is_empty()),
            ];
            for (key, _) in loosening.iter().filter(|(_, used)| *used) {
                self.warn(&format!("a project can only tighten, so `{key}` is ignored"));
            }
        }
        if rank == Rank::User && !self.policy.permits_grants && !take(&mut document.allow).is_empty() {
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
            self.link(&mut set.value, set.offset)?;
            let set = Arc::new(set.value);
            if self.layer.kind.is_none() {
                self.policy.built_in_sets.insert(name.clone(), set.clone());
            }
            self.merged.sets.insert(name, set);
        }
        Ok(())
    }

    fn disable(&mut self, ids: &At<List<String>>) -> Result<(), PolicyError> {
        self.check_ids(ids, |merged| &merged.ids)?;
        let rank = self.layer.rank;
        let stays = |id: &String, owner: Rank| owner > rank || !ids.contains(id);
        self.policy.sources.retain(|rule| stays(&rule.id, rule.rank));
        self.policy.sinks.retain(|rule| stays(&rule.id, rule.rank));
        // Dropping an exception only tightens, so any trusted layer may.
        self.policy.exceptions.retain(|rule| !ids.contains(&rule.id));
        self.policy.credentials.retain(stays);
        let is_off = |wanted| self.merged.ids.iter().any(|(id, owner)| id == wanted && !stays(id, *owner));
        self.policy.sources_off.extend(BuiltInSource::ALL.into_iter().filter(|source| is_off(source.id())));
        if is_off(PUBLISH) {
            self.merged.built_in_publish.clear();
        }
        Ok(())
    }

    fn add_rules(&mut self, document: &mut Document) -> Result<(), PolicyError> {
        let mut own = BTreeSet::new();
        for mut source in take(&mut document.source).0 {
            self.check_rule(&source.id, &mut source.calls, &mut own)?;
            self.link(&mut source.except, source.id.offset)?;
            self.check_labels(&source.labels)?;
            if source.labels.is_empty() {
                return Err(PolicyError::new("a source needs a label").at(source.labels.offset));
            }
            self.policy.sources.push(self.rule(source));
        }
        for mut sink in take(&mut document.sink).0 {
            self.check_rule(&sink.id, &mut sink.calls, &mut own)?;
            self.link(&mut sink.except, sink.id.offset)?;
            self.check_condition(&sink.when)?;
            self.check_sink(&sink)?;
            self.policy.sinks.push(self.rule(sink));
        }
        self.merged.ids.extend(own.iter().map(|id| (id.clone(), self.layer.rank)));
        self.merged.liftable.extend(own.iter().map(|id| (id.clone(), self.layer.rank)));
        for mut exception in take(&mut document.exception).0 {
            self.check_rule(&exception.id, &mut exception.calls, &mut own)?;
            self.check_ids(&exception.rules, |merged| &merged.liftable)?;
            if exception.rules.is_empty() {
                return Err(PolicyError::new("an exception needs a rule to lift").at(exception.rules.offset));
            }
            exception.only_labels.iter().try_for_each(|labels| self.check_labels(labels))?;
            self.merged.ids.insert((exception.id.value.clone(), Rank::User));
            if self.applies_here(&exception.project) {
                self.policy.exceptions.push(self.rule(exception));
            }
        }
        Ok(())
    }

    fn add_task(&mut self, document: &mut Document) -> Result<(), PolicyError> {
        let is_task_file = self.layer.kind == Some(LayerKind::Task);
        let mut task = match document.task.take() {
            None if is_task_file => {
                return Err(PolicyError::new("a task file needs a [task] section"));
            }
            None => return Ok(()),
            Some(task) if is_task_file && self.policy.task.is_none() => task,
            Some(task) => {
                let cause = "[task] belongs in the one file that is given to --task";
                return Err(PolicyError::new(cause).at(task.tools.offset));
            }
        };
        self.link(&mut task.tools.value, task.tools.offset)?;
        self.link(&mut task.irreversible, task.tools.offset)?;
        // Standing grants were made for other work, and would hand the job a leg that it lacks.
        for grant in &mut self.policy.grants {
            grant.to.0.retain(|to| match to {
                Destination::File(_) => task.grants(Leg::Private),
                Destination::Write(_) => true,
                _ => task.grants(Leg::Outside),
            });
        }
        self.policy.task = Some(task);
        Ok(())
    }

    fn rule<T>(&self, body: T) -> Rule<T> {
        Rule {
            body,
            rank: self.layer.rank,
            built_in: self.layer.kind.is_none(),
            file: self.layer.path.to_owned(),
        }
    }

    fn applies_here(&self, project: &Option<PathBuf>) -> bool {
        let places = &self.policy.places;
        project.as_ref().is_none_or(|project| places.workspace.starts_with(places.resolve(project)))
    }
}
