//! Reads Gemini CLI's settings, from the places where it does.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::Value;
use taint_system::file;

use super::{PROFILE, has_flag};
use crate::claude::flag_values;
use crate::configuration::{LARGEST_FILE, dotenv, members};
use crate::event::strings;
use crate::parse_json;
use crate::setup::{Invocation, Setup, expand};

pub const DEFAULTS_VARIABLE: &str = "GEMINI_CLI_SYSTEM_DEFAULTS_PATH";
pub const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";
pub const DISTRUST_VARIABLE: &str = "GEMINI_RESTRICTED_MODE";

static STRING_OR_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|//.*|/\*(?s:.*?)\*/"#).expect("a valid pattern"));
static BARE_VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\w+)").expect("a valid pattern"));

/// JSON with comments. A file that is not there is null.
pub fn read_json(path: &Path) -> Result<Value> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    let bytes = file::read_regular(path, LARGEST_FILE)?;
    parse_json(STRING_OR_COMMENT.replace_all(&String::from_utf8_lossy(&bytes), "$1").as_bytes())
        .with_context(|| format!("{} is not JSON", path.display()))
}

fn optional(path: &Path) -> Value {
    read_json(path).unwrap_or_default()
}

/// The settings files.
pub struct Files {
    pub defaults: PathBuf,
    pub user: PathBuf,
    project: PathBuf,
    system: PathBuf,
}

impl Files {
    pub fn of(invocation: &Invocation) -> Self {
        let system =
            named(invocation, "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "/etc/gemini-cli/settings.json".into());
        Self {
            defaults: named(invocation, DEFAULTS_VARIABLE, system.with_file_name("system-defaults.json")),
            user: named(invocation, "GEMINI_CLI_HOME", invocation.home.into()).join(".gemini/settings.json"),
            project: invocation.folder.join(".gemini/settings.json"),
            system,
        }
    }

    /// From the weakest to the strongest.
    pub fn all(&self) -> [&Path; 4] {
        [&self.defaults, &self.user, &self.project, &self.system]
    }

    pub fn systems(&self) -> [&Path; 2] {
        [&self.defaults, &self.system]
    }
}

fn named(invocation: &Invocation, variable: &str, usual: PathBuf) -> PathBuf {
    let path = invocation.environment.get(variable).filter(|path| !path.is_empty());
    path.map_or(usual, |path| invocation.folder.join(path))
}

pub fn trust_file(invocation: &Invocation) -> PathBuf {
    let usual = Files::of(invocation).user.with_file_name("trustedFolders.json");
    named(invocation, "GEMINI_CLI_TRUSTED_FOLDERS_PATH", usual)
}

/// Whether it trusts its folder. None if it would have to ask.
pub fn trust(invocation: &Invocation) -> Option<bool> {
    let is = |name: &str, value: &str| invocation.environment.get(name).is_some_and(|it| it == value);
    if is(DISTRUST_VARIABLE, "true") || is(TRUST_VARIABLE, "false") {
        return Some(false);
    }
    let files = Files::of(invocation);
    let asks = [&files.system, &files.user, &files.defaults]
        .into_iter()
        .find_map(|path| optional(path)["security"]["folderTrust"]["enabled"].as_bool());
    if is(TRUST_VARIABLE, "true")
        || has_flag(invocation.arguments, "--skip-trust", None)
        || asks == Some(false)
    {
        return Some(true);
    }
    let rules = optional(&trust_file(invocation));
    let covers = |(path, level): &(&String, &Value)| {
        let folder = Path::new(path).ancestors().nth((*level == "TRUST_PARENT").into());
        folder.and_then(|it| it.canonicalize().ok()).is_some_and(|it| invocation.folder.starts_with(it))
    };
    let closest = members(&rules).filter(covers).max_by_key(|(path, _)| path.len());
    closest.map(|(_, level)| level == "TRUST_FOLDER" || level == "TRUST_PARENT")
}

pub fn read(invocation: &Invocation) -> Setup {
    let (files, folder) = (Files::of(invocation), invocation.folder);
    let variables = dotenv(&files.user.with_file_name(".env"));
    let mut environment = variables.clone();
    environment.extend(invocation.environment.clone());
    let mut setup = PROFILE.setup(&environment, invocation.home);
    setup.variables = variables;
    setup.settings.extend(files.systems().map(Path::to_owned));

    let expanded = |text: &str| expand(&BARE_VARIABLE.replace_all(text, "$${$1}"), &environment);
    let is_trusted = trust(invocation) == Some(true);
    let in_folder = |name: &str| file::expand_home(name, folder, invocation.home);
    let given = flag_values(invocation.arguments, "--include-directories");
    setup.folders.extend(given.flat_map(|names| names.split(',')).map(in_folder));
    for path in files.all().into_iter().filter(|path| is_trusted || *path != files.project) {
        let settings = optional(path);
        setup.add_servers(&settings["mcpServers"], folder, expanded);
        setup.folders.extend(strings(&settings["context"]["includeDirectories"]).map(in_folder));
    }
    for extension in fs::read_dir(files.user.with_file_name("extensions")).into_iter().flatten().flatten() {
        let root = extension.path();
        let places =
            [("${extensionPath}", root.as_path()), ("${workspacePath}", folder), ("${/}", "/".as_ref())];
        let placed = |text: &str| {
            places
                .iter()
                .fold(text.to_owned(), |text, (name, path)| text.replace(name, &path.to_string_lossy()))
        };
        let manifest = optional(&root.join("gemini-extension.json"));
        setup.add_servers(&manifest["mcpServers"], folder, |text| expanded(&placed(text)));
    }
    setup.add_login_hosts(&files.user.with_file_name("mcp-oauth-tokens.json"));
    setup
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_closest_rule_decides_whether_a_folder_is_trusted() {
        let home = tempfile::tempdir().unwrap();
        let home = &home.path().canonicalize().unwrap();
        for name in [".gemini", "work/mine", "work/theirs"] {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        let path = |name| home.join(name).display().to_string();
        let rules = json!({path("work/mine"): "TRUST_PARENT", path("work/theirs"): "DO_NOT_TRUST"});
        fs::write(home.join(".gemini/trustedFolders.json"), format!("// mine\n{rules}")).unwrap();
        let trusted = ["work", "work/mine", "work/theirs", "other"].map(|name| {
            trust(&Invocation {
                arguments: &[],
                environment: &Default::default(),
                folder: &home.join(name),
                home,
            })
        });
        assert_eq!(trusted, [Some(true), Some(true), Some(false), None]);
    }
}
