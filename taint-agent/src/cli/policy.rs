//! `taint-agent policy`: checks, explains and converts policies.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::unistd::getuid;
use serde_json::Value;
use taint_credentials::{self, SAMPLE_BYTES};
use taint_policy::{
    self, Destination, Explanation, Inputs, Kind, Labels, LayerKind, Machine, Memory, Policy, Preset,
    ToolCall, taintguard,
};
use taint_reader::git::Repositories;
use taint_reader::{Reader, policy_files};
use taint_system::file::Handle;
use taint_system::links::spellings;
use taint_system::process::{Process, own_environment};
use taint_system::text;
use taint_system::user::User;

use super::wide_grants::WideGrants;
use super::{say, say_json};

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Check the policy that a session started here would get
    Check {
        /// A further file, as for `run --policy`
        files: Vec<PathBuf>,
        #[command(flatten)]
        choice: Choice,
    },
    /// Show the rules that match a tool, path or destination, and the verdict
    Explain(Box<Subject>),
    /// Print the grants that would cover the refusals in audit logs
    Suggest {
        /// Files from `taint-agent log --json` [default: this machine's log]
        logs: Vec<PathBuf>,
    },
    /// Print the JSON Schema of policy files, for editors
    Schema,
    /// Convert a TaintGuard policy and print it. What could not be carried goes to standard error
    Import {
        /// TaintGuard's JSON file
        file: PathBuf,
    },
}

/// What `run` would be told.
#[derive(clap::Args)]
pub struct Choice {
    /// The built-in rules to start from
    #[arg(long)]
    preset: Option<Preset>,
    /// A further policy file
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// A task file
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Subject {
    /// A tool's name, such as WebFetch or mcp__gmail__send_message
    #[arg(long, group = "subject", value_name = "NAME")]
    tool: Option<String>,
    /// The tool's arguments
    #[arg(long, conflicts_with_all = ["path", "destination"], value_name = "JSON", value_parser = |json: &str| json.parse::<Value>())]
    input: Option<Value>,
    /// A file
    #[arg(long, group = "subject")]
    path: Option<PathBuf>,
    /// A host, address or socket, as for `allow`
    #[arg(long, group = "subject", value_name = "DEST")]
    destination: Option<Destination>,
    /// The labels held
    #[arg(long, value_delimiter = ',', value_name = "L[,L]")]
    label: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(command: PolicyCommand, socket: Option<&Path>) -> Result<ExitCode> {
    match command {
        PolicyCommand::Check { files, mut choice } => {
            choice.policy.extend(files);
            return check(&choice);
        }
        PolicyCommand::Explain(subject) => explain(&subject)?,
        PolicyCommand::Suggest { logs } => super::suggest::run(&logs, socket)?,
        PolicyCommand::Schema => say(format!("{:#}", taint_policy::schema()))?,
        PolicyCommand::Import { file } => {
            let json = policy_files::layer(LayerKind::Flag, &file)?.text;
            let imported = taintguard::import(&json).with_context(|| text::plain(file.display()))?;
            say(imported.toml.trim_end())?;
            imported.notes.iter().for_each(|note| eprintln!("note: {note}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the warnings, and returns how many there were.
fn load(choice: &Choice) -> Result<(Inputs, Policy, usize)> {
    let home = std::env::home_dir().context("HOME is not set")?;
    let workspace = policy_files::workspace(&std::env::current_dir()?, &home);
    let (mut layers, mut warnings) = policy_files::layers_and_warnings(&home, &workspace)?;
    let files = choice.policy.iter().map(|file| (LayerKind::Flag, file));
    for (kind, file) in files.chain(choice.task.iter().map(|file| (LayerKind::Task, file))) {
        let layer = policy_files::layer(kind, file)?;
        // A file that is a layer already is checked as that layer.
        if kind == LayerKind::Task || layers.iter().all(|other| other.path != layer.path) {
            layers.push(layer);
        }
    }
    let moved_by = taint_policy::moving_variables(&own_environment(), &std::env::current_dir()?);
    let mut inputs = Inputs { preset: choice.preset, home, workspace, layers, moved_by, ..Inputs::default() };
    warnings.extend(Reader::new(&User::of(Process::own(), &own_environment())?).vet_policy(&mut inputs)?);
    let policy = Policy::compile(&inputs)?;
    warnings.extend_from_slice(policy.warnings());
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok((inputs, policy, warnings.len()))
}

/// A warning means that part of a file has no effect or too much, so it fails the check too.
fn check(choice: &Choice) -> Result<ExitCode> {
    let (inputs, policy, mut warnings) = load(choice)?;
    let wide = WideGrants::here(&inputs.home, &inputs.workspace);
    say(format!("preset: {}{}", policy.preset(), if policy.audit_only() { ", audit only" } else { "" }))?;
    say(format!("labels: {}", text::list(policy.labels(), ", ")))?;
    for layer in &inputs.layers {
        say(format!("file: {}", text::plain(layer.path.display())))?;
    }
    for grant in policy.grants(&Labels::new()) {
        say(format!("grant: {}", text::plain(&grant)))?;
        if let Some(what) = wide.opened_by(&grant) {
            eprintln!("warning: {} opens {what}, through which anything can leave", text::quoted(grant));
            warnings += 1;
        }
    }
    Ok(ExitCode::from(u8::from(warnings > 0)))
}

fn explain(subject: &Subject) -> Result<()> {
    let (inputs, policy, _) = load(&subject.choice)?;
    let held_labels: Labels =
        subject.label.iter().map(|name| policy.label(name)).collect::<Result<_, _>>()?;
    let machine = Machine { uid: getuid().as_raw(), spellings, credential };
    let explanation: Explanation = if let Some(destination) = &subject.destination {
        policy.explain_destination(destination, &machine, &held_labels)
    } else if let Some(path) = &subject.path {
        let path = if path.starts_with("~") { path.clone() } else { std::path::absolute(path)? };
        policy.explain_path(&path, &machine, &held_labels)
    } else {
        let input = subject.input.clone().unwrap_or_else(|| serde_json::json!({}));
        let name = subject.tool.as_deref().unwrap_or_default();
        let mut memory = Memory::default();
        memory.saw_git_settings(&taint_reader::git::git_settings(&inputs.workspace).unwrap_or_default());
        policy.explain_call(&ToolCall { name, input: &input }, &held_labels, &memory)
    };
    if subject.json {
        return say_json(&explanation);
    }
    say(format!("state: {} ({})", format!("{:?}", explanation.state).to_lowercase(), policy.preset()))?;
    explanation.findings.iter().map(text::plain).try_for_each(say)?;
    say(format!("verdict: {}", text::plain(explanation.verdict)))?;
    Ok(())
}

/// A file that is missing or cannot be read is judged by its name.
fn credential(policy: &Policy, path: &Path) -> Option<Kind> {
    let candidate = policy.credentials().candidate(path)?;
    let content = Handle::new(path).ok().and_then(|file| file.read_start(SAMPLE_BYTES).ok());
    let Some(content) = content else { return candidate.by_name() };
    candidate.settle(&content, Repositories::default().tracks(path, None))
}
