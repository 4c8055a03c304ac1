//! Sees an agent in a command line that starts with a well-known wrapper, to refuse what would have no hooks.

use std::ffi::OsString;

use anyhow::{Result, bail};
use taint_system::process::{Environment, program_name};

use crate::{Agent, Wiring, claude, texts};

const WRAPPERS: [&str; 11] =
    ["bunx", "env", "ionice", "nice", "nohup", "npx", "pnpx", "setsid", "stdbuf", "time", "timeout"];
const PACKAGES: [(&str, Agent); 3] = [
    ("@anthropic-ai/claude-code", Agent::Claude),
    ("@google/gemini-cli", Agent::Gemini),
    ("@openai/codex", Agent::Codex),
];

/// For a command that is no agent itself. The caller sees to it that this has the user's rights.
pub fn wire(arguments: &[OsString], environment: &mut Environment, wiring: &Wiring) -> Result<()> {
    match wrapped_agent(&texts(arguments)) {
        Some((place, Agent::Claude)) => {
            claude::settings::wire(&mut arguments[place..].to_vec(), &mut environment.clone(), wiring)?
        }
        Some((_, agent)) => {
            bail!("{agent} has no hooks behind a wrapper: put `taint-agent run --` directly before `{agent}`")
        }
        None => {}
    }
    claude::settings::wire_descendants(environment, wiring);
    Ok(())
}

fn wrapped_agent(words: &[String]) -> Option<(usize, Agent)> {
    let is_wrapper = |word: &String| WRAPPERS.contains(&program_name(word));
    let is_option = |word: &String| {
        word.contains('=') || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    };
    words.first().filter(|word| is_wrapper(word))?;
    let place = words.iter().position(|word| !is_wrapper(word) && !is_option(word))?;
    let names = |package: &str| {
        words[place].strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
    };
    let packaged = PACKAGES.iter().find(|(package, _)| names(package)).map(|(_, agent)| *agent);
    Some((place, packaged.or_else(|| Agent::started_by(&words[place]))?))
}
