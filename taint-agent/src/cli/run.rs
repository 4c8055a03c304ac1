//! `taint-agent run`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, bail, ensure};
use nix::poll::PollTimeout;
use taint_agents::{Agent, Wiring, texts};
use taint_policy::{Destination, Label, Layer, LayerKind, Preset};
use taint_reader::policy_files;
use taint_seccomp::Supervision;
use taint_services::settings::Settings;
use taint_services::stand_ins;
use taint_system::file::random_number;
use taint_system::landlock;
use taint_system::launch::{Launched, Supervise, execute};
use taint_system::paths::{self, SOCKET_VARIABLE};
use taint_system::process::{Environment, Process, own_environment};
use taint_system::user::User;
use taint_wire::backend::{Mechanism, Scope};
use taint_wire::client::{Client, Refused};
use taint_wire::protocol::{Description, Request, Start, Started, UNWATCHABLE};
use taint_wire::session::Report;
use taint_wire::work::{Unreviewed, summary};

use super::report;

const RECONNECT_MILLISECONDS: u16 = 50;

#[derive(clap::Args)]
pub struct Options {
    /// The built-in policy [default: trifecta, or strict for a headless agent]
    #[arg(long)]
    preset: Option<Preset>,
    /// A further policy file
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// A task file: the only tools that the agent may use, and the legs that it is granted
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
    /// Labels to start with
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<String>,
    /// Stays open when restricted: host[:port], *.domain, an address or CIDR, unix:PATH, file:PATH, write:PATH, listen:PORT, package:NAME, origin:push, origin:pr or origin:comment
    #[arg(long, value_name = "DEST")]
    allow: Vec<Destination>,
    /// Record what would be refused, and refuse nothing
    #[arg(long)]
    audit_only: bool,
    /// What enforces the session
    #[arg(long, value_enum, default_value_t)]
    backend: BackendChoice,
    /// Treat the command as this agent, whatever its name
    #[arg(long)]
    agent: Option<Agent>,
    /// The command is your own program, which starts an agent. Needed only with --label or unreviewed files
    #[arg(long, conflicts_with = "agent")]
    starts_agent: bool,
    #[command(flatten)]
    report: report::Options,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum BackendChoice {
    /// The strongest that the daemon has
    #[default]
    Auto,
    /// The ebpf backend, or else the hybrid one. Both need root
    Ebpf,
    /// A supervisor that needs no privilege
    Seccomp,
}

impl BackendChoice {
    /// What is left for a seccomp supervisor to hold.
    fn scope(self, daemon: &Description) -> Result<Option<Scope>> {
        Ok(match (self, &daemon.problem) {
            (Self::Ebpf, Some(problem)) => bail!("the eBPF backend cannot be used: {problem}"),
            (Self::Seccomp, _) | (Self::Auto, Some(_)) => Some(Scope::Everything),
            _ if daemon.mechanisms.doors != Mechanism::None => None,
            // Without them, only a supervisor that sees every open keeps tools out of other processes.
            (Self::Auto, None) if !landlock::has_scopes() => Some(Scope::Everything),
            (_, None) => Some(Scope::Doors),
        })
    }
}

pub fn run(options: Options, socket: Option<&Path>) -> Result<ExitCode> {
    let mut environment = own_environment();
    let (user, users_variables) = User::behind_sudo(&environment)?.unzip();
    environment.extend(users_variables.into_iter().flatten());
    let policies = options.policy.iter().map(|path| policy_files::layer(LayerKind::Flag, path));
    let task = options.task.iter().map(|path| policy_files::layer(LayerKind::Task, path));
    let layers: Vec<_> = policies.chain(task).collect::<Result<_>>()?;
    let is_ordinary_user = user.is_some() || !nix::unistd::geteuid().is_root();
    match launch(&options, socket, user.as_ref(), environment.clone(), layers.clone()) {
        // Only the user can see into their own FUSE mount, or an NFS share that squashes root.
        Err(error)
            if error.to_string().starts_with(UNWATCHABLE)
                && is_ordinary_user
                && options.backend != BackendChoice::Ebpf =>
        {
            eprintln!(
                "taint-agent: {error}\ntaint-agent: this session has a daemon of its own, so the service does not list or log it"
            );
            user.iter().try_for_each(User::assume_for_good)?;
            launch(&options, Some(&paths::own_socket()), None, environment, layers)
        }
        launched => launched,
    }
}

fn launch(
    options: &Options,
    socket: Option<&Path>,
    user: Option<&User>,
    mut environment: Environment,
    layers: Vec<Layer>,
) -> Result<ExitCode> {
    let (mut client, daemon) = reach_daemon(socket)?;
    environment.insert(SOCKET_VARIABLE.into(), client.socket.display().to_string());
    let mut arguments = options.command.clone();
    let agent = options.agent.or_else(|| Agent::started_by(&arguments[0].to_string_lossy()));
    let shell = paths::shell_prefix(&client.socket);
    // The service's binary, so that the hooks equal those that `install` has written.
    let binary = if daemon.on_demand { paths::own_binary()? } else { shell.read_link()? };
    let wiring = Wiring { binary: &binary, socket: &client.socket, shell: &shell };
    let mut wire = || match agent {
        Some(agent) => agent.wire(&mut arguments, &mut environment, &wiring),
        None if daemon.inside.is_some() => Ok(()),
        None => taint_agents::wrappers::wire(&arguments, &mut environment, &wiring),
    };
    match &user {
        Some(user) => user.with_rights(wire)?,
        None => wire()?,
    }
    let mut command = command(&arguments, &environment);
    if let Some(session) = &daemon.inside {
        return join(&mut client, session, options, &mut command);
    }
    let outputs =
        user.map_or_else(|| options.report.open(), |user| user.with_rights(|| options.report.open()))?;

    let arguments = texts(&arguments);
    // Claude Code's commands get these from the shell prefix, and only once they need them.
    let stand_ins = daemon.stand_ins.as_ref().filter(|_| agent != Some(Agent::Claude)).map(|parent| {
        let number = random_number();
        lead_to_stand_ins(&mut command, stand_ins::folder(parent, number), user, &environment)
            .map(|()| number)
    });
    let stand_ins = stand_ins.transpose()?;
    let supervised = options.backend.scope(&daemon)?;
    let supervision = supervised.map(|scope| Supervision {
        scope,
        has_agent: agent.is_some(),
        socket: client.socket.clone(),
    });
    let supervise =
        supervision.map(|supervision| move |command: &mut Command, gate| supervision.run(command, gate));
    let mut launched = Launched::paused(&mut command, user, supervise.as_ref().map(|run| run as Supervise))?;
    let started = client.call::<Started>(&Request::Start(Box::new(Start {
        pid: launched.pid.as_raw().cast_unsigned(),
        supervised,
        headless: agent.is_some_and(|agent| agent.is_headless(&arguments, io::stdout().is_terminal())),
        arguments,
        environment,
        folder: std::env::current_dir()?,
        agent,
        starts_agent: options.starts_agent,
        preset: options.preset,
        audit_only: options.audit_only,
        allow: options.allow.clone(),
        layers,
        labels: options.label.clone(),
        stand_ins,
        is_rehearsal: false,
    })));
    let started = match started {
        Ok(started) => started,
        Err(error) => return launched.abandon().and(Err(error)),
    };
    started.warnings.iter().for_each(|warning| eprintln!("taint-agent: warning: {warning}"));
    launched.release()?;

    let socket = client.socket.clone();
    let (status, client) = wait(&launched, client, daemon.on_demand)?;
    let why = Request::Why { session: Some(started.session) };
    let report = client
        .and_then(|mut client| client.call::<Report>(&why).ok())
        .map_or_else(|| last_word(&socket, daemon.on_demand, &why), Ok);
    if let Ok(report) = &report
        && report.labels.contains(&Label::UNTRUSTED)
    {
        tell_of_unreviewed(&socket, report);
    }
    options.report.conclude(outputs, report.map(|report| vec![report]), status)
}

fn tell_of_unreviewed(socket: &Path, report: &Report) {
    let request = Request::Review { folder: report.workspace.clone(), accept: None };
    let files: Vec<Unreviewed> =
        Client::connect(Some(socket)).and_then(|mut client| client.call(&request)).unwrap_or_default();
    if !files.is_empty() {
        eprintln!(
            "taint-agent: {} will label later sessions here. `taint-agent review` shows them",
            summary(&files, &report.workspace)
        );
    }
}

fn reach_daemon(socket: Option<&Path>) -> Result<(Client, Description)> {
    let attempt = || {
        let mut client = Client::connect_or_start(socket)?;
        client.call(&Request::Describe { will_start: true }).map(|description| (client, description))
    };
    // A daemon on demand may have been just exiting.
    attempt().or_else(|error| if error.is::<Refused>() { Err(error) } else { attempt() })
}

/// Sets only what has changed, since other variables need not be UTF-8.
fn command(arguments: &[OsString], environment: &Environment) -> Command {
    let inherited = own_environment();
    let mut command = Command::new(&arguments[0]);
    command
        .args(&arguments[1..])
        .envs(environment.iter().filter(|(name, value)| inherited.get(*name) != Some(value)));
    command
}

fn lead_to_stand_ins(
    command: &mut Command,
    folder: PathBuf,
    user: Option<&User>,
    environment: &Environment,
) -> Result<()> {
    let own_user = User::of(Process::own(), environment)?;
    let user = user.unwrap_or(&own_user);
    let settings = Settings {
        home: user.home.clone(),
        workspace: std::env::current_dir()?,
        environment: environment.clone(),
    };
    command.envs(user.with_rights(|| stand_ins::plan(&settings, folder)).variables(environment));
    Ok(())
}

/// Inside a session, the command becomes one more of its tool processes.
fn join(client: &mut Client, session: &str, options: &Options, command: &mut Command) -> Result<ExitCode> {
    let wants_its_own = options.preset.is_some()
        || !options.policy.is_empty()
        || options.task.is_some()
        || !options.allow.is_empty()
        || options.audit_only
        || options.report.is_wanted();
    ensure!(
        !wants_its_own,
        "this is inside session {session}, whose policy holds here too: only --label can be given"
    );
    client.call::<Report>(&Request::Label { session: None, labels: options.label.clone() })?;
    Ok(execute(command).into())
}

/// Waits for the command. If our own daemon dies meanwhile, starts another, which adopts the session.
fn wait(launched: &Launched, client: Client, on_demand: bool) -> Result<(u8, Option<Client>)> {
    let socket = client.socket.clone();
    let mut client = Some(client).filter(|_| on_demand);
    loop {
        let timeout =
            if client.is_none() && on_demand { RECONNECT_MILLISECONDS.into() } else { PollTimeout::NONE };
        if let Some(status) = launched.wait(client.as_ref().map(AsFd::as_fd), timeout)? {
            return Ok((status, client));
        }
        client = Client::connect_or_start(Some(&socket)).ok();
    }
}

fn last_word(socket: &Path, on_demand: bool, why: &Request) -> Result<Report> {
    if on_demand {
        Client::connect_or_start(Some(socket))?;
    }
    Client::call_patiently(Some(socket), why)
}
