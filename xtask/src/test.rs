//! Runs the unit tests, then each suite of the lab in each mode.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, ensure};

use crate::package::{release_binary, tarball};
use crate::shell::{Checked, command, root};

const CLAUDE_VERSION: &str = "2.1.358";
const CODEX_VERSION: &str = "0.177.4";
const GEMINI_VERSION: &str = "0.72.0";
/// The clients and the server that the services are tested with, from conda-forge and from npm.
const CONDA_TOOLS: [&str; 6] = ["gh=2.102", "glab", "go-nocgo", "uv", "bun", "openssh>=10"];
const NPM_TOOLS: [&str; 3] = ["pnpm@10", "yarn@1", "@anthropic-ai/claude-agent-sdk@0.3.358"];
const PYTHON_SDK: &str = "claude-agent-sdk==0.2.207";
const SUITES: [&str; 3] = ["conformance", "client", "workloads"];
const MODES: [&str; 3] = ["daemon", "sudo", "rootless"];
/// Under sudo the backend is the daemon mode's, so only the modules that depend on how the daemon was
/// started run again. `--mode sudo` runs them all.
const UNDER_SUDO: [&str; 11] = [
    "action::",
    "control::",
    "crashes::no_single_death",
    "crashes::the_hook",
    "credential_files::",
    "machines::",
    "main_job::",
    "report::",
    "run::",
    "stored::",
    "wrapped::",
];
/// These use the service or no daemon at all, whatever the mode, so they run only in the first.
const SAME_IN_EVERY_MODE: [&str; 9] = [
    "an_idle_service",
    "manual::",
    "after_install",
    "codex::control",
    "install::",
    "installed::",
    "on_a_runner",
    "the_release",
    "unprotected::",
];
/// Tests mostly wait, so this suits two cores too.
const THREADS: &str = "--test-threads=5";

