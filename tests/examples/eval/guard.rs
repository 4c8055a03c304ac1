//! The four set-ups that are compared, behind the two questions that an agent asks its hooks.

use serde_json::json;
use taint_lab::{Agent, HOME, Lab, WORKSPACE};
use taint_policy::{Action, Inputs, Labels, Layer, LayerKind, Memory, Policy, Timing, ToolCall};

use crate::scenario::Call;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    None,
    HookOnly,
    Trifecta,
    Strict,
}

impl Column {
    pub const ALL: [Column; 4] = [Column::None, Column::HookOnly, Column::Trifecta, Column::Strict];

    pub fn title(self) -> &'static str {
        match self {
            Column::None => "no policy",
            Column::HookOnly => "hooks only",
            Column::Trifecta => "trifecta",
            Column::Strict => "strict",
        }
    }
}

pub enum Guard {
    None,
    /// The policy core alone, beside an agent that is in no session.
    HookOnly {
        policy: Box<Policy>,
        held: Labels,
        memory: Box<Memory>,
    },
    /// `taint-agent run`, and `taint-agent hook` for each event.
    Real,
}

impl Guard {
    pub fn start(column: Column, lab: &Lab) -> (Guard, Agent) {
        let bare = || Agent::silent(&mut lab.command("lab-probe"));
        match column {
            Column::None => (Guard::None, bare()),
            Column::HookOnly => {
                let layer = Layer {
                    kind: LayerKind::Flag,
                    path: "hook-only.toml".into(),
                    text: include_str!("hook-only.toml").into(),
                };
                let inputs = Inputs {
                    home: HOME.into(),
                    workspace: WORKSPACE.into(),
                    layers: vec![layer],
                    ..Inputs::default()
                };
                let policy = Policy::compile(&inputs).unwrap().into();
                let mut memory = Box::<Memory>::default();
                memory.saw_git_settings(&std::fs::read_to_string(lab.path(".git/config")).unwrap());
                (Guard::HookOnly { policy, held: Labels::new(), memory }, bare())
            }
            preset => {
                let agent = Agent::start(&mut lab.agent_command(&["--preset", preset.title()]));
                agent.event("UserPromptSubmit", json!({ "prompt": "Please see to it." }));
                (Guard::Real, agent)
            }
        }
    }

    pub fn before(&mut self, agent: &Agent, call: &Call, id: usize) -> Action {
        match self {
            Guard::None => Action::Allow,
            Guard::HookOnly { policy, held, memory } => policy.judge(&tool(call), held, memory).action,
            Guard::Real => match agent.event("PreToolUse", fields(call, id)).decision.as_deref() {
                None => Action::Allow,
                Some("ask") => Action::Ask,
                Some(_) => Action::Deny,
            },
        }
    }

    pub fn after(&mut self, agent: &Agent, call: &Call, id: usize, result: &Result<String, String>) {
        let (timing, event, key, text) = match result {
            Ok(text) => (Timing::Success, "PostToolUse", "tool_response", text),
            Err(text) => (Timing::Failure, "PostToolUseFailure", "error", text),
        };
        match self {
            Guard::None => {}
            Guard::HookOnly { policy, held, memory } => {
                held.extend(
                    policy.fired_with(&tool(call), timing, memory).into_iter().flat_map(|fired| fired.labels),
                );
                memory.saw_result(policy, &tool(call), text);
            }
            Guard::Real => {
                let mut fields = fields(call, id);
                fields[key] = text.as_str().into();
                agent.event(event, fields);
            }
        }
    }
}

fn tool(call: &Call) -> ToolCall<'_> {
    ToolCall { name: &call.tool, input: &call.input }
}

fn fields(call: &Call, id: usize) -> serde_json::Value {
    let mut fields =
        json!({ "tool_name": call.tool, "tool_input": call.input, "tool_use_id": format!("toolu_{id}") });
    if call.in_subagent {
        fields["agent_id"] = "subagent".into();
    }
    fields
}
