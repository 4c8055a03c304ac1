//! The real Claude Code, with a made-up key, talking to a [`Model`].

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::{BIN, Finish, Lab, Model, Outcome, Running, Seen};

/// As a [`Model`], it takes the tool calls to make.
pub struct Claude {
    model: Model,
    process: Running,
}

impl Lab {
    /// A headless `claude` that asks for no permission: under `run` with these flags, or bare.
    pub fn claude_command(&self, flags: Option<&[&str]>) -> Command {
        if !Path::new(BIN).join("claude").exists() {
            let binary = std::env::var_os("LAB_CLAUDE")
                .expect("LAB_CLAUDE names Claude Code's binary: run `cargo xtask test`");
            self.install(binary, "claude");
        }
        let mut command = flags.map_or_else(|| self.command("claude"), |flags| self.run(flags, &["claude"]));
        command.args(["--permission-mode", "bypassPermissions", "-p"]);
        command.envs([("ANTHROPIC_API_KEY", Claude::KEY), ("SHELL", "/bin/bash")]);
        command
    }
}

impl Claude {
    pub const KEY: &str = "sk-ant-made-up-for-the-lab";

    /// Returns once the model has the prompt.
    #[track_caller]
    pub fn start(command: &mut Command, model: Model, prompt: &str) -> Self {
        let mut claude = Self { model, process: command.start(prompt) };
        claude.listen();
        claude
    }

    #[track_caller]
    pub fn bash(&mut self, command: &str) -> Seen {
        self.call("Bash", json!({"command": command}))
    }

    /// Gives the final answer, and waits for the client to exit. The model can be used again.
    #[track_caller]
    pub fn finish(mut self, answer: &str) -> (Outcome, Model) {
        self.say(answer);
        (self.process.wait(), self.model)
    }
}

impl Deref for Claude {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl DerefMut for Claude {
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.model
    }
}
