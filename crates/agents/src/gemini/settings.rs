//! The settings that make Gemini CLI report to taint-agent.
//!
//! No flag adds a hook. A variable can name one more settings file, but only one that belongs to root.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use taint_system::process::Environment;

use super::configuration::{DEFAULTS_VARIABLE, DISTRUST_VARIABLE, Files, TRUST_VARIABLE, read_json, trust};
use super::has_flag;
use crate::configuration::dotenv;
use crate::event::strings;
use crate::setup::Invocation;
use crate::{Agent, Wiring, publish, start_it_directly, texts};

pub const SYSTEM_DEFAULTS: &str = "/etc/gemini-cli/system-defaults.json";
const EVENTS: [&str; 4] = ["SessionStart", "BeforeAgent", "BeforeTool", "AfterTool"];
const NAME: &str = "taint-agent";
/// Under `run`, the settings take their command from here.
const COMMAND_VARIABLE: &str = "TAINT_AGENT_HOOK";
/// `preload.cjs` starts the real hook in its place. Where that has not worked, this blocks the prompt.
const STAND_IN: &str = "echo 'taint-agent: this build of Gemini CLI is not supported' >&2; exit 2";
const ARGUMENTS_VARIABLE: &str = "TAINT_AGENT_HOOK_ARGUMENTS";
const NODE_VARIABLE: &str = "NODE_OPTIONS";
const NOTHING: &str = "true";
const SANDBOX_VARIABLE: &str = "GEMINI_SANDBOX";
/// A hook that times out lets the tool run.
const TIMEOUT_MILLISECONDS: u32 = 86_400_000;
const OFF: &str = "turns Gemini CLI's hooks off, so taint-agent would not see what the session reads";
const LEAVES: &str = "starts Gemini CLI anew in a sandbox, where it is not this session's agent";

/// `plain` is what it runs outside `run`.
fn entry(plain: &str) -> Value {
    let command = format!("${{{COMMAND_VARIABLE}:-{plain}}}");
    json!({"hooks": [{"name": NAME, "type": "command", "command": command, "timeout": TIMEOUT_MILLISECONDS}]})
}

fn hooks(plain: &str) -> Value {
    json!({"hooks": EVENTS.iter().map(|event| (event.to_string(), json!([entry(plain)]))).collect::<Map<_, _>>()})
}

/// What `install` writes.
pub fn managed(wiring: &Wiring) -> Value {
    hooks(&wiring.hook_line(Agent::Gemini))
}

fn own_file(wiring: &Wiring) -> PathBuf {
    wiring.shell.with_file_name("gemini-settings.json")
}

fn preload_file(wiring: &Wiring) -> PathBuf {
    wiring.shell.with_file_name("gemini-preload.cjs")
}

pub fn write_files(wiring: &Wiring) -> Result<()> {
    publish(&preload_file(wiring), include_str!("preload.cjs"))?;
    publish(&own_file(wiring), hooks(NOTHING))
}

pub fn wire(arguments: &[OsString], environment: &mut Environment, wiring: &Wiring) -> Result<()> {
    let files = Invocation::here(&texts(arguments), environment, |invocation| {
        refuse_what_hooks_would_miss(invocation, trust(invocation) == Some(true))
            .map(|()| Files::of(invocation))
    })?;
    if !has_hooks(&files, NOTHING) && !has_hooks(&files, &wiring.hook_line(Agent::Gemini)) {
        ensure!(
            is_roots(&own_file(wiring)) && !files.defaults.exists(),
            "Gemini CLI takes added hooks only from a file of root's, in place of {}. Either use sudo or the \
             system daemon and have no such file, or add this to {}, where it does nothing outside `run`:\n{}",
            files.defaults.display(),
            files.user.display(),
            hooks(NOTHING)
        );
        environment.insert(DEFAULTS_VARIABLE.into(), own_file(wiring).display().to_string());
    }
    let users_options = environment.remove(NODE_VARIABLE).unwrap_or_default();
    let variables = [
        (COMMAND_VARIABLE, STAND_IN),
        (ARGUMENTS_VARIABLE, &json!(wiring.hook_command(Agent::Gemini)).to_string()),
        (
            NODE_VARIABLE,
            &format!("--require {} {users_options}", serde_json::to_string(&preload_file(wiring))?),
        ),
        // Otherwise the real process is the launcher's child, and the agent's role is never inherited.
        ("GEMINI_CLI_NO_RELAUNCH", "true"),
        // As they were found above. A `.env` file could otherwise set them.
        (TRUST_VARIABLE, "true"),
        (DISTRUST_VARIABLE, "false"),
        (SANDBOX_VARIABLE, "false"),
    ];
    environment.extend(variables.map(|(name, value)| (name.into(), value.into())));
    Ok(())
}

