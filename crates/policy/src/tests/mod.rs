//! Helpers that compile a policy and play tool calls through it.
mod credentials;
mod destinations;
mod explanations;
mod history;
mod kinds;
mod language;
mod layers;
mod opens;
mod origins;
mod presets;
mod properties;
mod shell;
mod taintguard;
mod tasks;

use serde_json::{Value, json};
use taint_rules::{Role, State};

use super::*;

const HOME: &str = "/home/me";
const WORKSPACE: &str = "/home/me/app";
const ORIGIN: &str = "[remote \"origin\"]\n\turl = git@github.com:Acme/app.git\n";
/// Its only link is `/var/run`.
const MACHINE: Machine = Machine {
    uid: 1000,
    spellings: |path| {
        let followed = path.strip_prefix("/var/run").map(|rest| std::path::Path::new("/run").join(rest));
        [path.to_owned()].into_iter().chain(followed).collect()
    },
    credential: |policy, path| policy.credentials().candidate(path)?.by_name(),
};

fn inputs(layers: &[(LayerKind, &str)]) -> Inputs {
    let layer = |(kind, text): &(LayerKind, &str)| Layer {
        kind: *kind,
        path: format!("{kind:?}.toml").to_lowercase().into(),
        text: text.to_string(),
    };
    Inputs {
        home: HOME.into(),
        workspace: WORKSPACE.into(),
        layers: layers.iter().map(layer).collect(),
        ..Inputs::default()
    }
}

fn preset(preset: Preset) -> Policy {
    Policy::compile(&Inputs { preset: Some(preset), ..inputs(&[]) }).unwrap()
}

fn labels(names: &str) -> Labels {
    names.split_whitespace().map(|name| name.parse().unwrap()).collect()
}

fn action(policy: &Policy, held_labels: &str, name: &str, input: &Value) -> Action {
    policy.judge(&ToolCall { name, input }, &labels(held_labels), &Memory::default()).action
}

fn added(policy: &Policy, timing: Timing, name: &str, input: &Value) -> Labels {
    let fired = policy.fired(&ToolCall { name, input }, timing);
    fired.into_iter().flat_map(|fired| fired.labels).collect()
}

fn compiled(layers: &[(LayerKind, &str)]) -> Policy {
    Policy::compile(&inputs(layers)).unwrap_or_else(|error| panic!("{error}"))
}

fn user(text: &str) -> Policy {
    compiled(&[(LayerKind::User, text)])
}

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../../../policies/examples/", $name, ".toml"))
    };
}
use example;

struct Session {
    policy: Policy,
    memory: Memory,
}

impl Session {
    fn new(policy: Policy, prompt: &str) -> Session {
        let mut memory = Memory::from_start();
        memory.saw_git_settings(ORIGIN);
        memory.saw_prompt(prompt);
        Session { policy, memory }
    }

    fn saw(&mut self, name: &str, input: Value, output: &str) {
        self.memory.saw_result(&self.policy, &ToolCall { name, input: &input }, output);
    }

    fn judge(&self, held_labels: &str, name: &str, input: Value) -> CallVerdict {
        self.policy.judge(&ToolCall { name, input: &input }, &labels(held_labels), &self.memory)
    }

    fn fetch(&self, url: &str) -> Action {
        self.judge("untrusted", "WebFetch", json!({ "url": url })).action
    }

    fn send(&self, to: &str) -> Action {
        self.judge("untrusted", "mcp__gmail__send_message", json!({ "to": to })).action
    }
}
