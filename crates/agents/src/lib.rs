//! The coding agents that taint-agent knows: how each is hooked, what its hook payloads mean, and what it is
//! configured to talk to. Each is a profile in `policies/agents` and an [`Adapter`].

pub mod claude;
mod codex;
pub mod command_line;
mod configuration;
pub mod event;
mod gemini;
pub mod notice;
mod profile;
pub mod setup;
mod turns;
pub mod wrappers;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use event::{Answer, HookReport, Past};
use profile::Profile;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use setup::{Invocation, Setup};
use taint_system::process::{Environment, program_name};
use taint_system::text::{list, shell_word};

use crate::event::Extent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Agent {
    /// Claude Code
    #[default]
    Claude,
    /// Codex CLI
    Codex,
    /// Gemini CLI
    Gemini,
}

/// How an agent's processes find taint-agent.
pub struct Wiring<'a> {
    pub binary: &'a Path,
    pub socket: &'a Path,
    /// The binary under the name that makes it a shell prefix.
    pub shell: &'a Path,
}

impl Wiring<'_> {
    fn hook_command(&self, agent: Agent) -> [String; 6] {
        let (binary, socket) = (self.binary.to_string_lossy(), self.socket.to_string_lossy());
        [&binary, "hook", "--agent", &agent.to_string(), "--socket", &socket].map(String::from)
    }

    /// The same, for a shell.
    fn hook_line(&self, agent: Agent) -> String {
        list(self.hook_command(agent).map(shell_word), " ")
    }
}

/// For an agent that has no hooks by the way in which it was started.
fn start_it_directly(agent: Agent) -> String {
    format!("put `taint-agent run --` directly before `{agent}`, or run `sudo taint-agent install`")
}

pub trait Adapter {
    fn profile(&self) -> &Profile;

    /// Whether a command's first word starts this agent.
    fn is_program(&self, name: &str) -> bool;

    /// Changes a command's arguments and environment so that its hooks report to taint-agent.
    /// The caller sees to it that this has the user's rights.
    fn wire(
        &self,
        arguments: &mut Vec<OsString>,
        environment: &mut Environment,
        wiring: &Wiring,
    ) -> Result<()>;

    /// The administrator's file that hooks it wherever it starts, and what that holds.
    fn managed_file(&self, wiring: &Wiring) -> (PathBuf, String);

    /// Fails, with the cause and the fix, if the agent would work without our hooks as it has been started.
    /// The caller sees to it that this has the user's rights.
    fn check_hooks(&self, invocation: &Invocation, wiring: &Wiring) -> Result<()>;

    /// The files that can change the outcome of [`Self::check_hooks`] while the agent runs.
    fn hook_switches(&self, _invocation: &Invocation) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether a command can make the agent go on without a hook that has this environment.
    fn can_skip_hook(&self, _environment: &Environment) -> bool {
        false
    }

    /// Reads the agent's configuration. The caller sees to it that this has the user's rights.
    fn setup(&self, invocation: &Invocation) -> Setup;

    fn is_headless(&self, arguments: &[String], output_is_terminal: bool) -> bool;

    /// The variables that hold the agent's own model key.
    fn keys(&self) -> Vec<String> {
        self.profile().keys.clone()
    }

    /// Called in the hook's own process at a conversation's start. `shell` is the shell prefix.
    fn session_starts(&self, _shell: &Path) -> Result<()> {
        Ok(())
    }

    fn parse(&self, payload: Value) -> Result<HookReport>;

    /// What the hook prints. `event` is the agent's own name for what is being answered.
    fn render(&self, event: &str, answer: &Answer) -> Value;

    /// How far a conversation has got. It is empty until the transcript holds something.
    fn extent(&self, transcript: &Path) -> Result<Extent>;

    /// Passes on what has happened in a conversation beyond `known`. `arguments` are the agent's own.
    fn read_transcript(
        &self,
        _transcript: &Path,
        _arguments: &[String],
        _known: &Extent,
        _each: &mut dyn FnMut(Past),
    ) -> Result<()> {
        bail!("this agent's transcripts cannot be read")
    }
}

impl Deref for Agent {
    type Target = dyn Adapter;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Claude => &claude::Claude,
            Self::Codex => &codex::Codex,
            Self::Gemini => &gemini::Gemini,
        }
    }
}

