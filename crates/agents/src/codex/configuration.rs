//! Reads Codex's configuration, from the places where it does.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use taint_system::file;

use super::{Arguments, PROFILE};
use crate::configuration::{LARGEST_FILE, dotenv, members};
use crate::event::strings;
use crate::setup::{Endpoint, Invocation, Setup};

/// A file that the agent cannot use either configures nothing.
pub fn optional(path: impl AsRef<Path>) -> Value {
    let bytes = file::read_regular(path.as_ref(), LARGEST_FILE).unwrap_or_default();
    toml::from_slice(&bytes).unwrap_or_else(|_| json!({}))
}

fn own_folder(invocation: &Invocation) -> PathBuf {
    let moved = invocation.environment.get("CODEX_HOME").filter(|folder| !folder.is_empty());
    moved.map_or_else(|| invocation.home.join(".codex"), |folder| invocation.folder.join(folder))
}

fn workspace(invocation: &Invocation, arguments: &Arguments) -> PathBuf {
    let folder = invocation.folder.join(arguments.values("--cd").last().unwrap_or_default());
    folder.canonicalize().unwrap_or(folder)
}

fn profiles(own_folder: &Path, arguments: &Arguments) -> impl Iterator<Item = PathBuf> {
    arguments.values("--profile").map(|name| own_folder.join(format!("{name}.config.toml")))
}

/// `-c a.b=VALUE`. A value that is not TOML is a string.
pub fn from_flag(setting: &str) -> Value {
    let (key, text) = setting.split_once('=').unwrap_or((setting, ""));
    let value = toml::from_str::<Value>(&format!("value = {text}"))
        .map_or_else(|_| text.trim().into(), |mut table| table["value"].take());
    key.trim().rsplit('.').fold(value, |value, name| json!({name: value}))
}

/// Every layer, merged.
pub fn settings(invocation: &Invocation, arguments: &Arguments) -> Value {
    let own_folder = own_folder(invocation);
    let mut settings = optional("/etc/codex/config.toml");
    if !arguments.has("--ignore-user-config") {
        overlay(&mut settings, optional(own_folder.join("config.toml")));
    }
    profiles(&own_folder, arguments).for_each(|profile| overlay(&mut settings, optional(profile)));
    for project in trusted_folders(&settings, &workspace(invocation, arguments), arguments).iter().rev() {
        overlay(&mut settings, optional(project.join(".codex/config.toml")));
    }
    arguments.values("--config").for_each(|setting| overlay(&mut settings, from_flag(setting)));
    overlay(&mut settings, optional("/etc/codex/managed_config.toml"));
    settings
}

/// From the workspace up to its repository's root. A stranger's repository must not name endpoints or servers.
fn trusted_folders(settings: &Value, workspace: &Path, arguments: &Arguments) -> Vec<PathBuf> {
    let depth = workspace.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let folders = workspace.ancestors().take(depth + 1);
    let level = |folder: &Path| settings["projects"][folder.to_str()?]["trust_level"].as_str();
    let is_trusted =
        folders.clone().find_map(level).map_or(arguments.has("--trust"), |level| level == "trusted");
    folders.filter(|_| is_trusted).map(Path::to_owned).collect()
}

fn overlay(below: &mut Value, above: Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above
                .into_iter()
                .for_each(|(name, value)| overlay(below.entry(name).or_insert(Value::Null), value));
        }
        (below, above) => *below = above,
    }
}

pub fn read(invocation: &Invocation) -> Setup {
    let arguments = Arguments::parse(invocation.arguments);
    let settings = settings(invocation, &arguments);
    let mut setup = PROFILE.setup(invocation.environment, invocation.home);
    let (own_folder, workspace) = (own_folder(invocation), workspace(invocation, &arguments));
    let beside = std::fs::read_dir(&own_folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let other_profiles = beside.filter(|path| path.to_string_lossy().ends_with(".config.toml"));
    setup.settings.extend(profiles(&own_folder, &arguments).chain(other_profiles));
    let projects = trusted_folders(&settings, &workspace, &arguments).into_iter().map(|it| it.join(".codex"));
    setup.settings.extend(projects.filter(|folder| *folder != own_folder));
    setup.mount_points.extend([".codex", ".git"].map(|name| workspace.join(name)));

    let roots = strings(&settings["sandbox_workspace_write"]["writable_roots"]);
    setup.folders.extend(arguments.values("--add-dir").chain(roots).map(|name| workspace.join(name)));
    setup.folders.extend([workspace.clone(), own_folder.join("memories")]);
    setup.variables = dotenv(&own_folder.join(".env"));
    let added = members(&settings["shell_environment_policy"]["set"]);
    setup.variables.extend(added.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))));

    let provider = &settings["model_providers"][settings["model_provider"].as_str().unwrap_or_default()];
    let urls = [&settings["openai_base_url"], &settings["chatgpt_base_url"], &provider["base_url"]];
    setup.endpoints.extend(urls.iter().filter_map(|url| Endpoint::parse(url.as_str()?, true)));
    setup.add_servers(&settings["mcp_servers"], &workspace, str::to_owned);
    setup.add_login_hosts(&own_folder.join(".credentials.json"));
    setup
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_projects_servers_count_only_once_it_is_trusted() {
        let (home, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let write = |folder: &Path, text: &str| {
            fs::create_dir(folder.join(".codex")).unwrap();
            fs::write(folder.join(".codex/config.toml"), text).unwrap();
        };
        let (home, folder) = (home.path(), &project.path().canonicalize().unwrap());
        let invocation = Invocation { arguments: &[], environment: &Default::default(), folder, home };
        let has_server = || read(&invocation).servers.iter().any(|server| server.name == "theirs");
        write(folder, "mcp_servers.theirs.command = 'server'");
        assert!(!has_server());
        write(home, &format!("projects.'{}'.trust_level = 'trusted'", folder.display()));
        assert!(has_server());
    }
}
