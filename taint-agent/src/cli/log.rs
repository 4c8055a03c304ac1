//! `taint-agent log`

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use taint_system::text::plain;
use taint_system::time::Time;
use taint_wire::audit::{Entry, Filter, Page, Record, Verification};
use taint_wire::client::{Client, Refused};
use taint_wire::protocol::Request;

use super::{say, say_json};

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// Only sessions whose id starts with this
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only these events
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Entry::NAMES))]
    event: Vec<String>,
    /// Only records of the last 10m, 2h, 7days, ...
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only the newest so many records
    #[arg(long, short = 'n', value_name = "COUNT")]
    last: Option<usize>,
    /// Go on printing records as they come
    #[arg(long, short)]
    follow: bool,
    /// Check that no record was edited, removed or reordered
    #[arg(long, conflicts_with_all = ["session", "event", "since", "last", "follow"])]
    verify: bool,
    /// Print the records as they are stored, one a line
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options, socket: Option<&Path>) -> Result<ExitCode> {
    let mut client = Client::connect_or_start(socket)?;
    if options.verify {
        return verify(&client.call::<Vec<Verification>>(&Request::Verify)?, options.json);
    }
    let mut filter = Filter {
        after: 0,
        since: options.since.map(Time::ago),
        session: options.session,
        events: options.event,
        last: options.last,
    };
    loop {
        let request = Request::Log(filter.clone());
        let page: Page = match client.call(&request) {
            Err(error) if options.follow && !error.is::<Refused>() => {
                std::thread::sleep(FOLLOW_PAUSE);
                client = Client::connect(Some(&client.socket)).unwrap_or(client);
                continue;
            }
            page => page.or_else(|_| Client::call_patiently(socket, &request))?,
        };
        for line in page.lines {
            match serde_json::from_str::<Record>(&line) {
                _ if options.json => say(line)?,
                Ok(record) => say(format!("{}  {}  {}", record.time, plain(record.session), record.entry))?,
                Err(_) => say(plain(line))?,
            }
        }
        if !options.follow {
            return Ok(ExitCode::SUCCESS);
        }
        (filter.after, filter.last) = (page.newest, None);
        std::thread::sleep(FOLLOW_PAUSE);
    }
}

fn verify(chains: &[Verification], json: bool) -> Result<ExitCode> {
    if json {
        say_json(&chains)?;
    }
    for Verification { chain, records, last_hash, faults } in chains.iter().filter(|_| !json) {
        say(format!(
            "{chain}: {records} records, {}",
            if faults.is_empty() { format!("intact {}", plain(last_hash)) } else { "NOT intact".into() }
        ))?;
        faults.iter().try_for_each(|fault| say(format!("  {fault}")))?;
    }
    Ok(if chains.iter().all(|chain| chain.faults.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
