//! `taint-agent label` and `taint-agent clear`

use std::path::Path;

use anyhow::Result;
use taint_system::text::{list, quoted};
use taint_wire::client::Client;
use taint_wire::protocol::Request;
use taint_wire::session::Report;

use super::{Choice, confirm, say, status};

#[derive(clap::Args)]
pub struct LabelOptions {
    /// private, untrusted, secret, or a label that a policy declares
    #[arg(required = true, value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct ClearOptions {
    /// The labels to remove [default: all]
    #[arg(value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<String>,
    #[command(flatten)]
    choice: Choice,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

/// Succeeds only once the labels are enforced.
pub fn label(LabelOptions { labels, choice }: LabelOptions, socket: Option<&Path>) -> Result<()> {
    Client::call_patiently::<Report>(socket, &Request::Label { session: choice.session, labels }).map(drop)
}

pub fn clear(ClearOptions { labels, choice, yes }: ClearOptions, socket: Option<&Path>) -> Result<()> {
    let mut client = Client::connect_or_start(socket)?;
    let (mut session, mut labels) = (choice.session, labels);
    if !yes {
        let report: Report = client.call(&Request::Why { session })?;
        eprintln!(
            "Session {} ({}) holds:\n{}",
            report.id,
            quoted(&report.command),
            list(report.sources.iter().map(|source| format!("  {source}")), "\n")
        );
        confirm("The model still remembers what it has read, and its processes still run. Clear?")?;
        // Only what was shown: a label may have arrived while the question was open.
        if labels.is_empty() {
            labels = report.labels.iter().map(ToString::to_string).collect();
            anyhow::ensure!(!labels.is_empty(), "there was nothing to clear");
        }
        session = Some(report.id);
    }
    let report: Report = client.call(&Request::Clear { session, labels })?;
    say(format!("Session {} is {}, with {}.", report.id, report.state, status::labels(&report)))
}
