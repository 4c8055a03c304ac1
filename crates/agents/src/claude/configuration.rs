//! Reads Claude Code's settings and MCP configuration, from the places where it does.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use taint_system::file;
use taint_system::process::Environment;

use super::{MANAGED_FOLDER, PROFILE, flag_values};
use crate::setup::{Invocation, Setup, expand};

/// `~/.claude.json` also holds history, and grows large.
const LARGEST_FILE: u64 = 256 << 20;
/// The protected paths that its sandbox covers with a mount.
const MOUNT_POINTS: &str = ".mcp.json .claude .claude/agents .claude/commands .claude/hooks .claude/skills .claude/settings.json .claude/settings.local.json";

fn read_json(path: &Path) -> Result<Value> {
    let bytes = file::read_regular(path, LARGEST_FILE)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .with_context(|| format!("{} is not JSON", path.display()))
}

/// A file that the agent cannot use either configures nothing.
fn optional(path: impl AsRef<Path>) -> Value {
    read_json(path.as_ref()).unwrap_or_default()
}

/// The value of a flag that takes JSON or a file's name.
pub fn inline_or_file(value: &str, folder: &Path) -> Result<Value> {
    if value.trim_start().starts_with('{') {
        Ok(serde_json::from_str(value)?)
    } else {
        read_json(&folder.join(value))
    }
}

pub fn managed_settings() -> Vec<Value> {
    let folder = Path::new(MANAGED_FOLDER);
    let mut files: Vec<_> = fs::read_dir(folder.join("managed-settings.d"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    files.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
    files.sort();
    std::iter::once(folder.join("managed-settings.json")).chain(files).map(optional).collect()
}

pub fn read(invocation: &Invocation) -> Setup {
    let &Invocation { arguments, folder, home, .. } = invocation;
    let moved = invocation.environment.get("CLAUDE_CONFIG_DIR").map(PathBuf::from);
    let own_folder = moved.clone().unwrap_or_else(|| home.join(".claude"));
    let state = optional(moved.as_deref().unwrap_or(home).join(".claude.json"));
    let from_flag =
        |name| flag_values(arguments, name).filter_map(|value| inline_or_file(value, folder).ok());

    // From the weakest to the strongest.
    let files = [
        own_folder.join("settings.json"),
        folder.join(".claude/settings.json"),
        folder.join(".claude/settings.local.json"),
    ];
    let settings: Vec<_> =
        files.iter().map(optional).chain(from_flag("--settings")).chain(managed_settings()).collect();
    let added =
        std::iter::once(&state).chain(&settings).filter_map(|settings| settings["env"].as_object()).flatten();
    let variables: Environment = added
        .map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect();
    let mut environment = invocation.environment.clone();
    environment.extend(variables.clone());

    let mut setup = PROFILE.setup(&environment, home);
    setup.variables = variables;
    if settings.iter().any(|settings| settings["sandbox"]["enabled"] == true) {
        setup.mount_points.extend(MOUNT_POINTS.split(' ').map(|name| folder.join(name)));
    }
    let projects =
        folder.ancestors().map(|project| state["projects"][project.to_string_lossy().as_ref()].clone());
    let shared = folder
        .ancestors()
        .map(|project| project.join(".mcp.json"))
        .chain([Path::new(MANAGED_FOLDER).join("managed-mcp.json")]);
    for source in projects.chain(shared.map(optional)).chain(from_flag("--mcp-config")) {
        setup.add_servers(&source["mcpServers"], folder, |text| expand(text, &environment));
    }
    setup.add_servers(&state["mcpServers"], folder, |text| expand(text, &environment));

    let installed = optional(own_folder.join("plugins/installed_plugins.json"));
    let installations = installed["plugins"]
        .as_object()
        .into_iter()
        .flat_map(|plugins| plugins.values())
        .filter_map(Value::as_array)
        .flatten();
    for plugin in installations
        .filter_map(|plugin| plugin["installPath"].as_str())
        .chain(flag_values(arguments, "--plugin-dir"))
    {
        let root = folder.join(plugin);
        environment.insert("CLAUDE_PLUGIN_ROOT".into(), root.display().to_string());
        let declared = optional(root.join(".claude-plugin/plugin.json"))["mcpServers"].take();
        let elsewhere = declared.as_str().map(|file| optional(root.join(file)));
        for source in [optional(root.join(".mcp.json")), elsewhere.unwrap_or(declared)] {
            setup.add_servers(source.get("mcpServers").unwrap_or(&source), folder, |text| {
                expand(text, &environment)
            });
        }
    }
    setup
}
