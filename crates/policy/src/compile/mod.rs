//! Turns the layers into one policy.

mod check;
mod layers;
mod merge;

use std::mem::take;
use std::path::{Path, PathBuf};

pub(crate) use layers::Rank;

use self::layers::{Broken, Stack};
use self::merge::{Merged, Merger};
use crate::credentials::CredentialRules;
use crate::inputs::Places;
use crate::language::{Grant, List, Sets};
use crate::task::{self, Leg};
use crate::{Inputs, Labels, Policy, PolicyError};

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
                Err(Broken { error, project: None }) => return Err(*error),
                Err(Broken { error, project: Some(path) }) => {
                    warnings.push(format!("the project's policy is ignored: {error}"));
                    ignored.push(path);
                }
            }
        }
    }
}

fn merge(stack: Stack, inputs: &Inputs) -> Result<Policy, Broken> {
    let places = Places { home: inputs.home.clone(), workspace: inputs.workspace.clone() };
    let mut policy = Policy {
        preset: stack.preset,
        audit_only: stack.audit_only,
        permits_grants: stack.permits_grants,
        follows_taintguard: false,
        prompt_labels: Labels::new(),
        task: None,
        warnings: stack.warnings,
        labels: Labels::new(),
        restrict: Vec::new(),
        built_in_sets: Sets::new(),
        sources: Vec::new(),
        sinks: Vec::new(),
        exceptions: Vec::new(),
        grants: Vec::new(),
        services_off: Vec::new(),
        sources_off: Vec::new(),
        protected: Vec::new(),
        publish: Vec::new(),
        credentials: CredentialRules::new(places.clone(), inputs.moved_by.clone()),
        built_in_publish: 0,

        places,
    };
    let mut merged = Merged::default();
    merged.ids.extend(stack.unused_ids.into_iter().map(|id| (id, Rank::User)));
    merged.liftable.extend(task::LIFTABLE.map(|id| (id.into(), Rank::User)));
    for mut layer in stack.layers {
        let document = take(&mut layer.document);
        let mut merger = Merger { policy: &mut policy, merged: &mut merged, layer: &layer };
        let broken =
            |error: PolicyError| Broken::new(error.in_file(layer.path, layer.text), layer.rank, layer.path);
        merger.add(document).map_err(broken)?;
    }
    policy.built_in_publish = merged.built_in_publish.len();
    policy.publish.splice(0..0, merged.built_in_publish);
    policy.credentials.withheld = policy.withholds(Leg::Private);
    if policy.permits_grants {
        let to = List(inputs.allow.clone());
        policy.grants.push(Grant { to, only_labels: None, project: None });
    } else if !inputs.allow.is_empty() {
        policy.warnings.push("the administrator forbids grants, so --allow is ignored".into());
    }
    Ok(policy)
}
