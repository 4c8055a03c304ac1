//! Which rules bear on a call, a path or a destination, in words.

use std::path::{Path, PathBuf};

use super::call::Facts;
use super::doors::{Change, Doors, Passage};
use super::inputs::Places;
use super::language::Scene;
use super::{
    Action, Destination, Kind, Label, Labels, Memory, Open, OpenVerdict, Policy, Role, State, ToolCall,
};

/// A finding for each rule that matches, and what comes of them all.
#[derive(Debug, serde::Serialize)]
pub struct Explanation {
    pub state: State,
    pub findings: Vec<String>,
    pub verdict: String,
}

impl Policy {
    /// Explains a call by a session that has seen nothing else.
    pub fn explain_call(&self, call: &ToolCall, held: &Labels) -> Explanation {
        let (facts, memory, grants) = (Facts::of(call), Memory::default(), self.grants(held));
        let scene = Scene { grants: &grants, ..self.scene(&facts, &memory) };
        let state = self.state(held);
        let mut findings = Vec::new();
        for source in self.sources.iter().filter(|source| source.covers(scene)) {
            let effect = match self.exception(&source.id, source.rank, scene, None) {
                Some(exception) => format!("lifted by exception `{}`", *exception.id),
                None => format!("adds {} {}", list(source.labels.iter()), source.on),
            };
            findings.push(format!("source `{}` ({}): {effect}", *source.id, source.file.display()));
        }
        for sink in self.sinks.iter().filter(|sink| sink.covers(scene)) {
            let effect = match self.exception(&sink.id, sink.rank, scene, Some(held)) {
                _ if !sink.when.holds(held, state == State::Restricted) => "not active".into(),
                Some(exception) => format!("lifted by exception `{}`", *exception.id),
                None if self.task_replaces(sink) => "left to the task".into(),
                None => sink.verdict(scene).action.to_string(),
            };
            findings.push(format!("sink `{}` ({}): {effect}", *sink.id, sink.file.display()));
        }
        let verdict = self.judge(call, held, &memory);
        let verdict = match verdict.action {
            Action::Allow => verdict.action.to_string(),
            action => format!("{action} by `{}`: {}", verdict.rule, verdict.reason),
        };
        Explanation { state, findings, verdict }
    }

    /// Explains an absolute path, which holds a credential of `kind` if one is given.
    pub fn explain_path(&self, path: &Path, kind: Option<&Kind>, uid: u32, held: &Labels) -> Explanation {
        let state = self.state(held);
        let granted =
            |grant: &Destination| matches!(grant, Destination::File(file) if path.starts_with(file));
        let kept = self.grants(held).iter().any(granted);
        let mut findings = Vec::new();
        findings.extend(kept.then(|| "granted".to_owned()));
        let mut reading = OpenVerdict::Free;
        if let Some(kind) = kind {
            let owners = Some(list(kind.owners())).filter(|owners| !owners.is_empty());
            findings.push(format!(
                "credential `{}`, owned by {}",
                kind.id(),
                owners.as_deref().unwrap_or("no program")
            ));
            let open = Open {
                path,
                kind,
                tracked: false,
                role: Role::Tool,
                executable: Path::new("cat"),
                arguments: &[],
                own: false,
                named: true,
                kept,
                write_only: false,
            };
            reading = self.credentials.judge_open(&open, held, state);
        }
        let below = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
        findings.extend(below(&self.protected).then(|| "listed under `protected`".to_owned()));
        findings.extend(below(&self.publish).then(|| "listed under `publish`".to_owned()));
        let reading = match reading {
            OpenVerdict::Free => "is free".into(),
            OpenVerdict::Adds(label) => format!("adds {label}"),
            OpenVerdict::Refused { .. } => "is refused".into(),
        };
        let Places { home, workspace } = &self.places;
        let doors = Doors::new(home, workspace, uid, &self.protected, &self.publish);
        let writing = match doors.judge(state, Role::Tool, path, Change::Write) {
            Passage::Open => "is free",
            Passage::Closed => "is refused",
            Passage::GitSettings => "is refused if it adds a command",
        };
        let verdict = format!("reading {reading}, writing {writing}");
        Explanation { state, findings, verdict }
    }

    /// Explains what a tool process would meet on its way to `destination`.
    pub fn explain_destination(&self, destination: &Destination, held: &Labels) -> Explanation {
        let (state, destination) = (self.state(held), destination.resolved(&self.places));
        let mut findings = Vec::new();
        for grant in &self.grants {
            let covering = grant.to.iter().filter(|to| to.resolved(&self.places).includes(&destination));
            findings.extend(covering.map(|to| match &grant.only_labels {
                Some(labels) => {
                    format!("grant of {to}, with no label but {}", list(labels.iter().map(Label::as_str)))
                }
                None => format!("grant of {to}"),
            }));
        }
        let verdict = if state != State::Restricted {
            "open, since the session is not restricted"
        } else if self.grants(held).iter().any(|grant| grant.includes(&destination)) {
            "open, by a grant"
        } else {
            "closed"
        };
        Explanation { state, findings, verdict: verdict.into() }
    }
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
