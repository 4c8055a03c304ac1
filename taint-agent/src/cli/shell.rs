//! The binary as an agent's shell prefix.

use std::path::Path;
use std::process::ExitCode;

use crate::client::{Client, Refused};
use crate::enforce::{Mechanism, Mechanisms, landlock};
use crate::hook::Agent;
use crate::hook::claude::shell;
use crate::paths::socket_of_shell_prefix;
use crate::policy::{Role, State};
use crate::protocol::{Launch, Request};
use crate::system::launch::{OWN_FAILURE, execute};

pub fn run(own_path: &Path, line: &str) -> ExitCode {
    let is_command = shell::is_command();
    let asked = Client::connect(Some(&socket_of_shell_prefix(own_path)))
        .and_then(|mut client| client.call(&Request::Launch { is_command }));
    let Launch { role, state, mechanisms } = match asked {
        Ok(launch) => launch,
        Err(error) if error.is::<Refused>() => {
            eprintln!("taint-agent: {error:#}");
            return OWN_FAILURE.into();
        }
        // The agent's own sandbox forbids Unix sockets. The hook has judged the call already.
        Err(_) => Launch { role: Role::Tool, state: State::Guarded, mechanisms: Mechanisms::default() },
    };
    let mut command = shell::command(line, role);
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
    execute(&mut command).into()
}
