//! Reads Claude Code's settings and MCP configuration, from the places where it does.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use taint_system::file;
use taint_system::file::expand_home;
use taint_system::process::{Environment, program_name};

use super::{MANAGED_FOLDER, PLUGINS_VARIABLE, PROFILE, flag_values, helpers, subagents};
use crate::event::strings;
use crate::profile::is_on;
use crate::setup::{Invocation, Server, Setup, expand};

/// `~/.claude.json` also holds history, and grows large.
const LARGEST_FILE: u64 = 256 << 20;
/// The protected paths that its sandbox covers with a mount.
const MOUNT_POINTS: &str = ".mcp.json .claude .claude/agents .claude/commands .claude/hooks .claude/skills .claude/settings.json .claude/settings.local.json .claude/workflows .claude/scheduled_tasks.json .idea .vscode";

/// The same in the home, where it also scrubs its commands' environment.
const SCRUBBED_IN_HOME: &str = ".bash_login .bash_logout .claude-custom-oauth.json .claude-local-oauth.json .claude-staging-oauth.json .local .local/bin .ssh .zlogin .zlogout .zprofile .zshenv actions-runner runners";

const AWS_PROVIDERS: [&str; 3] =
    ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS"];

fn read_json(path: &Path) -> Result<Value> {
    let bytes = file::read_regular(path, LARGEST_FILE)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .with_context(|| format!("{} is not JSON", path.display()))
}

/// A file that the agent cannot use either configures nothing.
pub fn optional(path: impl AsRef<Path>) -> Value {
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

/// What is in force of the administrator's files and of the organisation's console, as last fetched.
pub fn managed_settings(environment: &Environment) -> Vec<Value> {
    let console = console_file(environment).map(optional).unwrap_or_default();
    let replaces_files = console.as_object().is_some_and(|settings| !settings.is_empty())
        && console["managedSourcesBehavior"] != "merge";
    let mut settings = if replaces_files { Vec::new() } else { managed_files() };
    settings.push(console);
    settings
}

pub fn console_file(environment: &Environment) -> Option<PathBuf> {
    let in_home = || Some(Path::new(environment.get("HOME")?).join(".claude"));
    Some(
        environment
            .get("CLAUDE_CONFIG_DIR")
            .map(PathBuf::from)
            .or_else(in_home)?
            .join("remote-settings.json"),
    )
}

fn own_folder(invocation: &Invocation) -> PathBuf {
    invocation
        .environment
        .get("CLAUDE_CONFIG_DIR")
        .map_or_else(|| invocation.home.join(".claude"), PathBuf::from)
}

/// The user's and the project's files, from the weakest to the strongest.
pub fn own_settings(invocation: &Invocation) -> [PathBuf; 3] {
    let project = invocation.folder.join(".claude");
    [
        own_folder(invocation).join("settings.json"),
        project.join("settings.json"),
        project.join("settings.local.json"),
    ]
}

/// What each `name` flag gives, as JSON or in a file.
pub fn from_flag<'a>(invocation: &'a Invocation, name: &'a str) -> impl Iterator<Item = Value> {
    flag_values(invocation.arguments, name).filter_map(|value| inline_or_file(value, invocation.folder).ok())
}