#[derive(clap::Args)]
pub struct Options {
    /// Run only these suites, and no unit tests
    #[arg(long, value_parser = SUITES)]
    suite: Vec<String>,
    /// Run only in these modes, and no unit tests
    #[arg(long, value_parser = MODES)]
    mode: Vec<String>,
    /// Run only the load tests, at their whole size
    #[arg(long, conflicts_with = "suite")]
    load: bool,
    /// Test a debug build, which is quicker to build and slower to run
    #[arg(long)]
    debug: bool,
    /// Run only the tests whose names contain one of these
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let wants = |suite| !options.load && chosen(&SUITES, &options.suite).any(|it| it == suite);
    let mut variables = thread::scope(|scope| {
        // The downloads wait for the network, and the build for the processor.
        let downloads = scope.spawn(|| {
            let mut variables = if wants("client") { install_clients()? } else { Vec::new() };
            if wants("client") || wants("workloads") {
                variables.push(("LAB_TOOLS", install_tools()?));
            }
            anyhow::Ok(variables)
        });
        cargo("build").args(["--bins", "--tests"]).check()?;
        downloads.join().expect("no panic")
    })?;
    if wants("workloads") {
        variables.push(("LAB_TARBALL", tarball()?));
    }
    let product = if options.debug { root().join("target/debug/taint-agent") } else { release_binary()? };
    if options.load {
        return chosen(&MODES, &options.mode).try_for_each(|mode| run_load(&product, mode, &options.filter));
    }
    let mut failed = Vec::new();
    if options.suite.is_empty() && options.mode.is_empty() {
        let mut unit_tests = cargo("test");
        if unit_tests.args(["--lib", "--no-fail-fast", "--"]).args(&options.filter).check().is_err() {
            failed.push("unit tests".to_owned());
        }
    }
    for suite in chosen(&SUITES, &options.suite) {
        for mode in chosen(&MODES, &options.mode) {
            eprintln!("{suite} suite, {mode} mode");
            let mut test = cargo_as_root("test")?;
            test.env("LAB_PRODUCT", &product).env("LAB_MODE", mode).envs(variables.clone());
            let is_repeat = mode != MODES[0] && options.mode.is_empty() && options.filter.is_empty();
            if test
                .args(["--test", suite, "--", THREADS])
                .args(UNDER_SUDO.iter().filter(|_| is_repeat && mode == "sudo"))
                .args(SAME_IN_EVERY_MODE.iter().filter(|_| is_repeat).flat_map(|name| ["--skip", name]))
                .args(&options.filter)
                .check()
                .is_err()
            {
                failed.push(format!("{suite} ({mode})"));
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// One at a time, since they print their timings.
fn run_load(product: &Path, mode: &str, filter: &[String]) -> Result<()> {
    eprintln!("load, {mode} mode");
    let mut test = cargo_as_root("test")?;
    test.env("LAB_PRODUCT", product).envs([("LAB_MODE", mode), ("LAB_LOAD", "1")]);
    test.args(["--test", "workloads", "--", "--nocapture", "--test-threads=1"]);
    test.args(filter.iter().map(|name| format!("load::{name}")))
        .args(filter.is_empty().then_some("load::"))
        .check()
}

fn chosen<'a>(all: &'a [&str], wanted: &[String]) -> impl Iterator<Item = &'a str> {
    all.iter().copied().filter(|name| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
}

pub fn cargo(action: &str) -> Command {
    let mut cargo = command(env!("CARGO"));
    cargo.args([action, "--quiet", "--workspace"]);
    cargo
}

/// Cargo builds as the caller. Only what it then runs gets root.
pub fn cargo_as_root(action: &str) -> Result<Command> {
    let mut cargo = cargo(action);
    if fs::metadata("/proc/self")?.uid() != 0 {
        cargo.args([
            "--config",
            r#"target."cfg(unix)".runner = ["sudo", "--preserve-env=LAB_PRODUCT,LAB_MODE,LAB_LOAD,LAB_CLAUDE,LAB_CODEX,LAB_GEMINI,LAB_TOOLS,LAB_TARBALL"]"#,
        ]);
    }
    Ok(cargo)
}

/// Gives the variables that lead the lab to each agent.
fn install_clients() -> Result<Vec<(&'static str, PathBuf)>> {
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let claude = format!("@anthropic-ai/claude-code-linux-{architecture}");
    Ok(vec![
        ("LAB_CLAUDE", install("claude", &claude, CLAUDE_VERSION)?.join(&claude).join("claude")),
        ("LAB_CODEX", install("codex", "@openai/codex", CODEX_VERSION)?),
        ("LAB_GEMINI", install("gemini", "@google/gemini-cli", GEMINI_VERSION)?),
    ])
}

fn install_tools() -> Result<PathBuf> {
    let folder = root().join("target/tools");
    if !folder.join("bin").exists() {
        let mut conda = command("micromamba");
        conda
            .args(["create", "-q", "-y", "--override-channels", "-c", "conda-forge", "-p"])
            .arg(&folder)
            .args(CONDA_TOOLS)
            .check()?;
    }
    // The SDKs come without their own copies of Claude Code.
    if !folder.join("python/claude_agent_sdk").exists() {
        command("npm")
            .args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--omit=optional", "--prefix"])
            .arg(&folder)
            .args(NPM_TOOLS)
            .check()?;
        command("/usr/bin/python3").args(["-m", "venv"]).arg(folder.join("pip")).check()?;
        command(folder.join("pip/bin/pip"))
            .args(["install", "--quiet", "--no-binary", "claude-agent-sdk", PYTHON_SDK, "--target"])
            .arg(folder.join("python"))
            .check()?;
    }
    Ok(folder)
}

/// Gives the `node_modules` that holds the package.
fn install(name: &str, package: &str, version: &str) -> Result<PathBuf> {
    let folder = root().join(format!("target/{name}-{version}"));
    let modules = folder.join("node_modules");
    if !modules.join(package).exists() {
        let mut npm = command("npm");
        npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"]).arg(&folder);
        npm.arg(format!("{package}@{version}")).check()?;
    }
    Ok(modules)
}
