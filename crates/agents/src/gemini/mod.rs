//! Gemini CLI.

mod configuration;
mod payload;
pub mod settings;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use serde_json::Value;
use taint_system::process::Environment;

use crate::event::{Answer, Extent, HookReport};
use crate::profile::Profile;
use crate::setup::{Invocation, Setup};
use crate::{Adapter, Wiring, flags, turns};

static PROFILE: LazyLock<Profile> =
    LazyLock::new(|| Profile::parse(include_str!("../../../../policies/agents/gemini.toml")));

pub struct Gemini;

impl Adapter for Gemini {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn is_program(&self, name: &str) -> bool {
        matches!(name, "gemini" | "gemini.js")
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
        (settings::SYSTEM_DEFAULTS.into(), format!("{:#}\n", settings::managed(wiring)))
    }

    fn check_hooks(&self, invocation: &Invocation, wiring: &Wiring) -> Result<()> {
        settings::check_hooks(invocation, wiring)
    }

    fn hook_switches(&self, invocation: &Invocation) -> Vec<PathBuf> {
        vec![configuration::trust_file(invocation)]
    }

    fn can_skip_hook(&self, environment: &Environment) -> bool {
        !settings::is_preloaded(environment)
    }

    fn setup(&self, invocation: &Invocation) -> Setup {
        configuration::read(invocation)
    }

    fn is_headless(&self, arguments: &[String], output_is_terminal: bool) -> bool {
        has_flag(arguments, "--prompt", Some('p')) || !output_is_terminal
    }

    fn parse(&self, payload: Value) -> Result<HookReport> {
        payload::parse(payload)
    }

    fn render(&self, event: &str, answer: &Answer) -> Value {
        payload::render(event, answer)
    }

    fn extent(&self, transcript: &Path) -> Result<Extent> {
        // On resuming it names a new file. The earlier ones end in the same part of the conversation's id.
        let name = transcript.file_name().unwrap_or_default().to_string_lossy();
        let ending = name.rsplit('-').next().unwrap_or_default();
        let siblings = transcript
            .with_file_name("")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let files: Vec<_> = siblings.filter(|path| path.to_string_lossy().ends_with(ending)).collect();
        turns::extent(&files, |entry| entry["type"] == "gemini")
    }
}

/// Short flags can be joined, as in `-yp`.
fn has_flag(arguments: &[String], long: &str, short: Option<char>) -> bool {
    flags(arguments).filter_map(|argument| argument.split('=').next()).any(|name| {
        let letters = name.strip_prefix('-').filter(|rest| rest.chars().all(|it| it.is_ascii_alphabetic()));
        name == long || letters.zip(short).is_some_and(|(letters, short)| letters.contains(short))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_flag_means_headless_even_in_a_terminal() {
        let is_headless = |line| Gemini.is_headless(&shlex::split(line).unwrap(), true);
        assert!(["gemini -p hi", "gemini -yp hi", "gemini --prompt=hi"].into_iter().all(is_headless));
        assert!(
            !["gemini", "gemini --prompt-interactive hi", "gemini -i '- help'"].into_iter().any(is_headless)
        );
    }
}