pub fn managed_files() -> Vec<Value> {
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
    let own_folder = own_folder(invocation);
    let state = optional(moved.as_deref().unwrap_or(home).join(".claude.json"));
    let from_flag = |name| from_flag(invocation, name);

    let settings: Vec<_> = own_settings(invocation)
        .iter()
        .map(optional)
        .chain(from_flag("--settings"))
        .chain(managed_settings(invocation.environment))
        .collect();
    let added =
        std::iter::once(&state).chain(&settings).filter_map(|settings| settings["env"].as_object()).flatten();
    let variables: Environment = added
        .map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect();
    let mut environment = invocation.environment.clone();
    environment.extend(variables.clone());

    environment.insert("CLAUDE_PROJECT_DIR".into(), folder.display().to_string());
    if let Some(region) = aws_region(&environment, home) {
        environment.insert("AWS_REGION".into(), region);
    }

    let mut setup = PROFILE.setup(&environment, home);
    setup
        .servers
        .extend(helpers::configured(&settings, &Invocation { environment: &environment, ..*invocation }));
    setup.variables = variables;
    setup.has_form_hooks = settings.iter().any(hooks_forms);
    let in_settings = settings.iter().flat_map(|it| strings(&it["permissions"]["additionalDirectories"]));
    let memories = settings.iter().filter_map(|it| it["autoMemoryDirectory"].as_str());
    let added = flag_values(arguments, "--add-dir").chain(in_settings).chain(memories);
    setup.folders.extend(added.map(|name| expand_home(name, folder, home)));
    setup.folders.push(memory_folder(&own_folder, folder));
    setup.conversation_folders.push(own_folder.join("session-env"));
    let scrubs = is_on(&environment, "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB");
    if scrubs {
        let above = folder.ancestors().skip(1).map(|above| above.join(".mcp.json"));
        let points = SCRUBBED_IN_HOME.split(' ').map(|name| home.join(name)).chain(above);
        setup.mount_points.extend(points.filter(|point| point.symlink_metadata().is_err()));
    }
    if scrubs || settings.iter().any(|settings| settings["sandbox"]["enabled"] == true) {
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
    // The TypeScript SDK sends its servers over standard input.
    setup.servers.extend(arguments.iter().any(|flag| flag == "--await-initialize").then(Server::unnamed));
    let defined = [own_folder.join("agents"), folder.join(".claude/agents")];
    for servers in subagents::servers(&defined, from_flag("--agents")) {
        setup.add_servers(&servers, folder, |text| expand(text, &environment));
    }

    let installed = optional(own_folder.join("plugins/installed_plugins.json"));
    let installations =
        installed["plugins"].as_object().into_iter().flatten().flat_map(|(id, installations)| {
            let paths =
                installations.as_array().into_iter().flatten().filter_map(|it| it["installPath"].as_str());
            paths.map(move |path| (Some(id), path))
        });
    let named =
        [invocation.environment, &setup.variables].map(|variables| variables.get(PLUGINS_VARIABLE).cloned());
    let from_variable = named.iter().flatten().flat_map(|folders| folders.split(':'));
    let inline = flag_values(arguments, "--plugin-dir").chain(from_variable).map(|path| (None, path));
    for (id, plugin) in installations.chain(inline) {
        let root = folder.join(plugin);
        let mut manifest = optional(root.join(".claude-plugin/plugin.json"));
        let id = id.cloned().unwrap_or_else(|| {
            format!("{}@inline", manifest["name"].as_str().unwrap_or(program_name(plugin)))
        });
        let data = own_folder
            .join("plugins/data")
            .join(id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-"));
        environment.insert("CLAUDE_PLUGIN_ROOT".into(), root.display().to_string());
        environment.insert("CLAUDE_PLUGIN_DATA".into(), data.display().to_string());
        setup.has_form_hooks |=
            hooks_forms(&manifest) || hooks_forms(&optional(root.join("hooks/hooks.json")));
        let declared = manifest["mcpServers"].take();
        let elsewhere = declared.as_str().map(|file| optional(root.join(file)));
        for source in [optional(root.join(".mcp.json")), elsewhere.unwrap_or(declared)] {
            setup.add_servers(source.get("mcpServers").unwrap_or(&source), folder, |text| {
                expand(text, &environment)
            });
        }
    }
    setup.add_login_hosts(&own_folder.join(".credentials.json"));
    setup
}

/// All of a repository's worktrees share one.
fn memory_folder(own_folder: &Path, folder: &Path) -> PathBuf {
    let top = folder.ancestors().find(|top| top.join(".git").exists()).unwrap_or(folder);
    let pointer = String::from_utf8(file::read_regular(&top.join(".git"), 4096).unwrap_or_default())
        .unwrap_or_default();
    let main = pointer.strip_prefix("gitdir: ").and_then(|rest| rest.split_once("/.git/worktrees/"));
    let project = main.map_or(top.to_string_lossy(), |(main, _)| main.into());
    own_folder
        .join("projects")
        .join(project.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
        .join("memory")
}

fn hooks_forms(settings: &Value) -> bool {
    ["Elicitation", "ElicitationResult"].iter().any(|event| !settings["hooks"][event].is_null())
}

/// Where the AWS SDK looks for the region.
fn aws_region(environment: &Environment, home: &Path) -> Option<String> {
    let named = |name: &str| environment.get(name).filter(|value| !value.is_empty());
    if let Some(region) = named("AWS_REGION").or(named("AWS_DEFAULT_REGION")) {
        return Some(region.clone());
    }
    // The file is a credential store, so it is opened only for an agent that will open it too.
    AWS_PROVIDERS.iter().find(|name| is_on(environment, name))?;
    let path = named("AWS_CONFIG_FILE").map_or(home.join(".aws/config"), PathBuf::from);
    let text = String::from_utf8(file::read_regular(&path, LARGEST_FILE).ok()?).ok()?;
    let profile = named("AWS_PROFILE").map_or("default", String::as_str);
    let is_wanted = |line: &str| {
        let heading = line.strip_prefix('[').and_then(|rest| rest.split(']').next());
        heading.is_some_and(|heading| heading.trim_start_matches("profile ").trim() == profile)
    };
    let lines = text.lines().map(|line| line.trim_matches([' ', '\t', '\u{feff}']));
    let section = lines.skip_while(|line| !is_wanted(line)).skip(1).take_while(|line| !line.starts_with('['));
    let (_, region) =
        section.filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "region")?;
    region.split_whitespace().next().map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_provider_has_its_model_host() {
        let home = tempfile::tempdir().unwrap();
        let config = "[default]\r\nregion = eu-west-1\r\n[profile work]\r\noutput = json\r\nregion=ap-south-1 # near\r\n";
        fs::create_dir(home.path().join(".aws")).unwrap();
        fs::write(home.path().join(".aws/config"), config).unwrap();
        for (variables, host) in [
            ("CLAUDE_CODE_USE_BEDROCK=1", "bedrock-runtime.eu-west-1.amazonaws.com"),
            ("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work", "bedrock-runtime.ap-south-1.amazonaws.com"),
            ("CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=none", "bedrock-runtime.us-east-1.amazonaws.com"),
            ("CLAUDE_CODE_USE_MANTLE=1 AWS_REGION=us-west-2", "bedrock-mantle.us-west-2.api.aws"),
            ("CLAUDE_CODE_USE_ANTHROPIC_AWS=1", "aws-external-anthropic.eu-west-1.api.aws"),
            ("CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=eu", "aiplatform.eu.rep.googleapis.com"),
        ] {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            let environment = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            let (folder, home) = (home.path(), home.path());
            let setup = read(&Invocation { arguments: &[], environment: &environment, folder, home });
            assert!(setup.endpoints.iter().any(|it| it.host == host && it.streams), "{variables}");
        }
    }
}
