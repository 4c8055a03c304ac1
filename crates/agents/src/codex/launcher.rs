//! npm's `codex` is a Node script that may start the real program as its child. The agent's role is
//! never inherited, so `run` starts that program itself.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use taint_system::process::Environment;

/// The binary that `program` would start, if it is npm's script.
pub fn binary_behind(program: &OsStr, environment: &Environment) -> Option<PathBuf> {
    let script =
        crate::find_program(program, environment).filter(|script| script.ends_with("bin/codex.js"))?;
    let package = script.ancestors().nth(2)?;
    let platform = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let dependency = |folder: &Path| folder.join(format!("node_modules/@openai/codex-linux-{platform}"));
    let binary = format!("vendor/{}-unknown-linux-musl/bin/codex", std::env::consts::ARCH);
    let places = package.ancestors().map(dependency).chain([package.to_owned()]);
    places.map(|place| place.join(&binary)).find(|binary| binary.is_file())
}
