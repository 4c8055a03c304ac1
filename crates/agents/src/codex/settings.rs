//! The flags that make Codex report to taint-agent.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use taint_system::process::Environment;

use super::configuration::{from_flag, settings};
use super::{Arguments, PROFILE, launcher, trust};
use crate::setup::Invocation;
use crate::{Agent, Wiring, texts};

/// The feature's name, and its earlier one.
const FEATURE: [&str; 2] = ["hooks", "codex_hooks"];
const FLAGS_THAT_LEAVE: [&str; 2] = ["--remote", "--cloud"];
const SUBCOMMANDS_THAT_LEAVE: [&str; 5] = ["agents", "app-server", "exec-server", "queue", "remote-control"];
const VARIABLE_THAT_LEAVES: &str = "CODEX_EXEC_SERVER_URL";

pub fn wire(arguments: &mut Vec<OsString>, environment: &Environment, wiring: &Wiring) -> Result<()> {
    let words = texts(arguments);
    let given = Arguments::parse(&words);
    Invocation::here(&words, environment, |invocation| refuse_what_hooks_would_miss(invocation, &given))?;
    if let Some(binary) = launcher::binary_behind(&arguments[0], environment) {
        arguments[0] = binary.into();
    }

    let hook = shlex::try_join(wiring.hook_command(Agent::Codex).iter().map(String::as_str))?;
    let mut settings = trust::hooks(&hook);
    settings.push("features.hooks=true".into());
    trust::confirm(&arguments[0], &settings)?;
    settings.push("web_search=\"disabled\"".into());
    settings.extend(PROFILE.keys.iter().map(|key| format!("shell_environment_policy.set.{key}=\"\"")));
    // Last, so that they win.
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    arguments.splice(end..end, settings.iter().flat_map(|setting| ["-c".into(), setting.into()]));
    // Otherwise an interactive session's work is done by a server that all sessions share.
    if !given.has("--no-daemon") {
        arguments.insert(1, "--no-daemon".into());
    }
    Ok(())
}

fn refuse_what_hooks_would_miss(invocation: &Invocation, given: &Arguments) -> Result<()> {
    const OFF: &str = "turns Codex's hooks off, so taint-agent would not see what the session reads";
    const LEAVES: &str = "lets a process outside this session do or direct the work";
    let settings = settings(invocation, given);
    for name in FEATURE {
        ensure!(given.values("--disable").all(|value| value != name), "--disable {name} {OFF}; leave it out");
        ensure!(settings["features"][name] != false, "the setting features.{name} {OFF}; remove it");
    }
    ensure!(
        given.values("--config").all(|setting| from_flag(setting).get("hooks").is_none()),
        "hooks given with -c would clash with taint-agent's; put them in config.toml"
    );
    let subcommand = given.subcommand.filter(|name| SUBCOMMANDS_THAT_LEAVE.contains(name));
    let variable = Some(VARIABLE_THAT_LEAVES).filter(|name| invocation.environment.contains_key(*name));
    if let Some(what) = FLAGS_THAT_LEAVE.into_iter().find(|flag| given.has(flag)).or(subcommand).or(variable)
    {
        bail!("{what} {LEAVES}; leave it out");
    }
    ensure!(
        !given.has("--search"),
        "--search runs at the model's host, where no hook sees it; use an MCP server that searches"
    );
    Ok(())
}
