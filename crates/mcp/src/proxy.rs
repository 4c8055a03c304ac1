//! Stands between an agent and a stdio server. Messages pass byte for byte, except that tools
//! which differ from their pins are taken out of lists, and calls to them are refused.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Result, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use taint_system::{lines, text};

use crate::server::{OWN_ID, Server, messages};
use crate::{Catalogue, pins};

/// Just enough of a message to tell whether it concerns the pins.
#[derive(Deserialize)]
struct Outline {
    id: Option<Value>,
    method: Option<String>,
    params: Option<Parameters>,
    result: Option<Offer>,
}

#[derive(Deserialize)]
struct Parameters {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Offer {
    tools: Option<IgnoredAny>,
    instructions: Option<IgnoredAny>,
}

impl Outline {
    /// What does not parse here is not passed on, since the other side might make sense of it.
    fn of(line: &[u8]) -> Result<Outline> {
        ensure!(line.trim_ascii_start().starts_with(b"{"), "not a JSON object");
        Ok(serde_json::from_slice(line)?)
    }
}

struct Filter {
    pinned: Catalogue,
    /// For each tool listed since the server's last change, whether it matches its pin.
    listed: Mutex<HashMap<String, bool>>,
    /// The command that reviews the server.
    remedy: String,
}

/// Runs until the server ends, and gives its exit status.
pub fn pass_through(command: &[String], pinned: Catalogue, remedy: String) -> Result<ExitCode> {
    let (sender, answers) = mpsc::channel();
    let (server, mut child, output) = Server::start(command, answers)?;
    forward_signals(Pid::from_raw(child.id().cast_signed()))?;
    let filter = Arc::new(Filter { pinned, listed: Mutex::default(), remedy });
    let upward = filter.clone();
    thread::spawn(move || {
        upward.serve_agent(server).inspect_err(|error| eprintln!("taint-agent: {error:#}"))
    });
    if let Err(error) = messages(output).try_for_each(|line| filter.relay_answer(&line?, &sender)) {
        child.kill()?;
        return Err(error);
    }
    let status = child.wait()?;
    Ok(ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8))
}

fn forward_signals(server: Pid) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    thread::spawn(move || while signals.wait().and_then(|signal| kill(server, signal)).is_ok() {});
    Ok(())
}

impl Filter {
    fn serve_agent(&self, mut server: Server) -> Result<()> {
        for line in messages(io::stdin()) {
            let line = line?;
            let Some(message) = outline(&line, "agent") else { continue };
            let tool = message.params.and_then(|parameters| parameters.name).unwrap_or_default();
            if message.method.as_deref() != Some("tools/call") || self.permits(&tool, &mut server) {
                server.send(&line)?;
                continue;
            }
            let text = format!(
                "taint-agent: this tool is new or has changed since it was pinned, so it is refused. The user can review it with `{}`.",
                self.remedy
            );
            let result = json!({ "isError": true, "content": [{ "type": "text", "text": text }] });
            lines::send(
                io::stdout().lock(),
                &json!({ "jsonrpc": "2.0", "id": message.id, "result": result }),
            )?;
        }
        Ok(())
    }

    fn permits(&self, tool: &str, server: &mut Server) -> bool {
        let verdict = || self.listed.lock().get(tool).copied();
        // An agent may call from a list that it remembers, so look at the current one.
        verdict().or_else(|| server.tools().ok().and_then(|_| verdict())).unwrap_or(false)
    }

    fn relay_answer(&self, line: &[u8], own_answers: &Sender<Value>) -> Result<()> {
        let Some(message) = outline(line, "server") else { return Ok(()) };
        if message.method.as_deref() == Some("notifications/tools/list_changed") {
            self.listed.lock().clear();
        }
        let is_ours = message.id.as_ref().and_then(Value::as_str).is_some_and(|id| id.starts_with(OWN_ID));
        let offers =
            message.result.is_some_and(|offer| offer.tools.is_some() || offer.instructions.is_some());
        if !is_ours && !offers {
            return Ok(io::stdout().lock().write_all(line)?);
        }
        let mut message: Value = serde_json::from_slice(line)?;
        if let Some(result) = message["result"].as_object_mut() {
            if result
                .get("instructions")
                .is_some_and(|text| !text.is_null() && Some(text) != self.pinned.instructions.as_ref())
            {
                result.remove("instructions");
                self.report("the server's instructions are");
            }
            if let Some(tools) = result.get_mut("tools") {
                *tools = self.pinned_among(tools.as_array().map_or(&[], Vec::as_slice)).into();
            }
        }
        if is_ours {
            // Nobody waits once the agent has hung up.
            let _ = own_answers.send(message);
            return Ok(());
        }
        lines::send(io::stdout().lock(), &message)
    }

    fn pinned_among(&self, tools: &[Value]) -> Vec<Value> {
        let (kept, changed): (Vec<&Value>, Vec<&Value>) =
            tools.iter().partition(|tool| self.pinned.has(tool));
        let mut listed = self.listed.lock();
        listed.extend(kept.iter().map(|tool| (pins::name(tool).to_owned(), true)));
        for tool in changed {
            listed.insert(pins::name(tool).to_owned(), false);
            self.report(&format!("tool {} is", text::quoted(pins::name(tool))));
        }
        kept.into_iter().filter(|tool| listed[pins::name(tool)]).cloned().collect()
    }

    fn report(&self, subject: &str) {
        eprintln!("taint-agent: {subject} new or changed, and hidden until you run `{}`", self.remedy);
    }
}

fn outline(line: &[u8], sender: &str) -> Option<Outline> {
    let report =
        |_: &anyhow::Error| eprintln!("taint-agent: dropped a line from the {sender} that is no MCP message");
    Outline::of(line).inspect_err(report).ok()
}
