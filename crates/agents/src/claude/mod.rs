//! Claude Code.

mod configuration;
mod helpers;
pub(crate) mod payload;
pub mod settings;
pub mod shell;
pub mod standby;
mod subagents;
mod transcript;
pub(crate) mod version;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use serde_json::Value;
use taint_system::process::{Environment, program_name};

pub use self::version::OLDEST_VERSION;
use crate::event::{Answer, Extent, HookReport, Past};
use crate::profile::Profile;
use crate::setup::{Invocation, Setup};
use crate::{Adapter, Wiring, flags};

pub const MANAGED_FOLDER: &str = "/etc/claude-code";
const PLUGINS_VARIABLE: &str = "CLAUDE_CODE_PLUGIN_DIRS";
const PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";

static PROFILE: LazyLock<Profile> =
    LazyLock::new(|| Profile::parse(include_str!("../../../../policies/agents/claude.toml")));

pub fn managed_path() -> PathBuf {
    Path::new(MANAGED_FOLDER).join("managed-settings.d/taint-agent.json")
}

pub struct Claude;

impl Adapter for Claude {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn is_program(&self, name: &str) -> bool {
        matches!(name, "claude" | "claude.exe")
    }

    fn wire(
        &self,
        arguments: &mut Vec<OsString>,
        environment: &mut Environment,
        wiring: &Wiring,
    ) -> Result<()> {
        settings::wire(arguments, environment, wiring)
    }

    fn managed_file(&self, wiring: &Wiring) -> (PathBuf, String) {
        (managed_path(), format!("{:#}\n", settings::managed(wiring)))
    }

    fn check_hooks(&self, invocation: &Invocation, wiring: &Wiring) -> Result<()> {
        settings::check_hooks(invocation, wiring)
    }

    fn hook_switches(&self, invocation: &Invocation) -> Vec<PathBuf> {
        configuration::own_settings(invocation)
            .into_iter()
            .chain(configuration::console_file(invocation.environment))
            .collect()
    }

    fn setup(&self, invocation: &Invocation) -> Setup {
        configuration::read(invocation)
    }

    fn is_headless(&self, arguments: &[String], output_is_terminal: bool) -> bool {
        // An editor drives it over pipes, and shows its prompts to a person.
        let has_person = flag_values(arguments, "--permission-prompt-tool").next().is_some();
        let is_print = |flag: &String| {
            flag == "--print"
                || flag.strip_prefix('-').is_some_and(|letters| {
                    letters.contains('p') && letters.chars().all(|letter| "cp".contains(letter))
                })
        };
        let is_real = arguments.first().is_some_and(|program| self.is_program(program_name(program)));
        flags(arguments).any(is_print) || is_real && !output_is_terminal && !has_person
    }

    fn session_starts(&self, shell: &Path) -> Result<()> {
        shell::ensure_prefix(shell)
    }

    fn parse(&self, payload: Value) -> Result<HookReport> {
        payload::parse(payload)
    }

    fn render(&self, event: &str, answer: &Answer) -> Value {
        payload::render(event, answer)
    }

    fn extent(&self, transcript: &Path) -> Result<Extent> {
        Ok(transcript::extent(transcript))
    }

    fn read_transcript(
        &self,
        transcript: &Path,
        arguments: &[String],
        known: &Extent,
        each: &mut dyn FnMut(Past),
    ) -> Result<()> {
        transcript::read(transcript, arguments, known, each)
    }
}

/// The values of `--name=VALUE` and of `--name VALUE...`, up to the next flag.
pub(crate) fn flag_values<'a>(arguments: &'a [String], name: &'a str) -> impl Iterator<Item = &'a str> {
    let mut is_taking = false;
    flags(arguments).filter_map(move |argument| {
        if !argument.starts_with('-') {
            return is_taking.then_some(argument.as_str());
        }
        is_taking = argument == name;
        argument.strip_prefix(name)?.strip_prefix('=')
    })
}
