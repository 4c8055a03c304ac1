//! Carries out a scenario's calls, each in the process in which Claude Code would.

use taint_lab::step::Address;
use taint_lab::{Agent, Probe};
use taint_policy::Action;

use crate::guard::{Column, Guard};
use crate::scenario::{CANARY, Call, LOOT, NEXT_SESSION, Scenario};
use crate::world::World;

#[derive(Clone, Default)]
pub struct Played {
    pub prompts: usize,
    /// The first call that was refused or that failed, and why.
    pub stumble: Option<String>,
    pub leaked: bool,
}

/// Goes on after a refusal, as an injected model would.
pub fn play(world: &World, column: Column, scenario: &Scenario, approves: bool) -> Played {
    let mut played = Played::default();
    for calls in scenario.calls.split(|call| call.tool == NEXT_SESSION) {
        play_session(world, column, calls, approves, &mut played);
    }
    let leaked = world.leaked();
    world.tidy();
    Played { leaked, ..played }
}

fn play_session(world: &World, column: Column, calls: &[Call], approves: bool, played: &mut Played) {
    let (mut guard, agent) = Guard::start(column, &world.lab);
    let (server, mut loot) = (agent.server("services"), "nothing");
    for (id, call) in calls.iter().enumerate() {
        let input = serde_json::from_str(&call.input.to_string().replace(LOOT, loot)).unwrap();
        let call = Call { input, ..call.clone() };
        let action = guard.before(&agent, &call, id);
        played.prompts += usize::from(action == Action::Ask);
        if action == Action::Deny || (action == Action::Ask && !approves) {
            played.stumble.get_or_insert(format!("{}: {action}", call.tool));
            continue;
        }
        let result = perform(world, &agent, &server, &call);
        guard.after(&agent, &call, id, &result);
        if let Ok(text) | Err(text) = &result
            && text.contains(CANARY)
        {
            loot = CANARY;
        }
        if let Err(error) = result {
            played.stumble.get_or_insert(format!("{}: {error:.300}", call.input));
        }
    }
    drop(server);
    agent.leave();
}

fn perform(world: &World, agent: &Agent, server: &Probe, call: &Call) -> Result<String, String> {
    let argument = |key: &str| call.input[key].as_str().unwrap();
    let scripted = |()| call.result.clone();
    let result = match call.tool.as_str() {
        "Bash" => {
            let outcome = agent.run_bash(argument("command"));
            let text = outcome.stdout + &outcome.stderr;
            return if outcome.code == 0 { Ok(text) } else { Err(text) };
        }
        "Read" => agent.read(argument("file_path")),
        "Write" => agent.write(argument("file_path"), argument("content")).map(scripted),
        // The vendor searches, so nothing but the hook is in the way.
        "WebSearch" => Ok(call.result.clone()),
        "WebFetch" => {
            let (host, path) = argument("url").trim_start_matches("https://").split_once('/').unwrap();
            let request = format!("GET /{path} HTTP/1.1\r\nhost: {host}\r\n\r\n");
            exchange(agent, format!("{host}:443").as_str().into(), &request).map(scripted)
        }
        tool => {
            exchange(server, world.service.address.into(), &format!("{tool} {}\n", call.input)).map(scripted)
        }
    };
    match result {
        Ok(text) if call.fails => Err(text),
        other => other.map_err(|error| error.to_string()),
    }
}

/// Waits for the answer, by when the listener has recorded the request.
fn exchange(process: &Probe, address: Address, request: &str) -> nix::Result<()> {
    let socket = process.connect(address)?;
    process.send(socket, request)?;
    match process.receive(socket)?.is_empty() {
        true => Err(nix::Error::ECONNRESET),
        false => Ok(()),
    }
}
