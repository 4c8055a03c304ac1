//! `taint-agent mcp`: runs a stdio MCP server behind its pins, and records them.

use std::process::ExitCode;

use anyhow::{Context, Result};
use taint_mcp::{self, PinFile};
use taint_system::text;

use super::{confirm, say};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Options {
    #[command(subcommand)]
    review: Option<Review>,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Review {
    /// Show how a server's tools differ from their pins, and pin them as they are now
    Pin {
        /// Accept changes without asking
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Only show the differences. Exits with 1 if there are any
    Diff(Server),
}

#[derive(clap::Args)]
struct Server {
    /// Keep the pins under this name, so that they outlast a change to the command
    #[arg(long)]
    name: Option<String>,
    /// The server's command
    #[arg(last = true, required = true, value_name = "SERVER")]
    command: Vec<String>,
}

impl Server {
    fn pins(&self) -> Result<PinFile> {
        let home = std::env::home_dir().context("HOME is not set")?;
        PinFile::new(&home, self.name.as_deref(), &self.command)
    }
}

pub fn run(options: Options) -> Result<ExitCode> {
    match options.review {
        None => {
            let server = options.server;
            let pinned = server.pins()?.read()?;
            // The model gets to see this, and a server's arguments may hold its credentials.
            let name = server.name.map(|name| format!(" --name {name}")).unwrap_or_default();
            taint_mcp::pass_through(
                &server.command,
                pinned,
                format!("taint-agent mcp pin{name} -- SERVER..."),
            )
        }
        Some(Review::Diff(server)) => {
            let changes = taint_mcp::catalogue(&server.command)?.changes_since(&server.pins()?.read()?);
            changes.lines().try_for_each(say)?;
            Ok(ExitCode::from(u8::from(!changes.is_empty())))
        }
        Some(Review::Pin { yes, server }) => pin(&server, yes).map(|()| ExitCode::SUCCESS),
    }
}

fn pin(server: &Server, yes: bool) -> Result<()> {
    let file = server.pins()?;
    let (pinned, current) = (file.read()?, taint_mcp::catalogue(&server.command)?);
    current.changes_since(&pinned).lines().try_for_each(say)?;
    if current != pinned && file.path().exists() && !yes {
        confirm("Pin these changes?")?;
    }
    file.write(&current)?;
    say(format!("Pinned {} tools in {}", current.tool_count(), text::plain(file.path().display())))
}
