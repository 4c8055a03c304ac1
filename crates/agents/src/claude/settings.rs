//! The settings that make Claude Code report to taint-agent.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use taint_system::process::Environment;

use super::shell::INNER_PREFIX_VARIABLE;
use super::standby::{self, LOADED_VARIABLE};
use super::{PREFIX_VARIABLE, configuration};
use crate::Wiring;
use crate::profile::is_on;

const EVENTS: [&str; 6] = [
    "SessionStart",
    "UserPromptSubmit",
    "UserPromptExpansion",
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

pub(super) fn events(wiring: &Wiring, flags: &[&str]) -> Map<String, Value> {
    let socket = wiring.socket.to_string_lossy();
    let arguments = [&["hook", "--socket", &socket], flags].concat();
    // Without `onFailure`, a hook that crashes or is missing lets the tool run.
    let hook = json!({"type": "command", "command": wiring.binary, "args": arguments, "onFailure": "block"});
    EVENTS.iter().map(|event| (event.to_string(), json!([{"hooks": [hook]}]))).collect()
}

/// A second `--settings` would replace the first, so the user's is merged into ours.
pub fn wire(arguments: &mut Vec<OsString>, environment: &mut Environment, wiring: &Wiring) -> Result<()> {
    let mut settings = take_settings(arguments)?;
    let managed = configuration::managed_settings();
    let is_installed = managed
        .iter()
        .any(|settings| settings["hooks"]["PreToolUse"] == hooks(wiring)["hooks"]["PreToolUse"]);
    if !is_installed {
        refuse_what_turns_hooks_off(arguments, environment, managed.iter().chain([&settings]))?;
        let inner_prefix = settings["env"][PREFIX_VARIABLE]
            .as_str()
            .or(environment.get(PREFIX_VARIABLE).map(String::as_str));
        if let Some(prefix) =
            inner_prefix.filter(|prefix| !Path::new(prefix).ends_with(taint_system::paths::SHELL_NAME))
        {
            environment.insert(INNER_PREFIX_VARIABLE.into(), prefix.into());
        }
        if settings != json!({}) {
            arguments.splice(1..1, ["--plugin-dir".into(), standby::plugin_folder(wiring).into()]);
            environment.insert(LOADED_VARIABLE.into(), "0".into());
            merge(&mut settings, json!({"env": {LOADED_VARIABLE: "1"}})).context(WRONG_SHAPE)?;
        }
        // Pinned here, since a shell could otherwise change them in a settings file in mid-session.
        let pins = json!({"disableAllHooks": false, "env": VARIABLES_AGAINST_HOOKS.iter().map(|name| (name.to_string(), "0".into())).collect::<Map<_, _>>()});
        merge(&mut settings, hooks(wiring)).and_then(|()| merge(&mut settings, pins)).context(WRONG_SHAPE)?;
    }
    // First, because several of Claude Code's flags take any number of values.
    arguments.splice(1..1, ["--settings".into(), settings.to_string().into()]);
    Ok(())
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
    arguments: &[OsString],
    environment: &Environment,
    settings: impl Iterator<Item = &'a Value>,
) -> Result<()> {
    const REASON: &str = "turns Claude Code's hooks off, so taint-agent would not see what the session reads";
    for argument in
        arguments.iter().map(|argument| argument.to_string_lossy()).take_while(|argument| argument != "--")
    {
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
                "the setting {name} {REASON}; remove it, or run `sudo taint-agent install`"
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
