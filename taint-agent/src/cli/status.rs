//! `taint-agent status` and `taint-agent why`

use std::path::Path;

use anyhow::Result;
use taint_rules::State;
use taint_session::notice::allow_command;
use taint_system::text::{list, quoted, shell_word};
use taint_wire::backend::Mechanisms;
use taint_wire::client::Client;
use taint_wire::protocol::{Request, Status};
use taint_wire::session::Report;

use super::{Choice, say, say_json};

#[derive(clap::Args)]
pub struct StatusOptions {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print one short line about the session that this runs in, for an agent's status line
    #[arg(long, conflicts_with = "json")]
    line: bool,
}

#[derive(clap::Args)]
pub struct WhyOptions {
    #[command(flatten)]
    choice: Choice,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn labels(report: &Report) -> String {
    if report.labels.is_empty() { "no label".into() } else { list(&report.labels, ", ") }
}

pub fn status(options: &StatusOptions, socket: Option<&Path>) -> Result<()> {
    if options.line {
        return say(format!("taint-agent: {}", status_line(socket).unwrap_or("not protected".into())));
    }
    let status: Status = Client::connect_or_start(socket)?.call(&Request::Status)?;
    if options.json {
        return say_json(&status);
    }
    if status.sessions.is_empty() {
        return say("No sessions.");
    }
    for report in &status.sessions {
        let Mechanisms { membership, network, credentials, doors } = report.mechanisms;
        say(headline(report))?;
        say(format!("    labels: {}", labels(report)))?;
        say(format!("    backend: {}", report.mechanisms.backend()))?;
        say(format!(
            "    planes: membership {membership}, network {network}, credentials {credentials}, doors {doors}"
        ))?;
        if !report.grants.is_empty() {
            say(format!("    grants: {}", list(&report.grants, ", ")))?;
        }
    }
    Ok(())
}

fn status_line(socket: Option<&Path>) -> Option<String> {
    let mut client = Client::connect(socket).ok()?;
    let session = client.describe().ok()?.inside?;
    let report: Report = client.call(&Request::Why { session: Some(session) }).ok()?;
    Some(if report.state == State::Clean {
        "clean".into()
    } else {
        format!("{} ({})", report.state, labels(&report))
    })
}

fn headline(report: &Report) -> String {
    let mode = if report.audit_only { ", audit only" } else { "" };
    let Report { id, state, preset, pid, .. } = report;
    format!(
        "{id}  {state} ({preset}{mode})  {} (process {pid}) in {}",
        quoted(&report.command),
        quoted(report.workspace.display())
    )
}

pub fn why(options: WhyOptions, socket: Option<&Path>) -> Result<()> {
    let mut client = Client::connect_or_start(socket)?;
    let report: Report = client.call(&Request::Why { session: options.choice.session })?;
    if options.json {
        say_json(&report)
    } else {
        say(explain(&report, super::timeline::lines(&mut client, &report)?))
    }
}

pub fn explain(report: &Report, timeline: Vec<String>) -> String {
    let mut lines = vec![headline(report)];
    lines.extend(report.ended.map(|ended| format!("It ended at {ended}.")));
    lines.push(if report.sources.is_empty() { "\nIt holds no label." } else { "\nLabels" }.into());
    lines.extend(report.sources.iter().map(|source| {
        let call = source.call.as_ref().map(|call| format!(", call {}", quoted(call)));
        format!("  {}  {source}{}", source.at, call.unwrap_or_default())
    }));
    lines.extend((!timeline.is_empty()).then(|| "\nTimeline".into()).into_iter().chain(timeline));
    lines.push(if report.refusals.is_empty() { "\nNothing was refused." } else { "\nRefused" }.into());
    for tally in &report.refusals {
        lines.push(format!("  {}  process {}, {tally}", tally.last, tally.pid));
        let remedy = match report.ended {
            None => allow_command(&report.id, [tally]),
            Some(_) => tally
                .remedy()
                .map(|destination| format!("taint-agent run --allow {} ...", shell_word(destination))),
        };
        lines.extend(remedy.map(|command| format!("      to let it through: {command}")));
    }
    if !report.grants.is_empty() {
        lines.push(format!("\nGranted: {}", list(&report.grants, ", ")));
    }
    if report.ended.is_none() && report.state != State::Clean {
        lines.push(format!("\nIf you trust all that it has read: taint-agent clear --session {}", report.id));
    }
    lines.join("\n")
}
