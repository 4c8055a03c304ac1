//! Works out a new session's doors: the built-in table, its policy's paths, and taint-agent's own files.

use std::path::PathBuf;

use taint_agents::setup::Setup;
use taint_policy::Policy;
use taint_policy::doors::Doors;
use taint_reader::Survey;
use taint_system::paths::{Paths, own_binary};
use taint_system::process::{Identity, Process};
use taint_system::user::User;
use taint_wire::protocol::Start;

pub fn doors(
    paths: &Paths,
    user: &User,
    survey: &Survey,
    policy: &Policy,
    publish: &[PathBuf],
    start: &Start,
    launcher: Option<Identity>,
) -> Doors {
    let Survey { inputs, setup, git_redirections, .. } = survey;
    // The hooks run the binary of `run`, which need not be ours.
    let binaries = own_binary().ok().into_iter().chain(launcher.map(|run| Process(run.pid).executable()));
    let own = [&paths.socket, &paths.runtime, &paths.state].map(PathBuf::clone);
    let policies = inputs
        .layers
        .iter()
        .filter(|layer| !layer.path.as_os_str().is_empty())
        .map(|layer| start.folder.join(&layer.path));
    let git = git_redirections.iter().cloned();
    let protected = binaries.chain(own).chain(git).chain(policies).chain(policy.protected().iter().cloned());
    let protected: Vec<_> = protected.filter(|path| path.is_absolute()).collect();

    let mut doors = Doors::new(&user.home, &inputs.workspace, user.uid, &protected, publish);
    survey.worktrees.iter().for_each(|worktree| doors.add_workspace(worktree));
    doors.writable.extend(survey.git_folder.clone().filter(|folder| !folder.starts_with(&inputs.workspace)));

    add_launch(&mut doors, setup, start);
    doors
}

/// Adds what follows from a command's environment and, for an agent, its configuration.
pub fn add_launch(doors: &mut Doors, setup: &Setup, start: &Start) {
    doors.protected.extend(setup.settings.iter().cloned());
    setup.folders.iter().for_each(|folder| doors.add_workspace(folder));
    doors.add_surroundings(&start.environment, &start.folder);
    // That is how hooks and settings are switched off.
    doors.protected.retain(|path| path != "/dev/null");
    doors.mount_points.clone_from(&setup.mount_points);
    doors.server_files = setup.servers.iter().flat_map(|server| server.files.clone()).collect();
    let named = |variable: &str| start.environment.get(variable).map(String::as_str).unwrap_or_default();
    let socket = |text: &str| Some(PathBuf::from(text)).filter(|path| path.is_absolute());
    doors.key_agent_prefixes.extend(socket(named("SSH_AUTH_SOCK")));
    doors.launchers.extend(named("TMUX").split(',').next().and_then(socket));
    for variable in ["DOCKER_HOST", "CONTAINER_HOST"] {
        doors.launchers.extend(named(variable).strip_prefix("unix://").and_then(socket));
    }
    let bus = named("DBUS_SESSION_BUS_ADDRESS").strip_prefix("unix:path=");
    doors.launchers.extend(bus.and_then(|address| socket(address.split(',').next()?)));
}
