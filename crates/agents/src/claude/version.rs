//! Refuses a Claude Code that would ignore our hooks and say nothing.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, ensure};
use taint_system::process::Environment;

use super::configuration::optional;

/// The first with hooks that take a list of arguments.
pub const OLDEST_VERSION: &str = "2.1.139";

/// Goes by where the program is installed, since starting it to ask would double a launch's time.
pub fn check(program: &OsStr, environment: &Environment) -> Result<()> {
    let Some(version) = crate::find_program(program, environment)
        .and_then(|path| version_at(&path, &["@anthropic-ai/claude-code"]))
    else {
        return Ok(());
    };
    ensure!(
        numbers(&version).is_none_or(|numbers_found| Some(numbers_found) >= numbers(OLDEST_VERSION)),
        "Claude Code {version} cannot run taint-agent's hooks; update it to {OLDEST_VERSION} or later"
    );
    Ok(())
}

/// The native installer names the file for its version, and npm puts a manifest above it.
pub(crate) fn version_at(program: &Path, packages: &[&str]) -> Option<String> {
    if program.parent()?.ends_with("claude/versions") {
        return Some(program.file_name()?.to_str()?.into());
    }
    let mut manifests =
        program.ancestors().skip(1).take(2).map(|folder| optional(folder.join("package.json")));
    let manifest = manifests.find(|manifest| packages.iter().any(|package| manifest["name"] == *package))?;
    manifest["version"].as_str().map(Into::into)
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}
