//! `taint-agent daemon`

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use taint_system::descriptors;
use taint_system::paths::{Paths, own_socket};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::daemon::service;

#[derive(clap::Args)]
pub struct Options {
    /// The cgroup, directly under the root, that holds the sessions; it must start with taint-agent-
    #[arg(long, env = "TAINT_AGENT_CGROUP", value_name = "NAME")]
    cgroup: Option<String>,
    /// How much to log: error, warn, info or debug
    #[arg(long, env = "TAINT_AGENT_LOG", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9754
    #[arg(long, env = "TAINT_AGENT_METRICS", value_name = "ADDRESS")]
    metrics: Option<std::net::SocketAddr>,
    /// Go into the background, and exit when idle
    #[arg(long, hide = true)]
    on_demand: bool,
}

pub fn run(
    Options { cgroup, log_level, metrics, on_demand }: Options,
    socket: Option<&Path>,
) -> Result<ExitCode> {
    if on_demand {
        descriptors::detach()?;
    }
    let level = log_level.unwrap_or(if on_demand { LevelFilter::WARN } else { LevelFilter::INFO });
    let is_under_systemd =
        std::env::var_os("JOURNAL_STREAM").is_some() && std::env::var_os("NOTIFY_SOCKET").is_some();
    let journal = is_under_systemd
        .then(tracing_journald::layer)
        .transpose()?
        .map(|journal| journal.with_field_prefix(Some("TAINT".into())));
    let terminal = journal
        .is_none()
        .then(|| tracing_subscriber::fmt::layer().with_writer(std::io::stderr).fmt_fields(message_only()));
    tracing_subscriber::registry().with(level).with(journal).with(terminal).init();

    let paths = Paths::new(&socket.map_or_else(own_socket, Path::to_owned))?;
    let close_output = || _ = File::create("/dev/null").map(nix::unistd::dup2_stdout);
    match service::run(service::Options { paths, cgroup, on_demand, metrics }, close_output) {
        // The command that started it is reading its output.
        Err(error) if on_demand => super::say(format!("{error:#}")).map(|()| ExitCode::FAILURE),
        served => served.map(|()| ExitCode::SUCCESS),
    }
}

/// An event's fields repeat its message, for the journal's sake.
fn message_only() -> impl for<'a> tracing_subscriber::fmt::FormatFields<'a> + 'static {
    tracing_subscriber::fmt::format::debug_fn(|writer, field, value| {
        if field.name() == "message" { write!(writer, "{value:?}") } else { Ok(()) }
    })
}
