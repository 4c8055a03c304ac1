//! Which rules bear on a call, a path or a destination, in words.

use std::path::{Path, PathBuf};

use taint_rules::{Role, State};

use crate::call::Facts;
use crate::doors::{Change, DoorVerdict, Doors};
use crate::inputs::Places;
use crate::language::Scene;
use crate::{Action, Destination, Kind, Label, Labels, Memory, Open, OpenVerdict, Policy, ToolCall};

/// A finding for each rule that matches, and what comes of them all.
#[derive(Debug, serde::Serialize)]
pub struct Explanation {
    pub state: State,
    pub findings: Vec<String>,
    pub verdict: String,
}

/// What only the machine can tell.
pub struct Machine {
    pub uid: u32,
    /// A path, and what it becomes as each link in it is followed.
    pub spellings: fn(&Path) -> Vec<PathBuf>,
    pub credential: fn(&Policy, &Path) -> Option<Kind>,
}

impl Policy {
    pub fn explain_call(&self, call: &ToolCall, held_labels: &Labels, memory: &Memory) -> Explanation {
        let (facts, grants) = (Facts::of(call), self.grants(held_labels));
        let scene = Scene { grants: &grants, ..self.scene(&facts, memory) };
        let state = self.state(held_labels);
        let mut findings = Vec::new();
        for source in self.sources.iter().filter(|source| source.covers(scene)) {
            let effect = match self.exception(source.name(), scene, None) {
                Some(exception) => format!("lifted by exception `{}`", *exception.id),
                None => format!("adds {} {}", list(source.labels.iter()), source.on),
            };
            findings.push(format!("source `{}` ({}): {effect}", *source.id, source.file.display()));
        }
        for sink in self.sinks.iter().filter(|sink| sink.covers(scene)) {
            let effect = match self.exception(sink.name(), scene, Some(held_labels)) {
                _ if !sink.when.holds(held_labels, state == State::Restricted) => "not active".into(),
                Some(exception) => format!("lifted by exception `{}`", *exception.id),
                None if self.task_replaces(sink) => "left to the task".into(),
                None => sink.verdict(scene).action.to_string(),
            };
            findings.push(format!("sink `{}` ({}): {effect}", *sink.id, sink.file.display()));
        }
        let verdict = self.judge(call, held_labels, memory);
        let verdict = match verdict.action {
            Action::Allow => verdict.action.to_string(),
            action => format!("{action} by `{}`: {}", verdict.rule, verdict.reason),
        };
        Explanation { state, findings, verdict }
    }

    /// Explains what a tool process would meet at `path`.
    pub fn explain_path(&self, path: &Path, machine: &Machine, held_labels: &Labels) -> Explanation {
        let (state, mut doors) = (self.state(held_labels), self.doors(machine));
        let written = |grant| {
            if let Destination::Write(path) = grant { (machine.spellings)(&path) } else { Vec::new() }
        };
        doors.granted = self.grants(held_labels).into_iter().flat_map(written).collect();
        let names = (machine.spellings)(&self.places.resolve(path));
        if names.iter().any(|name| doors.is_launcher(name)) {
            return self.explain_destination(&Destination::Unix(path.into()), machine, held_labels);
        }
        let below = |folders: &[PathBuf]| {
            let mut folders = folders.iter().flat_map(|folder| (machine.spellings)(folder));
            folders.any(|folder| names.iter().any(|name| name.starts_with(&folder)))
        };
        let granted = |grant: Destination| matches!(&grant, Destination::File(file) if below(std::slice::from_ref(file)));
        let kept = self.grants(held_labels).into_iter().any(granted);
        let mut findings = Vec::new();
        findings.extend(kept.then(|| "granted".to_owned()));
        let mut reading = OpenVerdict::Free;
        let credential = names.iter().find_map(|name| Some((name, (machine.credential)(self, name)?)));
        if let Some((path, kind)) = &credential {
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
            reading = self.credentials.judge_open(&open, held_labels, state);
        }
        findings.extend(below(&self.protected).then(|| "listed under `protected`".to_owned()));
        findings.extend(below(&self.publish).then(|| "listed under `publish`".to_owned()));
        let reading = match reading {
            OpenVerdict::Free => "is free".into(),
            OpenVerdict::Adds(label) => format!("adds {label}"),
            OpenVerdict::Refused { .. } => "is refused".into(),
        };
        let mut passages =
            names.last().into_iter().map(|name| doors.judge(state, Role::Tool, name, Change::Write));
        let writing =
            match passages.find(|passage| *passage != DoorVerdict::Open).unwrap_or(DoorVerdict::Open) {
                DoorVerdict::Open => "is free",
                DoorVerdict::Closed => "is refused",
                DoorVerdict::GitSettings => "is refused if it adds a command",
            };
        let verdict = format!("reading {reading}, writing {writing}");
        Explanation { state, findings, verdict }
    }

    /// Explains what a tool process would meet on its way to `destination`.
    pub fn explain_destination(
        &self,
        destination: &Destination,
        machine: &Machine,
        held_labels: &Labels,
    ) -> Explanation {
        if let Destination::File(path) | Destination::Write(path) = destination {
            return self.explain_path(path, machine, held_labels);
        }
        let spellings = |destination: &Destination| match destination.resolved(&self.places) {
            Destination::Unix(path) => {
                (machine.spellings)(&path).into_iter().map(Destination::Unix).collect()
            }
            other => vec![other],
        };
        let (state, names, doors) = (self.state(held_labels), spellings(destination), self.doors(machine));
        let covers = |grant: &Destination| {
            spellings(grant).iter().any(|grant| names.iter().any(|name| grant.includes(name)))
        };
        let launches =
            names.iter().any(|name| matches!(name, Destination::Unix(path) if doors.is_launcher(path)));
        let mut findings = Vec::new();
        findings
            .extend(launches.then(|| "starts work outside the session, so any label closes it".to_owned()));
        for grant in &self.grants {
            let covering = grant.to.iter().filter(|to| covers(to));
            findings.extend(covering.map(|to| match &grant.only_labels {
                Some(labels) => {
                    format!("grant of {to}, with no label but {}", list(labels.iter().map(Label::as_str)))
                }
                None => format!("grant of {to}"),
            }));
        }
        let verdict = if state == State::Clean || (state == State::Guarded && !launches) {
            "open, since the session is not restricted"
        } else if self.grants(held_labels).iter().any(covers) {
            "open, by a grant"
        } else {
            "closed"
        };
        Explanation { state, findings, verdict: verdict.into() }
    }

    /// The enforcers close what a link leads to as well.
    fn doors(&self, machine: &Machine) -> Doors {
        let Places { home, workspace } = &self.places;
        let mut doors = Doors::new(home, workspace, machine.uid, &self.protected, &self.publish);
        for paths in [
            &mut doors.protected,
            &mut doors.agent_state,
            &mut doors.publish,
            &mut doors.launchers,
            &mut doors.writable,
        ] {
            *paths = paths.iter().flat_map(|path| (machine.spellings)(path)).collect();
        }
        doors
    }
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
