//! Knows the programs that only start another, such as `timeout`, and the agents behind them.

use std::ffi::OsString;

use anyhow::Result;
use taint_system::process::{Environment, Process, program_name};

use crate::setup::Invocation;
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
        Some((place, agent)) => Invocation::here(&texts(&arguments[place..]), environment, |invocation| {
            agent.check_hooks(invocation, wiring)
        })?,
        None => {}
    }
    claude::settings::wire_descendants(environment, wiring);
    Ok(())
}

/// Whether a command line is that of well-known wrappers around an agent.
pub fn names_agent(words: &[String]) -> bool {
    wrapped_agent(words).is_some()
}

/// Whether nothing but wrappers has run on the way to `agent` since its session's first label. Any other
/// program could have been a stranger's, and have left its code in the agent.
///
/// `late_execs` counts the execs since then that have led to a process, its forerunners' included. It gives
/// None for a process that does not come from the session's command, or that comes from an agent.
pub fn is_relayed(agent: Process, late_execs: impl Fn(Process) -> Option<u32>) -> bool {
    for process in agent.ancestors() {
        let (Some(count), Ok(stat)) = (late_execs(process), process.stat()) else { return false };
        match count.checked_sub(late_execs(Process(stat.parent)).unwrap_or(0)) {
            _ if count == 0 => return true,
            Some(0) if stat.only_forked => {}
            Some(1) if process == agent || is_relay(process) => {}
            _ => return false,
        }
        if count == 1 && late_execs(Process(stat.parent)).is_none() {
            return true;
        }
    }
    false
}

fn is_relay(process: Process) -> bool {
    let program = process.executable();
    let name = program_name(program.to_str().unwrap_or_default());
    WRAPPERS.contains(&name) || name == "xargs"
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
