//! `taint-agent hook`

use std::path::Path;

use anyhow::{Context, Result};
use taint_agents::claude::standby;
use taint_agents::event::{Answer, Event, HookReport};
use taint_agents::{Agent, parse_json};
use taint_system::file::read_bounded;
use taint_system::paths;
use taint_wire::client::{Client, Refused};
use taint_wire::protocol::Request;
use taint_wire::question::ANSWER_PAUSE;

/// The exit status with which every known agent holds a tool call back.
pub const BLOCK: u8 = 2;
const LARGEST_PAYLOAD: u64 = 256 << 20;

const DAEMON_DOWN: &str = "tool calls are blocked while the daemon is down. Start it with `sudo systemctl start taint-agent`, or start the agent anew with `taint-agent run`";

#[derive(clap::Args)]
pub struct Options {
    /// Whose payload it is
    #[arg(long, default_value_t)]
    agent: Agent,
    /// Do nothing if the agent has the usual hook too
    #[arg(long, hide = true)]
    standby: bool,
}

pub fn run(&Options { agent, standby }: &Options, socket: Option<&Path>) -> Result<()> {
    if standby && !standby::is_needed() {
        // The agent takes an unread payload for a failure.
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
        return super::say("{}");
    }
    let give_up = |_: &anyhow::Error| {
        // It may have been a tool's result, so the daemon adds what the running calls would have.
        let report = HookReport {
            agent,
            conversation: None,
            transcript: None,
            folder: Default::default(),
            event: Event::Unreadable,
        };
        let _ = Client::call_patiently::<Answer>(socket, &Request::Hook(report));
    };
    let (event_name, report) = read(agent).context("cannot use the hook payload").inspect_err(give_up)?;
    let is_start = matches!(report.event, Event::Start { .. });
    let is_result = matches!(report.event, Event::AfterTool { .. });
    let request = Request::Hook(report);
    let answer = loop {
        let answer: Answer = Client::call_patiently(socket, &request)
            .inspect_err(|error| {
                if is_result && error.is::<Refused>() {
                    give_up(error);
                }
            })
            .map_err(|error| if error.is::<Refused>() { error } else { error.context(DAEMON_DOWN) })?;
        if !answer.is_waiting {
            break answer;
        }
        std::thread::sleep(ANSWER_PAUSE);
    };
    if is_start {
        agent.session_starts(&paths::shell_prefix(&Client::connect(socket)?.socket))?;
    }
    super::say(agent.render(&event_name, &answer))
}

fn read(agent: Agent) -> Result<(String, HookReport)> {
    let payload =
        parse_json(&read_bounded(std::io::stdin().lock(), LARGEST_PAYLOAD)?).context("it is not JSON")?;
    let event_name = payload
        .get("hook_event_name")
        .and_then(|name| name.as_str())
        .context("it has no hook_event_name")?
        .to_owned();
    Ok((event_name, agent.parse(payload)?))
}
