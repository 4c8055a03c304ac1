//! Codex silently skips a hook unless it is given the hook's digest as well.
//!
//! `--dangerously-bypass-hook-trust` would let a repository's hooks run too, so the digest is computed
//! here. Its form is not documented, and so Codex is asked whether it agrees.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use taint_system::text::{digest, list};

use super::payload::MODEL_EVENT;

/// Each as the settings name it, and as the digest does.
const EVENTS: [(&str, &str); 5] = [
    ("SessionStart", "session_start"),
    ("UserPromptSubmit", "user_prompt_submit"),
    ("PreToolUse", "pre_tool_use"),
    ("PostToolUse", "post_tool_use"),
    (MODEL_EVENT, "pre_model_request"),
];
const TIMEOUT_SECONDS: u32 = 600;
const PATIENCE: Duration = Duration::from_secs(30);

fn key(event: &str) -> String {
    format!("/<session-flags>/config.toml:{event}:0:0")
}

fn hook(event: &str, command: &str) -> Value {
    let mut hook = json!({"async": false, "command": command, "timeout": TIMEOUT_SECONDS, "type": "command"});
    // Without it, a hook that crashes or is missing lets the tool run. The model's event does not take it.
    if event != MODEL_EVENT {
        hook["onFailure"] = "block".into();
    }
    hook
}

/// An administrator's need no digest.
pub fn managed_hooks(command: &str) -> Map<String, Value> {
    EVENTS.iter().map(|(event, _)| (event.to_string(), json!([{"hooks": [hook(event, command)]}]))).collect()
}

/// The values for `-c` that add the hooks and trust them.
pub fn hooks(command: &str) -> Vec<String> {
    let (mut settings, mut states) = (Vec::new(), Vec::new());
    for (event, label) in EVENTS {
        let hook = hook(event, command);
        let mut identity = json!({"event_name": label, "hooks": [hook]});
        identity.sort_all_objects();
        let hook = toml::Value::try_from(hook).expect("a hook has no null");
        settings.push(format!("hooks.{event}=[{{hooks=[{hook}]}}]"));
        let hash = digest(identity.to_string());
        states.push(format!(r#""{}"={{enabled=true,trusted_hash="sha256:{hash}"}}"#, key(label)));
    }
    settings.push(format!("hooks.state={{{}}}", list(states, ",")));
    settings
}

/// Fails unless Codex, given `settings`, would run every one of the hooks.
pub fn confirm(program: &OsStr, settings: &[String]) -> Result<()> {
    // An empty home keeps this away from the user's login and state. Under sudo, too, it is the user's.
    let home = tempfile::tempdir()?;
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(program);
    command.args(["app-server", "--disable", "plugins"]).args(settings.iter().flat_map(|it| ["-c", it]));
    taint_system::rights::pass_on(&mut command).env("CODEX_HOME", home.path());
    command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
    let mut server = match command.spawn() {
        // `run` will fail to start it too, and has an exit status for that.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EACCES | libc::ENOEXEC)) => {
            return Ok(());
        }
        started => started.context("cannot start Codex to check its hooks")?,
    };
    drop(command);
    let listed = list_hooks(&ours);
    server.kill().and_then(|()| server.wait())?;

    let listed = listed.context("cannot ask Codex whether it would run taint-agent's hooks")?;
    for (event, label) in EVENTS {
        let runs = |hook: &Value| {
            hook["key"] == key(label) && hook["enabled"] == true && hook["trustStatus"] == "trusted"
        };
        ensure!(
            listed.as_array().is_some_and(|hooks| hooks.iter().any(runs)),
            "Codex would skip taint-agent's {event} hook: either /etc/codex/requirements.toml forbids it \
             (allow_managed_hooks_only), or this version of Codex is not supported"
        );
    }
    Ok(())
}

fn list_hooks(mut server: &UnixStream) -> Result<Value> {
    let client = json!({"name": "taint-agent", "version": env!("CARGO_PKG_VERSION")});
    for message in [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "hooks/list", "params": {}}),
    ] {
        server.write_all(format!("{message}\n").as_bytes())?;
    }
    server.set_read_timeout(Some(PATIENCE))?;
    for line in BufReader::new(server).lines() {
        let reply: Value = serde_json::from_str(&line?)?;
        if reply["id"] == 2 {
            return Ok(reply["result"]["data"][0]["hooks"].clone());
        }
    }
    bail!("`codex app-server` ended without an answer")
}
