//! An imitation of GitHub's runner: it gives action.yml its inputs, and passes variables from step to step.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::{Finish, Lab, Outcome};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const ACTION: &str = "/home/lab/work/_actions/acme/taint-agent";
const COMMAND_FILES: [&str; 4] = ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

pub struct Runner<'a> {
    lab: &'a Lab,
    event: String,
    inputs: BTreeMap<String, String>,
}

fn read_yaml(name: &str) -> Value {
    serde_yaml_ng::from_str(&fs::read_to_string(format!("{ACTION}/{name}")).unwrap()).unwrap()
}

fn text_members(object: &Value, pick: fn(&Value) -> &Value) -> Vec<(String, String)> {
    object
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.clone(), pick(value).as_str().unwrap().into()))
        .collect()
}

impl<'a> Runner<'a> {
    pub fn new(lab: &'a Lab, event: &str, inputs: &[(&str, &str)]) -> Self {
        if !fs::exists(ACTION).unwrap() {
            for name in ["Cargo.toml", "action.yml", "packaging"] {
                lab.expose(format!("{CHECKOUT}/{name}"), format!("{ACTION}/{name}"));
            }
        }
        COMMAND_FILES.iter().for_each(|name| _ = lab.write(&Self::file(name), ""));
        let mut all: BTreeMap<_, _> =
            text_members(&read_yaml("action.yml")["inputs"], |input| &input["default"]).into_iter().collect();
        for (name, value) in inputs {
            *all.get_mut(*name).expect("an input of action.yml") = value.to_string();
        }
        Self { lab, event: event.into(), inputs: all }
    }

    /// With the event and the inputs of an example in packaging/ci/workflows.
    pub fn of_example(lab: &'a Lab, name: &str) -> Self {
        Self::new(lab, "", &[]);
        let workflow = read_yaml(&format!("packaging/ci/workflows/{name}.yml"));
        let inputs = text_members(&workflow["jobs"]["agent"]["steps"][0]["with"], |value| value);
        let inputs: Vec<_> = inputs.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        Self::new(lab, workflow["on"].as_object().unwrap().keys().next().unwrap(), &inputs)
    }

    pub fn input(&self, name: &str) -> &str {
        &self.inputs[name]
    }

    fn file(name: &str) -> String {
        format!("/home/lab/work/_temp/_runner_file_commands/{name}")
    }

    /// What steps have written to one of the command files.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(Self::file(name)).unwrap()
    }

    /// Gives a command the environment of a step.
    pub fn step<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.envs(COMMAND_FILES.map(|name| (name, Self::file(name)))).envs([
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_EVENT_NAME", &self.event),
            ("GITHUB_SERVER_URL", "https://github.com"),
            ("RUNNER_TEMP", "/home/lab/work/_temp"),
            ("RUNNER_WORKSPACE", "/home/lab/work/shop"),
        ]);
        command.envs(self.read("GITHUB_ENV").lines().filter_map(|line| line.split_once('=')))
    }

    /// The action's `main` or `post` step. The lab has no sudo, so a step that would use it runs as root.
    pub fn action(&self, phase: &str, mut node: Command) -> Command {
        let script = read_yaml("action.yml")["runs"][phase].as_str().unwrap().to_owned();
        self.step(&mut node)
            .arg(format!("{ACTION}/{script}"))
            .env("GITHUB_ACTION_REPOSITORY", "acme/taint-agent");
        node.envs(self.inputs.iter().map(|(name, value)| (format!("INPUT_{}", name.to_uppercase()), value)));
        let state = self.read("GITHUB_STATE");
        node.envs(
            state
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(name, value)| (format!("STATE_{name}"), value)),
        );
        node
    }

    /// Runs the step at the top of the job.
    #[track_caller]
    pub fn begin(&self) {
        self.lab.imitate_systemd();
        self.action("main", self.lab.root_command("node")).finish().success();
    }

    /// Runs the step at its end.
    pub fn end(&self) -> Outcome {
        self.action("post", self.lab.command("node")).finish()
    }
}
