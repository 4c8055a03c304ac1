//! The settings that make Claude Code report to taint-agent.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use taint_system::paths::SHELL_NAME;
use taint_system::process::Environment;

use super::shell::INNER_PREFIX_VARIABLE;
use super::standby::{self, LOADED_VARIABLE};
use super::version::{self, OLDEST_VERSION, OLDEST_WRAPPED};
use super::{MANAGED_FOLDER, PLUGINS_VARIABLE, PREFIX_VARIABLE, configuration};
use crate::event::strings;
use crate::profile::is_on;
use crate::setup::Invocation;
use crate::{Agent, Wiring, flags, is_hook_command, start_it_directly, texts};

const EVENTS: [&str; 7] = [
    "SessionStart",
    "UserPromptSubmit",
    "UserPromptExpansion",
    "PreSkillShellCommand",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
];
const WRONG_SHAPE: &str = "--settings has the wrong shape";
const FLAGS_AGAINST_HOOKS: [&str; 3] = ["--bare", "--safe-mode", "--managed-settings"];
const VARIABLES_AGAINST_HOOKS: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];
const SETTINGS_AGAINST_HOOKS: [&str; 2] = ["disableAllHooks", "allowManagedHooksOnly"];
/// Flags that hand the work to a process outside the session.
const FLAGS_THAT_LEAVE: [&str; 2] = ["--bg", "--background"];

/// The hooks and the shell prefix, as a settings object.
pub fn hooks(wiring: &Wiring) -> Value {
    json!({"hooks": events(wiring, &[]), "env": {PREFIX_VARIABLE: wiring.shell}})
}

/// What `install` writes.
pub fn managed(wiring: &Wiring) -> Value {
    let mut settings = hooks(wiring);
    settings["env"][PLUGINS_VARIABLE] = json!(standby::asker_folder(wiring));
    settings
}

/// The name of the MCP server through which the person is asked.
pub const ASKER: &str = "taint-agent";

pub(super) fn asker(wiring: &Wiring) -> Value {
    json!({ASKER: {"type": "stdio", "command": wiring.binary, "args": ["ask", "--socket", wiring.socket]}})
}

pub(super) fn events(wiring: &Wiring, more: &[&str]) -> Map<String, Value> {
    let socket = wiring.socket.to_string_lossy();
    let arguments = [&["hook", "--socket", &socket], more].concat();
    // Without `onFailure`, a hook that crashes or is missing lets the tool run.
    let hook = json!({"type": "command", "command": wiring.binary, "args": arguments, "onFailure": "block"});
    EVENTS.iter().map(|event| (event.to_string(), json!([{"hooks": [hook]}]))).collect()
}

/// A second `--settings` would replace the first, so the user's is merged into ours.
pub fn wire(arguments: &mut Vec<OsString>, environment: &mut Environment, wiring: &Wiring) -> Result<()> {
    let mut settings = take_settings(arguments)?;
    version::check(&arguments[0], environment, OLDEST_VERSION)?;
    let managed = configuration::managed_settings(environment);
    if !is_installed(&managed, wiring) {
        refuse_what_turns_hooks_off(&texts(arguments), environment, managed.iter().chain([&settings]))?;
    }
    keep_prefix(settings["env"][PREFIX_VARIABLE].as_str(), environment);
    if settings != json!({}) {
        arguments.splice(1..1, ["--plugin-dir".into(), standby::plugin_folder(wiring).into()]);
        environment.insert(LOADED_VARIABLE.into(), "0".into());
    }
    // Pinned here, since a shell could otherwise change them in a settings file in mid-session.
    let mut pins = json!({"disableAllHooks": false, "env": {LOADED_VARIABLE: "1"}});
    VARIABLES_AGAINST_HOOKS.iter().for_each(|name| pins["env"][name] = "0".into());
    // Also beside installed hooks, which a console can replace at any start. Equal hooks run once.
    merge(&mut settings, hooks(wiring)).and_then(|()| merge(&mut settings, pins)).context(WRONG_SHAPE)?;
    // With an administrator's own list of servers, Claude Code refuses to start with another.
    let takes_servers = !Path::new(MANAGED_FOLDER).join("managed-mcp.json").exists();
    if takes_servers && !Agent::Claude.is_headless(&texts(arguments), std::io::stdout().is_terminal()) {
        arguments.splice(1..1, [format!("--mcp-config={}", json!({"mcpServers": asker(wiring)})).into()]);
    }
    // First, because several of Claude Code's flags take any number of values.
    arguments.splice(1..1, ["--settings".into(), settings.to_string().into()]);
    Ok(())
}

/// Hooks any Claude Code that a command goes on to start, through variables that it inherits.
pub fn wire_descendants(environment: &mut Environment, wiring: &Wiring) {
    keep_prefix(None, environment);
    environment.insert(PREFIX_VARIABLE.into(), wiring.shell.display().to_string());
    if is_installed(&configuration::managed_settings(environment), wiring) {
        return;
    }
    let ours = standby::plugin_folder(wiring).display().to_string();
    let theirs = environment.remove(PLUGINS_VARIABLE).filter(|folders| !folders.is_empty());
    environment
        .insert(PLUGINS_VARIABLE.into(), theirs.map_or(ours.clone(), |theirs| format!("{ours}:{theirs}")));
    environment.insert(LOADED_VARIABLE.into(), "0".into());
}

