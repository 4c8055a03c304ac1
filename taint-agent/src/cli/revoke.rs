//! `taint-agent revoke` and `taint-agent stop`

use std::path::Path;

use anyhow::Result;
use taint_policy::Destination;
use taint_system::text::{list, quoted};
use taint_wire::client::Client;
use taint_wire::protocol::Request;
use taint_wire::session::Report;

use super::allow::absolute;
use super::{Choice, say};

#[derive(clap::Args)]
pub struct Options {
    /// As it was given to `allow`. A host without a port covers each of its ports
    #[arg(value_name = "DEST", required = true)]
    destinations: Vec<Destination>,
    #[command(flatten)]
    choice: Choice,
}

pub fn revoke(options: Options, socket: Option<&Path>) -> Result<()> {
    let destinations = options.destinations.into_iter().map(absolute).collect::<Result<Vec<_>>>()?;
    let names = list(destinations.iter().map(quoted), ", ");
    let report: Report =
        Client::connect(socket)?.call(&Request::Revoke { session: options.choice.session, destinations })?;
    say(format!(
        "Session {} no longer has {names}. If a policy file grants it, later sessions still do.",
        report.id
    ))
}

pub fn stop(choice: Choice, socket: Option<&Path>) -> Result<()> {
    let report: Report = Client::connect(socket)?.call(&Request::Stop { session: choice.session })?;
    say(format!("Session {} has ended.", report.id))
}
