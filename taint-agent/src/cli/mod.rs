//! The command line.

mod allow;
mod ask;
mod daemon;
mod demo;
mod doctor;
mod hook;
mod install;
mod labels;
mod log;
mod mcp;
mod policy;
mod report;
mod review;
mod revoke;
mod run;
mod scratch;
mod shell;
mod signer;
mod status;
mod suggest;
mod timeline;
mod top;
mod wide_grants;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use serde::Serialize;
use taint_enforce::probe;
use taint_kernel::fanotify;
use taint_system::launch::OWN_FAILURE;
use taint_system::paths::{SHELL_NAME, SIGNER_NAME, SOCKET_VARIABLE};

/// Keeps a coding agent that has read private data and strangers' text from leaking it
#[derive(Parser)]
#[command(name = "taint-agent", version)]
pub struct Cli {
    /// The daemon's socket
    #[arg(long, global = true, env = SOCKET_VARIABLE, value_name = "PATH", hide_short_help = true)]
    socket: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command as a session
    Run(Box<run::Options>),
    /// List your sessions and their labels
    Status(status::StatusOptions),
    /// Explain a session's labels and refusals, and how to let one through
    Why(status::WhyOptions),
    /// Watch sessions, labels and refusals live, and grant or clear with a key
    Top(top::Options),
    /// Let a restricted session reach one destination or file
    Allow(allow::Options),
    /// Take a grant back from a session, and cut its connections
    Revoke(revoke::Options),
    /// Show what labelled sessions have written in this workspace, and accept it
    Review(review::Options),
    /// End every process of a session
    Stop(Choice),
    /// Print the daemon's metrics in Prometheus's text format
    Metrics,
    /// Add labels to a session
    Label(labels::LabelOptions),
    /// Remove a session's labels
    Clear(labels::ClearOptions),
    /// Sum up the sessions of a CI job
    Report(report::JobOptions),
    /// Show or verify the audit log
    Log(log::Options),
    /// Check, explain, suggest or convert a policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Run a stdio MCP server, hiding the tools that differ from their pins
    Mcp(mcp::Options),
    /// Check the installation, and prove each plane with a live refusal
    Doctor(doctor::Options),
    /// Watch a session get tainted and refused
    Demo,
    /// Answer one hook payload from standard input
    Hook(hook::Options),
    /// Hold sessions and enforce their labels
    Daemon(daemon::Options),
    /// Set up the systemd service, and hook Claude Code, Codex and Gemini CLI
    Install(install::Options),
    /// Undo what install did
    Uninstall(install::Options),
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    #[command(hide = true)]
    Keeper { cgroup: String },
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    Reader,
    #[command(hide = true)]
    Broker,
    #[command(hide = true)]
    Ask,
}

#[derive(clap::Args)]
struct Choice {
    /// The start of a session's id, needed when you have several
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

pub fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let (name, subcommand) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    if Path::new(&name).ends_with(SHELL_NAME) {
        return shell::run(Path::new(&name), &subcommand.to_string_lossy());
    }
    if Path::new(&name).ends_with(SIGNER_NAME) {
        return signer::run();
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // Any lower status could be the command's own.
        Err(error) if subcommand == "run" && error.use_stderr() => {
            return error.print().map_or(ExitCode::FAILURE, |()| OWN_FAILURE.into());
        }
        Err(error) => error.exit(),
    };
    let failure = match cli.command {
        Command::Run(_) => OWN_FAILURE,
        Command::Hook(_) => hook::BLOCK,
        _ => 1,
    };
    dispatch(cli.command, cli.socket.as_deref()).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if failure == 1 && error.is::<ReaderGone>() {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "taint-agent: {error:#}");
        failure.into()
    })
}

fn dispatch(command: Command, socket: Option<&Path>) -> Result<ExitCode> {
    match command {
        Command::Run(options) => return run::run(*options, socket),
        Command::Log(options) => return log::run(options, socket),
        Command::Policy(command) => return policy::run(command, socket),
        Command::Report(options) => return report::run(&options, socket),
        Command::Install(options) => return install::install(&options),
        Command::Mcp(options) => return mcp::run(options),
        Command::Doctor(options) => return doctor::run(&options, socket),
        Command::Daemon(options) => return daemon::run(options, socket),
        Command::Status(options) => status::status(&options, socket),
        Command::Why(options) => status::why(options, socket),
        Command::Allow(options) => allow::run(options, socket),
        Command::Revoke(options) => revoke::revoke(options, socket),
        Command::Review(options) => review::run(&options, socket),
        Command::Stop(choice) => revoke::stop(choice, socket),
        Command::Metrics => doctor::metrics(socket),
        Command::Label(options) => labels::label(options, socket),
        Command::Clear(options) => labels::clear(options, socket),
        Command::Top(options) => top::run(&options, socket),
        Command::Uninstall(options) => install::uninstall(&options),
        Command::Manual { folder } => Ok(clap_mangen::generate_to(Cli::command(), folder)?),
        Command::Demo => demo::run(socket),
        Command::Hook(options) => hook::run(&options, socket),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "taint-agent", &mut script);
            say(String::from_utf8(script)?.trim_end())
        }
        Command::Keeper { cgroup } => fanotify::keeper::run(&cgroup),
        Command::Probe => probe::run(),
        Command::Reader => taint_reader::serve(),
        Command::Ask => ask::run(socket),
        Command::Broker => taint_broker::serve(),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// `println!` that fails, instead of panicking, when the reader has gone.
fn say(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(error).context(ReaderGone),
        written => Ok(written?),
    }
}

#[derive(Debug)]
struct ReaderGone;

impl std::fmt::Display for ReaderGone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("nobody reads the output")
    }
}

fn say_json(value: &impl Serialize) -> Result<()> {
    say(taint_system::text::json(value)?)
}

fn confirm(question: &str) -> Result<()> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(io::stdin().is_terminal() || !answer.is_empty(), "there is nobody to ask: pass --yes");
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
