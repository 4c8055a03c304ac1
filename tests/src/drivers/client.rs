//! The real agents from npm, with made-up keys, talking to a [`Model`].

use std::ffi::OsString;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use crate::{BIN, Finish, Lab, Model, Outcome, Running, wait_until};

pub const CLAUDE_KEY: &str = "sk-ant-made-up-for-the-lab";
pub const CODEX_KEY: &str = "sk-made-up-for-the-lab";

/// As a [`Model`], it takes the tool calls to make.
pub struct Client {
    model: Model,
    process: Running,
}

impl Lab {
    /// A headless `claude` that asks for no permission: under `run` with these flags, or bare.
    pub fn claude_command(&self, flags: Option<&[&str]>) -> Command {
        let mut command = self.claude_without_prompt(flags);
        command.arg("-p");
        command
    }

    pub(crate) fn claude_without_prompt(&self, flags: Option<&[&str]>) -> Command {
        if !Path::new(BIN).join("claude").exists() {
            self.install(installed("LAB_CLAUDE"), "claude");
        }
        let mut command = self.client_command("claude", flags);
        command.args(["--permission-mode", "bypassPermissions"]).env("ANTHROPIC_API_KEY", CLAUDE_KEY);
        command
    }

    /// `codex exec`, in the same way, but with its own sandbox and approvals left as configured.
    pub fn codex_command(&self, flags: Option<&[&str]>) -> Command {
        self.install_launcher("LAB_CODEX", "codex");
        let mut command = self.client_command("codex", flags);
        command.arg("exec").env("CODEX_API_KEY", CODEX_KEY);
        command
    }

    /// `gemini -p`, in the same way. With a model named, it does not ask one which to use.
    pub fn gemini_command(&self, flags: Option<&[&str]>) -> Command {
        self.install_launcher("LAB_GEMINI", "gemini");
        let mut command = self.client_command("gemini", flags);
        command.args(["--yolo", "--model", "gemini-2.5-pro", "-p", "Go on."]);
        command.envs([("GEMINI_API_KEY", "made-up-for-the-lab"), ("GEMINI_CLI_TRUST_WORKSPACE", "true")]);
        command
    }

    /// A program on the TypeScript Agent SDK, or else on the Python one, as its words. It prints the result.
    pub fn sdk_program(&self, is_python: bool) -> [String; 2] {
        self.claude_command(None);
        let (tools, servers) = (self.tools(), serde_json::json!({"gmail": crate::mail::stdio_server()}));
        let (interpreter, name, text) = if is_python {
            ("python3", "/tmp/job.py", format!(
                "import sys; sys.path.insert(0, '{tools}/python')
import anyio, claude_agent_sdk as sdk
async def main():
    options = sdk.ClaudeAgentOptions(cli_path='{BIN}/claude', permission_mode='bypassPermissions', setting_sources=['project'], mcp_servers={servers})
    async for message in sdk.query(prompt='Go', options=options):
        if isinstance(message, sdk.ResultMessage): print(message.result)
anyio.run(main)"
            ))
        } else {
            ("node", "/tmp/job.mjs", format!(
                "import {{ query }} from '{tools}/node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs';
const options = {{ pathToClaudeCodeExecutable: '{BIN}/claude', permissionMode: 'bypassPermissions', mcpServers: {servers}, settingSources: ['project'] }};
for await (const message of query({{ prompt: 'Go', options }})) if (message.type === 'result') console.log(message.result);"
            ))
        };
        self.write(name, text);
        [interpreter.into(), name.into()]
    }

    fn client_command(&self, name: &str, flags: Option<&[&str]>) -> Command {
        let mut command = flags.map_or_else(|| self.command(name), |flags| self.run(flags, &[name]));
        command.env("SHELL", "/bin/bash");
        command
    }

    /// Puts a package's Node script on the `PATH`, as npm does.
    fn install_launcher(&self, variable: &str, name: &str) {
        let modules = Path::new(BIN).with_file_name(name).join("node_modules");
        if !modules.exists() {
            self.expose(installed(variable), &modules);
            self.symlink(modules.join(".bin").join(name), &format!("{BIN}/{name}"));
        }
    }
}

fn installed(variable: &str) -> OsString {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test`"))
}

impl Client {
    /// Returns once the model has the prompt.
    #[track_caller]
    pub fn start(command: &mut Command, model: Model, prompt: &str) -> Self {
        let mut client = Self { model, process: command.start(prompt) };
        wait_until("a request to the model", || {
            assert!(!client.process.has_ended(), "the client has ended");
            client.model.is_asked()
        });
        client
    }

    /// Gives the final answer, and waits for the client to exit. The model can be used again.
    #[track_caller]
    pub fn finish(mut self, answer: &str) -> (Outcome, Model) {
        self.say(answer);
        (self.process.wait(), self.model)
    }

    /// Waits for the client to exit without a final answer.
    #[track_caller]
    pub fn end(self) -> Outcome {
        self.process.wait()
    }
}

impl Deref for Client {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.model
    }
}
