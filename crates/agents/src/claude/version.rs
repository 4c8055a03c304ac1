//! Refuses a Claude Code that would ignore our hooks and say nothing.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, ensure};
use taint_system::file::read_regular;
use taint_system::process::Environment;

use super::configuration::optional;

/// The first with hooks that take a list of arguments.
pub const OLDEST_VERSION: &str = "2.1.139";

/// The first that takes plugins from a variable.
pub(super) const OLDEST_WRAPPED: &str = "2.1.280";
const VENDORS: [&str; 2] = ["@anthropic-ai/claude-code", "@anthropic-ai/claude-agent-sdk"];

/// Goes by where the program is installed, since starting it to ask would double a launch's time.
pub fn check(program: &OsStr, environment: &Environment, oldest: &str) -> Result<()> {
    let Some(version) =
        crate::find_program(program, environment).and_then(|path| version_at(&path, &VENDORS))
    else {
        return Ok(());
    };
    // The TypeScript SDK's 0.3.N holds Claude Code 2.1.N.
    let found = numbers(&version)
        .map(|found| if let [0, 2 | 3, last] = found[..] { vec![2, 1, last] } else { found });
    ensure!(
        found.is_none() || found >= numbers(oldest),
        "Claude Code {version} cannot run taint-agent's hooks as it is started here; update it to {oldest} or later"
    );
    Ok(())
}

/// The native installer names the file for its version, the Python SDK notes it beside the file, and npm
/// puts a manifest above it. A package's name starts with one of `packages`.
pub(crate) fn version_at(program: &Path, packages: &[&str]) -> Option<String> {
    if program.parent()?.ends_with("claude/versions") {
        return Some(program.file_name()?.to_str()?.into());
    }
    if program.ends_with("_bundled/claude") {
        let note = String::from_utf8(read_regular(&program.with_extension("version"), 4096).ok()?).ok()?;
        return note.split_whitespace().next().map(Into::into);
    }
    let mut manifests =
        program.ancestors().skip(1).take(2).map(|folder| optional(folder.join("package.json")));
    let is_wanted = |name: &str| packages.iter().any(|package| name.starts_with(package));
    let manifest = manifests.find(|manifest| manifest["name"].as_str().is_some_and(is_wanted))?;
    manifest["version"].as_str().map(Into::into)
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copies_in_the_sdks_are_checked_too() {
        let folder = tempfile::tempdir().unwrap();
        let is_taken = |program: &str, note: &str, text: &str| {
            let program = folder.path().join(program);
            std::fs::create_dir_all(program.parent().unwrap()).unwrap();
            std::fs::write(&program, "").and(std::fs::write(program.with_file_name(note), text)).unwrap();
            check(program.as_ref(), &Environment::new(), OLDEST_WRAPPED).is_ok()
        };
        for (last, is_new) in [(279, false), (280, true)] {
            let manifest =
                format!(r#"{{"name": "@anthropic-ai/claude-agent-sdk-linux-x64", "version": "0.3.{last}"}}"#);
            assert_eq!(is_taken("npm/claude", "package.json", &manifest), is_new);
            assert_eq!(
                is_taken("_bundled/claude", "claude.version", &format!("2.1.{last} (Claude Code)")),
                is_new
            );
        }
    }
}
