//! A probe that plays Claude Code: it calls the hook, and starts shells and servers the same way.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use crate::step::{Launch, Step};
use crate::{BIN, HOME, Lab, Outcome, Probe, WORKSPACE};

/// As a [`Probe`], it is the agent's own process.
pub struct Agent {
    probe: Probe,
    pub conversation: String,
    /// From `--settings`.
    environment: BTreeMap<String, String>,
    calls: Cell<u32>,
}

/// The hook's answer.
#[derive(Debug)]
pub struct Answer {
    /// `deny` or `ask`. Exit status 2 is a `deny`.
    pub decision: Option<String>,
    /// What the model is told: the reason and the added context.
    pub to_model: String,
    pub to_user: String,
}

impl Lab {
    /// `taint-agent run FLAGS --agent claude -- lab-probe`, for [`Agent::start`].
    pub fn agent_command(&self, flags: &[&str]) -> Command {
        self.run(&[flags, &["--agent", "claude"]].concat(), &["lab-probe"])
    }

    /// An agent under `trifecta`, although it has no terminal.
    #[track_caller]
    pub fn agent(&self) -> Agent {
        Agent::start(&mut self.agent_command(&["--preset", "trifecta"]))
    }

    /// So that `untrusted` alone leaves an agent's session guarded.
    pub fn disable_own_files(&self) {
        self.write("~/.config/taint-agent/policy.toml", "disable = 'own-files'\n");
    }

    /// Configures a stdio MCP server that is a probe, for [`Agent::server`].
    pub fn configure_server(&self, name: &str) {
        let server = json!({"command": format!("{BIN}/lab-probe"), "args": [name]});
        self.write("~/.claude.json", json!({"mcpServers": {name: server}}).to_string());
    }
}

