mod credentials;
mod destinations;
mod history;
mod language;
mod layers;
mod opens;
mod presets;
mod properties;
mod taintguard;
mod tasks;

use serde_json::Value;

use super::*;

const HOME: &str = "/home/me";
const WORKSPACE: &str = "/home/me/app";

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

fn action(policy: &Policy, held: &str, name: &str, input: &Value) -> Action {
    policy.judge(&ToolCall { name, input }, &labels(held), &Memory::default()).action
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