pub fn check_hooks(invocation: &Invocation, wiring: &Wiring) -> Result<()> {
    let &Invocation { arguments, environment, .. } = invocation;
    version::check(arguments[0].as_ref(), environment, OLDEST_VERSION)?;
    let managed = configuration::managed_settings(environment);
    if managed.iter().any(has_hook) {
        let is_off = managed.iter().any(|settings| settings["disableAllHooks"] == true);
        ensure!(
            !is_off,
            "the managed setting disableAllHooks turns Claude Code's hooks off; ask your administrator to remove it"
        );
        return Ok(());
    }
    // `run` pins the switch in `--settings`, which comes last.
    let mut own: Vec<_> =
        configuration::own_settings(invocation).iter().map(configuration::optional).collect();
    own.extend(configuration::from_flag(invocation, "--settings"));
    let strongest = own.iter().rev().find_map(|settings| settings["disableAllHooks"].as_bool());
    let switch = json!({"disableAllHooks": strongest});
    let plugin = standby::plugin_folder(wiring);
    let has_plugin = environment
        .get(PLUGINS_VARIABLE)
        .is_some_and(|folders| std::env::split_paths(folders).any(|it| it == plugin));
    let is_in_settings = own.iter().any(has_hook);
    if has_plugin && !is_in_settings {
        version::check(arguments[0].as_ref(), environment, OLDEST_WRAPPED)?;
    }
    if has_plugin || is_in_settings {
        return refuse_what_turns_hooks_off(arguments, environment, managed.iter().chain([&switch]));
    }
    ensure!(
        !configuration::managed_files().iter().any(has_hook),
        "your organisation's Claude console replaces the installed hooks. Start it as `taint-agent run -- claude`, or have the console set managedSourcesBehavior to merge"
    );
    bail!("it has none of taint-agent's hooks: {}", start_it_directly(Agent::Claude))
}

/// Ours, or one that a person has set up by hand.
fn has_hook(settings: &Value) -> bool {
    let groups = settings["hooks"]["PreToolUse"].as_array().into_iter().flatten();
    groups.filter_map(|group| group["hooks"].as_array()).flatten().any(|hook| {
        let words: Vec<_> =
            strings(&hook["command"]).chain(strings(&hook["args"])).map(String::from).collect();
        // The binary may have any name where `run` has given its path.
        words.get(1..3).is_some_and(|words| words == ["hook", "--socket"])
            || is_hook_command(&["sh".into(), "-c".into(), words.concat()])
    })
}

/// Whether the administrator's files hold our hooks.
pub fn is_managed(wiring: &Wiring) -> bool {
    is_installed(&configuration::managed_settings(&Environment::new()), wiring)
}

fn is_installed(managed: &[Value], wiring: &Wiring) -> bool {
    managed.iter().any(|settings| settings["hooks"]["PreToolUse"] == hooks(wiring)["hooks"]["PreToolUse"])
}

/// Has our prefix call the user's own.
fn keep_prefix(from_settings: Option<&str>, environment: &mut Environment) {
    let own = from_settings.or(environment.get(PREFIX_VARIABLE).map(String::as_str));
    if let Some(prefix) = own.filter(|prefix| !prefix.is_empty() && !Path::new(prefix).ends_with(SHELL_NAME))
    {
        environment.insert(INNER_PREFIX_VARIABLE.into(), prefix.into());
    }
}

fn take_settings(arguments: &mut Vec<OsString>) -> Result<Value> {
    let mut given = None;
    let is_settings = |argument: &OsString| {
        argument == "--settings" || argument.as_encoded_bytes().starts_with(b"--settings=")
    };
    while let Some(place) = arguments.iter().take_while(|argument| *argument != "--").position(is_settings) {
        given = Some(match arguments.remove(place).to_string_lossy().strip_prefix("--settings=") {
            Some(value) => value.to_owned(),
            None if place < arguments.len() => arguments.remove(place).to_string_lossy().into_owned(),
            None => bail!("--settings needs a file or JSON"),
        });
    }
    let Some(given) = given else { return Ok(json!({})) };
    let settings = configuration::inline_or_file(&given, Path::new(".")).context("cannot use --settings")?;
    ensure!(settings.is_object(), "--settings is not a JSON object");
    Ok(settings)
}

fn refuse_what_turns_hooks_off<'a>(
    arguments: &[String],
    environment: &Environment,
    settings: impl Iterator<Item = &'a Value>,
) -> Result<()> {
    const REASON: &str = "turns Claude Code's hooks off, so taint-agent would not see what the session reads";
    for argument in flags(arguments) {
        let flag = argument.split('=').next().unwrap_or_default();
        ensure!(!FLAGS_AGAINST_HOOKS.contains(&flag), "{flag} {REASON}; leave it out");
        ensure!(
            !FLAGS_THAT_LEAVE.contains(&flag),
            "{flag} hands the work to a shared process outside this session; `sudo taint-agent install` covers those"
        );
    }
    for name in VARIABLES_AGAINST_HOOKS {
        ensure!(!is_on(environment, name), "{name} {REASON}; unset it");
    }
    for settings in settings {
        for name in SETTINGS_AGAINST_HOOKS {
            ensure!(
                settings[name] != true,
                "the setting {name} {REASON}; remove it, or run `sudo taint-agent install`. An organisation's console must also set managedSourcesBehavior to merge"
            );
        }
    }
    Ok(())
}

/// Objects are merged and lists joined. Elsewhere ours wins.
fn merge(theirs: &mut Value, ours: Value) -> Result<()> {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(ours)) => {
            for (name, value) in ours {
                merge(theirs.entry(&name).or_insert(Value::Null), value)
                    .with_context(|| format!("in {name}"))?;
            }
        }
        (Value::Array(theirs), Value::Array(ours)) => theirs.extend(ours),
        (theirs, Value::Object(_) | Value::Array(_)) if !theirs.is_null() => {
            bail!("a list or object was expected")
        }
        (theirs, ours) => *theirs = ours,
    }
    Ok(())
}
