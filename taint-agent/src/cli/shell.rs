//! The binary as an agent's shell prefix.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{RecvFlags, recv};
use taint_agents::claude::shell;
use taint_agents::{Agent, is_hook_command};
use taint_rules::{Role, State};
use taint_seccomp::Supervision;
use taint_system::landlock;
use taint_system::launch::{Launched, OWN_FAILURE, execute};
use taint_system::paths::socket_of_shell_prefix;
use taint_system::process::own_environment;
use taint_wire::backend::{Mechanism, Mechanisms, Scope};
use taint_wire::client::{Client, Refused};
use taint_wire::protocol::{Launch, Request};

pub fn run(own_path: &Path, line: &str) -> ExitCode {
    let is_command = shell::is_command();
    let asked = Client::connect(Some(&socket_of_shell_prefix(own_path))).and_then(|mut client| {
        let launch: Launch = client.call(&Request::Launch { is_command, speaks_mcp: false })?;
        match launch.may_be_server && has_mcp_request() {
            true => client.call(&Request::Launch { is_command, speaks_mcp: true }),
            false => Ok(launch),
        }
    });
    let Launch { role, state, mechanisms, stand_ins, .. } = match asked {
        Ok(launch) => launch,
        Err(error) if error.is::<Refused>() => {
            eprintln!("taint-agent: {error:#}");
            return OWN_FAILURE.into();
        }
        // The agent's own sandbox forbids Unix sockets. The hook has judged the call already.
        Err(_) => Launch {
            role: Role::Tool,
            state: State::Guarded,
            mechanisms: Mechanisms::default(),
            stand_ins: Default::default(),
            may_be_server: false,
        },
    };
    let needs_supervisor = role == Role::Tool
        && state != State::Clean
        && mechanisms.doors == Mechanism::None
        && mechanisms.membership == Mechanism::Cgroup
        && !is_hook_command(&["sh", "-c", line].map(String::from));
    let mut command = shell::command(line, role);
    command.envs(stand_ins.variables(&own_environment()));
    if is_command && role == Role::Tool && state != State::Clean {
        Agent::Claude.keys().into_iter().for_each(|name| _ = command.env_remove(name));
    }
    // A supervisor sees to this itself wherever Landlock has scopes.
    let is_unwatched = mechanisms.credentials == Mechanism::Fanotify
        && (mechanisms.doors == Mechanism::None
            || mechanisms.doors == Mechanism::Seccomp && !landlock::has_scopes());
    if role == Role::Tool
        && state != State::Clean
        && is_unwatched
        && let Err(error) = landlock::enter()
    {
        eprintln!(
            "taint-agent: cannot keep the command out of other processes: {error:#}. Try `run --backend seccomp`"
        );
        return OWN_FAILURE.into();
    }
    if !needs_supervisor {
        return execute(&mut command).into();
    }
    supervise(&mut command, socket_of_shell_prefix(own_path))
        .unwrap_or_else(|error| {
            eprintln!("taint-agent: {error:#}");
            OWN_FAILURE
        })
        .into()
}

/// Tells a server from a hook by what the agent sends it first, and leaves that unread.
fn has_mcp_request() -> bool {
    const PATIENCE_MILLISECONDS: u16 = 5000;
    let (input, mut start) = (std::io::stdin(), [0; 4096]);
    let _ = poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PATIENCE_MILLISECONDS);
    let length =
        recv(&input, &mut start, RecvFlags::PEEK | RecvFlags::DONTWAIT).map_or(0, |(length, _)| length);
    let first =
        serde_json::Deserializer::from_slice(&start[..length]).into_iter::<serde_json::Value>().next();
    matches!(first, Some(Ok(message)) if message["jsonrpc"] == "2.0")
}

/// Runs the command below a supervisor of its own, which holds the doors.
fn supervise(command: &mut Command, socket: PathBuf) -> Result<u8> {
    let supervision = Supervision { scope: Scope::Doors, has_agent: false, socket };
    let mut launched =
        Launched::paused(command, None, Some(&|command, gate| supervision.run(command, gate)))?;
    launched.release()?;
    launched.wait(None, PollTimeout::NONE)?.context("the command was lost")
}
