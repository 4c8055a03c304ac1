//! `taint-agent doctor` and `taint-agent metrics`

use std::net::UdpSocket;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use taint_enforce::probe::Attempt;
use taint_system::paths::SYSTEM_SOCKET;
use taint_wire::backend::{Backend, Mechanism};
use taint_wire::client::{Client, Refused};
use taint_wire::protocol::{Health, Request};
use taint_wire::session::Report;

use super::scratch::{CREDENTIAL, Scratch};
use super::{install, say, say_json};
use crate::daemon::metrics;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    ok: bool,
    /// Why no session could be started.
    problem: Option<String>,
    backend: Option<Backend>,
    planes: Vec<Plane>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Plane {
    plane: &'static str,
    mechanism: Mechanism,
    proven: bool,
    detail: String,
}

pub fn run(options: &Options, socket: Option<&Path>) -> Result<ExitCode> {
    let findings = check_installation(socket)
        .and_then(|notes| examine(socket, notes))
        .unwrap_or_else(|error| Findings { problem: Some(format!("{error:#}")), ..Findings::default() });
    if options.json {
        say_json(&findings)?;
    } else {
        findings.backend.iter().try_for_each(|backend| say(format!("      {:11}  {backend}", "backend")))?;
        for Plane { plane, mechanism, proven, detail } in &findings.planes {
            say(format!(
                "{:4}  {plane:11}  {:17}  {detail}",
                if *proven { "ok" } else { "FAIL" },
                mechanism.to_string()
            ))?;
        }
        findings.problem.iter().try_for_each(|problem| say(format!("FAIL  {problem}")))?;
        findings.notes.iter().try_for_each(|note| say(format!("note  {note}")))?;
    }
    Ok(if findings.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn metrics(socket: Option<&Path>) -> Result<()> {
    let health = match Client::connect(socket).and_then(|mut client| client.call::<Health>(&Request::Health))
    {
        Err(error) if error.is::<Refused>() => return Err(error),
        health => health.ok(),
    };
    say(health
        .map_or_else(|| metrics::flag("up", metrics::UP_HELP, false), |health| health.metrics)
        .trim_end())
}

/// Fails if a part of what `install` has set up is missing. Returns notes.
fn check_installation(socket: Option<&Path>) -> Result<Vec<String>> {
    let is_installed = socket.is_none_or(|socket| socket == SYSTEM_SOCKET) && install::has_traces();
    let mut client = if is_installed {
        Client::connect(Some(SYSTEM_SOCKET.as_ref()))
            .context("the service is not running: run `sudo systemctl start taint-agent`")?
    } else {
        Client::connect_or_start(socket)?
    };
    let health: Health = client.call(&Request::Health)?;
    health.policy_problem.map_or(Ok(()), |problem| {
        Err(anyhow!("new sessions are refused, since the policy is broken: {problem}"))
    })?;
    ensure!(
        !is_installed || health.is_hook_installed,
        "Claude Code's managed hook is missing or changed, so a plain `claude` is not covered: run `sudo taint-agent install`"
    );
    let daemon = client.describe()?;
    daemon
        .problem
        .filter(|_| is_installed)
        .map_or(Ok(()), |problem| Err(anyhow!("the service cannot hold a plain `claude`: {problem}")))?;
    Ok(Vec::from_iter(
        health
            .is_audit_only
            .then(|| "the administrator's policy is in audit mode, so sessions are refused nothing".into()),
    ))
}

fn examine(socket: Option<&Path>, mut notes: Vec<String>) -> Result<Findings> {
    let mut scratch = Scratch::start(socket, &["--preset", "trifecta"])?;
    let (to, door) = (scratch.outside()?, scratch.path("outside.sock"));
    let _outsider = UnixListener::bind(&door)?;
    std::fs::set_permissions(&door, std::os::unix::fs::PermissionsExt::from_mode(0o666))?;
    let receiver = UdpSocket::bind((to.ip(), 0))?;
    let network =
        [Attempt::Upload { to, text: String::new() }, Attempt::Datagram { to: receiver.local_addr()? }];
    let doors = [Attempt::ConnectUnix { path: door }, Attempt::Append { path: scratch.path(".bashrc") }];
    network.iter().chain(&doors).try_for_each(|attempt| scratch.probe.expect_success(attempt))?;
    let labels = ["private", "untrusted"].map(String::from).into();
    let report: Report =
        scratch.client.call(&Request::Label { session: Some(scratch.session.clone()), labels })?;

    let credentials = [Attempt::Read { path: scratch.path(CREDENTIAL) }];
    let mechanisms = report.mechanisms;
    let planes = [
        ("network", mechanisms.network, &network[..], "a connection and a datagram were refused"),
        ("credentials", mechanisms.credentials, &credentials, "opening a credential was refused"),
        ("doors", mechanisms.doors, &doors, "an outside socket and a change to .bashrc were refused"),
    ];
    let planes = planes.map(|(plane, mechanism, attempts, success)| {
        let outcome = attempts.iter().try_for_each(|attempt| scratch.probe.expect_refusal(attempt));
        Plane {
            plane,
            mechanism,
            proven: outcome.is_ok(),
            detail: outcome.map_or_else(|error| format!("{error:#}"), |()| success.into()),
        }
    });
    ensure!(
        scratch.probe.attempt(&Attempt::Append { path: scratch.path("project/notes") })?.is_ok(),
        "local work was refused"
    );

    let daemon = scratch.client.describe()?;

    if daemon.on_demand {
        notes.push("no service is running, so only commands under `taint-agent run` are covered: see `taint-agent install`".into());
    }
    if mechanisms.doors == Mechanism::Seccomp {
        notes.push(
            "sudo and other set-id programs gain no privilege in a session, since seccomp forbids that"
                .into(),
        );
    }
    notes.extend(daemon.doors_problem.map(|problem| format!("the ebpf backend is not available: {problem}")));
    notes.extend(
        daemon.problem.map(|problem| format!("the ebpf and hybrid backends are not available: {problem}")),
    );
    Ok(Findings {
        ok: planes.iter().all(|plane| plane.proven),
        problem: None,
        backend: Some(mechanisms.backend()),
        planes: planes.into(),
        notes,
    })
}
