//! The flags that make Codex report to taint-agent.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use taint_system::process::Environment;

use super::configuration::{from_flag, optional, settings};
use super::{Arguments, PROFILE, launcher, trust};
use crate::setup::Invocation;
use crate::{Agent, Wiring, start_it_directly, texts};

pub const REQUIREMENTS: &str = "/etc/codex/requirements.toml";
/// The feature's name, and its earlier one.
const FEATURE: [&str; 2] = ["hooks", "codex_hooks"];
const FLAGS_THAT_LEAVE: [&str; 2] = ["--remote", "--cloud"];
const SUBCOMMANDS_THAT_LEAVE: [&str; 5] = ["agents", "app-server", "exec-server", "queue", "remote-control"];
const VARIABLE_THAT_LEAVES: &str = "CODEX_EXEC_SERVER_URL";

pub fn wire(arguments: &mut Vec<OsString>, environment: &Environment, wiring: &Wiring) -> Result<()> {
    let words = texts(arguments);
    let given = Arguments::parse(&words);
    let is_installed = is_installed(wiring);
    Invocation::here(&words, environment, |invocation| {
        refuse_what_hooks_would_miss(invocation, &given, is_installed)
    })?;
    if let Some(binary) = launcher::binary_behind(&arguments[0], environment) {
        arguments[0] = binary.into();
    }

    let mut settings = Vec::new();
    // A hook that it got twice would run twice.
    if !is_installed {
        settings = trust::hooks(&wiring.hook_line(Agent::Codex));
        settings.push("features.hooks=true".into());
        trust::confirm(&arguments[0], &settings)?;
    }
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

/// What `install` writes. No setting of a user's or a project's overrides it.
pub fn requirements(wiring: &Wiring) -> String {
    let mut hooks = trust::managed_hooks(&wiring.hook_line(Agent::Codex));
    hooks.insert("managed_dir".into(), json!(wiring.binary.parent()));
    // The search runs where no hook sees it, and the shared server would make one session of all conversations.
    let features = json!({"daemon_auto_start": false, "hooks": true});
    let requirements =
        json!({"allowed_web_search_modes": ["disabled"], "features": features, "hooks": hooks});
    toml::to_string(&requirements).expect("they have no null")
}

fn is_installed(wiring: &Wiring) -> bool {
    let ours = toml::from_str(&requirements(wiring)).unwrap_or_default();
    includes(&optional(REQUIREMENTS), &ours)
}

/// An administrator may have merged our requirements into their own.
fn includes(theirs: &Value, ours: &Value) -> bool {
    match ours {
        Value::Object(ours) => {
            ours.iter().all(|(key, ours)| key == "managed_dir" || includes(&theirs[key], ours))
        }
        Value::Array(ours) if ours.iter().all(Value::is_object) => {
            theirs.as_array().is_some_and(|theirs| ours.iter().all(|entry| theirs.contains(entry)))
        }
        _ => theirs == ours,
    }
}

pub fn check_hooks(invocation: &Invocation, wiring: &Wiring) -> Result<()> {
    let is_runs = Arguments::parse(invocation.arguments)
        .values("--config")
        .any(|setting| setting.starts_with("hooks.state={\"/<session-flags>"));
    ensure!(
        is_runs || is_installed(wiring),
        "it has no hooks, since {REQUIREMENTS} lacks taint-agent's: {}",
        start_it_directly(Agent::Codex)
    );
    Ok(())
}

fn refuse_what_hooks_would_miss(
    invocation: &Invocation,
    given: &Arguments,
    is_installed: bool,
) -> Result<()> {
    const OFF: &str = "turns Codex's hooks off, so taint-agent would not see what the session reads";
    const LEAVES: &str = "lets a process outside this session do or direct the work";
    let settings = settings(invocation, given);
    for name in FEATURE.into_iter().filter(|_| !is_installed) {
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
