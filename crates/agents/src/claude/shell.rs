//! The shell prefix, through which Claude Code starts its commands, MCP servers and some hooks.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use taint_rules::Role;
use taint_system::paths::SHELL_NAME;
use taint_system::process::{Environment, own_environment};
use taint_system::text::shell_word;

use super::PREFIX_VARIABLE;

/// Where our prefix finds one that the user had already.
pub const INNER_PREFIX_VARIABLE: &str = "TAINT_AGENT_INNER_PREFIX";
/// Set below the prefix, so that [`ensure_prefix`]'s line runs once.
const DONE_VARIABLE: &str = "TAINT_AGENT_SHELL";
const COMMAND_VARIABLE: &str = "CLAUDE_CODE_EXECPATH";

/// Whether the prefix was called for a command of the model's or the user's.
pub fn is_command() -> bool {
    std::env::var_os(COMMAND_VARIABLE).is_some()
}

/// What would have run `line` without the prefix.
pub fn command(line: &str, role: Role) -> Command {
    let shell = std::env::var_os("SHELL").filter(|_| is_command() && role != Role::Server);
    let line = match std::env::var(INNER_PREFIX_VARIABLE) {
        Ok(inner) => format!("{inner} {}", shlex::try_quote(line).unwrap_or_default()),
        Err(_) => line.into(),
    };
    let mut command = Command::new(shell.unwrap_or("/bin/sh".into()));
    // A server must get the agent's signals itself.
    command
        .arg("-c")
        .arg(if role == Role::Server { format!("exec {line}") } else { line })
        .env(DONE_VARIABLE, "1");
    command
}

/// For a hook that was set up by hand, without the prefix: has each command start again through it.
pub fn ensure_prefix(shell: &Path) -> Result<()> {
    let Some(sourced) = std::env::var_os("CLAUDE_ENV_FILE").filter(|_| !has_prefix(&own_environment()))
    else {
        return Ok(());
    };
    let line = format!(
        r#"[ -n "${DONE_VARIABLE}" ] || exec {} "${{BASH_EXECUTION_STRING:-$ZSH_EXECUTION_STRING}}""#,
        shell_word(shell.display())
    );
    Ok(writeln!(File::options().append(true).create(true).open(sourced)?, "{line}")?)
}

/// Whether a process with this environment works for a hook or the status line, and not for a command.
pub fn is_for_hook(environment: &Environment) -> bool {
    environment.contains_key("CLAUDE_PROJECT_DIR") && !environment.contains_key(COMMAND_VARIABLE)
}

/// Whether the agent that gave a hook this environment starts its commands through our prefix.
pub fn has_prefix(environment: &Environment) -> bool {
    environment.get(PREFIX_VARIABLE).is_some_and(|prefix| Path::new(prefix).ends_with(SHELL_NAME))
}