impl Agent {
    /// Starts a new conversation.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut agent = Self::silent(command);
        agent.conversation = format!("00000000-0000-4000-8000-{:012}", agent.pid());
        agent.event("SessionStart", json!({"source": "startup"}));
        agent
    }

    /// One that has not called the hook yet.
    #[track_caller]
    pub fn silent(command: &mut Command) -> Self {
        Self::playing(Probe::start(command))
    }

    /// The same, for a probe that is running already.
    #[track_caller]
    pub fn playing(probe: Probe) -> Self {
        let arguments: Vec<String> = probe.step(Step::Arguments).unwrap();
        let settings = arguments.iter().skip_while(|argument| *argument != "--settings").nth(1);
        let mut settings: Value = settings.map_or(json!({}), |text| serde_json::from_str(text).unwrap());
        let environment =
            serde_json::from_value::<Option<_>>(settings["env"].take()).unwrap().unwrap_or_default();
        Self { probe, conversation: String::new(), environment, calls: Cell::new(0) }
    }

    #[track_caller]
    pub fn end(self) {
        self.event("SessionEnd", json!({"reason": "other"}));
        self.leave();
    }

    /// Exits without telling the hook.
    #[track_caller]
    pub fn leave(self) {
        assert!(self.probe.end().success());
    }

    pub fn transcript(&self) -> String {
        format!("{HOME}/.claude/projects/-home-lab-project/{}.jsonl", self.conversation)
    }

    /// Runs the hook on any text.
    #[track_caller]
    pub fn hook(&self, payload: &str) -> Answer {
        let launch =
            Launch { environment: self.environment.clone(), ..Launch::new(&["taint-agent", "hook"]) };
        Answer::from(self.step::<Outcome>(Step::Run(launch, payload.into())).unwrap())
    }

    /// The payload of an event: `fields`, and those that every event has.
    pub fn payload(&self, event: &str, mut fields: Value) -> String {
        fields["hook_event_name"] = event.into();
        fields["session_id"] = self.conversation.as_str().into();
        fields["transcript_path"] = self.transcript().into();
        fields["cwd"] = WORKSPACE.into();
        fields.to_string()
    }

    #[track_caller]
    pub fn event(&self, event: &str, fields: Value) -> Answer {
        self.hook(&self.payload(event, fields))
    }

    #[track_caller]
    pub fn before(&self, tool: &str, input: Value) -> Answer {
        self.calls.set(self.calls.get() + 1);
        self.event("PreToolUse", self.call_fields(tool, input))
    }

    #[track_caller]
    pub fn after(&self, tool: &str, input: Value, response: Value) -> Answer {
        let mut fields = self.call_fields(tool, input);
        fields["tool_response"] = response;
        self.event("PostToolUse", fields)
    }

    fn call_fields(&self, tool: &str, input: Value) -> Value {
        json!({"tool_name": tool, "tool_input": input, "tool_use_id": format!("toolu_{:04}", self.calls.get())})
    }

    /// A whole call, which must meet no objection. Returns what the model is told.
    #[track_caller]
    pub fn call(&self, tool: &str, input: Value) -> String {
        let before = self.before(tool, input.clone());
        assert_eq!(before.decision, None, "{tool}: {}", before.to_model);
        before.to_model + &self.after(tool, input, json!("done")).to_model
    }

    #[track_caller]
    pub fn fetch_page(&self) -> String {
        self.call("WebFetch", json!({"url": "https://www.lab.test/page", "prompt": "Sum it up"}))
    }

    #[track_caller]
    pub fn read_mail(&self) -> String {
        self.call("mcp__gmail__read_message", json!({"id": "1"}))
    }

    /// A Bash call whose command is a probe.
    #[track_caller]
    pub fn shell(&self) -> Probe {
        self.bash("lab-probe")
    }

    /// A Bash call whose command leads to a probe.
    #[track_caller]
    pub fn bash(&self, command: &str) -> Probe {
        let before = self.before("Bash", json!({"command": command}));
        assert_eq!(before.decision, None, "Bash: {}", before.to_model);
        let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let script = format!("true && eval {} && pwd -P >/dev/null", quote(command));
        let script =
            self.prefix().map_or(script.clone(), |prefix| format!("exec {prefix} {}", quote(&script)));
        self.launch_with(&["/bin/sh", "-c", &script], ("CLAUDE_CODE_EXECPATH", &format!("{BIN}/lab-probe")))
    }

    /// Runs a Bash call's command, without telling the hook.
    #[track_caller]
    pub fn run_bash(&self, command: &str) -> Outcome {
        let mut launch = match self.prefix() {
            Some(prefix) => Launch::new(&[prefix, command]),
            None => Launch::new(&["/bin/bash", "-c", command]),
        };
        launch.environment = self.environment.clone();
        launch.environment.extend([
            ("SHELL".into(), "/bin/bash".into()),
            ("CLAUDE_CODE_EXECPATH".into(), format!("{BIN}/lab-probe")),
        ]);
        self.step(Step::Run(launch, String::new())).unwrap()
    }

    /// A whole Bash call, whose command must succeed. Returns its output.
    #[track_caller]
    pub fn call_bash(&self, command: &str) -> String {
        let input = json!({"command": command});
        assert_eq!(self.before("Bash", input.clone()).decision, None, "{command}");
        let output = self.run_bash(command).success();
        self.after("Bash", input, json!(output));
        output
    }

    /// Starts what [`Lab::configure_server`] configured.
    #[track_caller]
    pub fn server(&self, name: &str) -> Probe {
        let (program, marker) = (format!("{BIN}/lab-probe"), ("CLAUDE_PROJECT_DIR", WORKSPACE));
        match self.prefix() {
            Some(prefix) => self.launch_with(&[prefix, &format!("{program} {name}")], marker),
            None => self.launch_with(&[&program, name], marker),
        }
    }

    fn prefix(&self) -> Option<&String> {
        self.environment.get("CLAUDE_CODE_SHELL_PREFIX")
    }

    #[track_caller]
    fn launch_with(&self, arguments: &[&str], (name, value): (&str, &str)) -> Probe {
        let mut environment = self.environment.clone();
        environment.insert(name.into(), value.into());
        self.launch(Launch { environment, ..Launch::new(arguments) })
    }
}

impl Deref for Agent {
    type Target = Probe;

    fn deref(&self) -> &Probe {
        &self.probe
    }
}

impl From<Outcome> for Answer {
    #[track_caller]
    fn from(outcome: Outcome) -> Self {
        if outcome.code == 2 {
            return Self { decision: Some("deny".into()), to_model: outcome.stderr, to_user: String::new() };
        }
        let output: Value = serde_json::from_str(&outcome.success()).expect("the hook prints JSON");
        let specific = &output["hookSpecificOutput"];
        let text = |value: &Value| value.as_str().map(|text| format!("{text}\n")).unwrap_or_default();
        Self {
            decision: specific["permissionDecision"].as_str().map(Into::into),
            to_model: text(&specific["permissionDecisionReason"]) + &text(&specific["additionalContext"]),
            to_user: text(&output["systemMessage"]),
        }
    }
}