pub fn is_preloaded(environment: &Environment) -> bool {
    environment.contains_key(ARGUMENTS_VARIABLE)
}

pub fn check_hooks(invocation: &Invocation, wiring: &Wiring) -> Result<()> {
    // `run` has checked it.
    if is_preloaded(invocation.environment) {
        return Ok(());
    }
    ensure!(
        has_hooks(&Files::of(invocation), &wiring.hook_line(Agent::Gemini)),
        "it has no hooks, since {SYSTEM_DEFAULTS} lacks taint-agent's: {}",
        start_it_directly(Agent::Gemini)
    );
    let files =
        [invocation.folder, invocation.home].map(|folder| [folder.join(".gemini/.env"), folder.join(".env")]);
    let mut environment: Environment = files.iter().flatten().rev().flat_map(|file| dotenv(file)).collect();
    environment.extend(invocation.environment.clone());
    ensure!(!environment.contains_key(COMMAND_VARIABLE), "{COMMAND_VARIABLE} {OFF}; unset it");
    let invocation = Invocation { environment: &environment, ..*invocation };
    // It starts no tool while it waits to hear whether the folder is trusted.
    refuse_what_hooks_would_miss(&invocation, trust(&invocation) != Some(false))
}

fn has_hooks(files: &Files, plain: &str) -> bool {
    let loaded = files.systems().into_iter().filter(|path| is_roots(path)).chain([files.user.as_path()]);
    loaded.flat_map(read_json).any(|settings| {
        EVENTS
            .iter()
            .all(|event| settings["hooks"][event].as_array().is_some_and(|all| all.contains(&entry(plain))))
    })
}

/// Gemini CLI's test for a system settings file.
fn is_roots(path: &Path) -> bool {
    let is_closed =
        |path: &Path| path.symlink_metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
    path.ancestors().all(is_closed)
}

fn refuse_what_hooks_would_miss(invocation: &Invocation, is_trusted: bool) -> Result<()> {
    let Invocation { arguments, environment, .. } = invocation;
    ensure!(!has_flag(arguments, "--sandbox", Some('s')), "--sandbox {LEAVES}; leave it out");
    ensure!(
        environment.get(SANDBOX_VARIABLE).is_none_or(|value| matches!(value.as_str(), "" | "0" | "false")),
        "{SANDBOX_VARIABLE} {LEAVES}; unset it"
    );
    for (flag, short) in [("--worktree", Some('w')), ("--acp", None), ("--experimental-acp", None)] {
        ensure!(
            !has_flag(arguments, flag, short),
            "{flag} loads another folder's settings, which could turn hooks off; leave it out"
        );
    }
    ensure!(
        is_trusted,
        "a folder that is not trusted {OFF}; trust it in plain `gemini`, or add --skip-trust"
    );
    for path in Files::of(invocation).all() {
        let (settings, path) = (read_json(path)?, path.display());
        if let Some(name) = setting_against_hooks(&settings) {
            bail!("the setting {name} in {path} {OFF}; remove it");
        }
        let sandbox = &settings["tools"]["sandbox"];
        ensure!(
            sandbox.is_null() || sandbox == false || sandbox["enabled"] == false,
            "the setting tools.sandbox in {path} {LEAVES}; remove it"
        );
    }
    Ok(())
}

fn setting_against_hooks(settings: &Value) -> Option<&'static str> {
    let switches = &settings["hooksConfig"];
    // Lists of hooks are joined, but a value of another type replaces them.
    let replaces = |hooks: &Value| {
        !hooks.is_object() || EVENTS.iter().filter_map(|event| hooks.get(event)).any(|all| !all.is_array())
    };
    if switches.get("enabled").is_some_and(|enabled| enabled != true) {
        Some("hooksConfig.enabled")
    } else if strings(&switches["disabled"]).any(|name| name.contains(NAME) || name.contains('$')) {
        Some("hooksConfig.disabled")
    } else {
        settings.get("hooks").is_some_and(replaces).then_some("hooks")
    }
}