impl Agent {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    pub fn started_by(program: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.is_program(program_name(program)))
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Writes the files that agents are pointed at.
pub fn lay_out(wiring: &Wiring) -> Result<()> {
    claude::standby::write_plugins(wiring)?;
    gemini::settings::write_files(wiring)
}

/// Replaces a file at once, for all to read whatever the daemon's umask.
fn publish(path: &Path, content: impl fmt::Display) -> Result<()> {
    let staged = path.with_file_name("staged");
    fs::write(&staged, content.to_string())?;
    fs::set_permissions(&staged, Permissions::from_mode(0o644))?;
    Ok(fs::rename(staged, path)?)
}

/// An agent's version, if its files say.
pub fn version_of(arguments: &[String], environment: &Environment) -> Option<String> {
    const PACKAGES: [&str; 4] = [
        "@anthropic-ai/claude-agent-sdk",
        "@anthropic-ai/claude-code",
        "@openai/codex",
        "@google/gemini-cli",
    ];
    claude::version::version_at(&find_program(arguments.first()?.as_ref(), environment)?, &PACKAGES)
}

/// The file that a command's first word starts, with no links on the way.
fn find_program(word: &OsStr, environment: &Environment) -> Option<PathBuf> {
    if word.as_encoded_bytes().contains(&b'/') {
        return fs::canonicalize(word).ok();
    }
    let mut places = std::env::split_paths(environment.get("PATH")?).map(|folder| folder.join(word));
    places.find(|path| path.is_file())?.canonicalize().ok()
}

pub fn texts(arguments: &[OsString]) -> Vec<String> {
    arguments.iter().map(|argument| argument.to_string_lossy().into()).collect()
}

/// The arguments before `--`.
fn flags(arguments: &[String]) -> impl Iterator<Item = &String> {
    arguments.iter().take_while(|argument| *argument != "--")
}

/// JSON as JavaScript writes it: text that was cut inside an emoji has half a surrogate pair, which
/// Rust's strings cannot hold.
pub fn parse_json(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes).or_else(|_| {
        let escapes = regex::Regex::new(r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|(\\u[dD][89a-fA-F][[:xdigit:]]{2})|\\\\")?;
        let text = String::from_utf8_lossy(bytes);
        let mended = escapes.replace_all(&text, |found: &regex::Captures| if found.get(1).is_some() { "\u{fffd}".into() } else { found[0].to_owned() });
        Ok(serde_json::from_str(&mended)?)
    })
}

/// Whether a command line runs `taint-agent hook` and nothing else, directly or through a shell.
pub fn is_hook_command(arguments: &[String]) -> bool {
    match arguments {
        [_, flag, line] if flag == "-c" => {
            !line.contains([';', '&', '|', '<', '>', '`', '$', '(', '\n'])
                && shlex::split(line).is_some_and(|words| is_hook_command(&words))
        }
        [prefix, line] if program_name(prefix) == taint_system::paths::SHELL_NAME => {
            is_hook_command(&[prefix.clone(), "-c".into(), line.clone()])
        }
        [program, subcommand, ..] => program_name(program) == "taint-agent" && subcommand == "hook",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_replaced_and_the_rest_kept() {
        assert_eq!(parse_json(br#""\ud83d\ude00 \ud83d \\ud83d""#).unwrap(), "😀 \u{fffd} \\ud83d");
    }

    #[test]
    fn only_a_bare_hook_command_counts() {
        let check =
            |words: &[&str]| is_hook_command(&words.iter().map(|word| word.to_string()).collect::<Vec<_>>());
        assert!(check(&["/usr/bin/taint-agent", "hook", "--agent", "claude"]));
        assert!(check(&["/bin/sh", "-c", "'/opt/my tools/taint-agent' hook"]));
        assert!(check(&["/bin/sh", "-c", "/run/taint-agent/taint-agent-shell 'taint-agent hook'"]));
        assert!(!check(&["/bin/sh", "-c", "taint-agent hook < forged.json"]));
        assert!(!check(&["/bin/sh", "-c", "echo {} | taint-agent hook"]));
        assert!(!check(&["/bin/sh", "-c", "taint-agent status"]));
    }
}
