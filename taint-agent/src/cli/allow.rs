//! `taint-agent allow`

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use taint_policy::Destination;
use taint_reader::lasting_grants::remember;
use taint_reader::policy_files;
use taint_wire::question::{self, Question, Response};

use taint_system::process::own_environment;
use taint_system::text::{list, quoted, shell_word};
use taint_system::time::Time;
use taint_system::user::User;
use taint_wire::client::Client;
use taint_wire::protocol::{Request, Status};
use taint_wire::session::{Report, Tally};

use super::wide_grants::WideGrants;
use super::{Choice, confirm, say};

/// Refusals this close together are taken for one command's.
const SAME_COMMAND: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// host[:port], *.domain, an address or CIDR, unix:PATH, file:PATH, write:PATH, listen:PORT, package:NAME, origin:ACT or tool:NAME
    #[arg(value_name = "DEST", required_unless_present = "last")]
    destinations: Vec<Destination>,
    /// What the last refused program wanted; shows it and asks
    #[arg(long, conflicts_with = "destinations")]
    last: bool,
    /// End the grant after 30s, 10m, 2h, ... [default: with the session]
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Also for later sessions in the session's project, or else this folder's: adds it to your own policy file
    #[arg(long, conflicts_with = "duration")]
    always: bool,
    #[command(flatten)]
    choice: Choice,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn run(options: Options, socket: Option<&Path>) -> Result<()> {
    let mut client = Client::connect_or_start(socket)?;
    let inside = client.describe()?.inside;
    ensure!(inside.is_none(), "only a person outside every session can do that: use another terminal");
    let mut session = options.choice.session;
    let mut destinations = options.destinations.into_iter().map(absolute).collect::<Result<Vec<_>>>()?;
    if options.last && options.duration.is_none() {
        let mut waiting: Vec<Question> = client.call(&Request::Questions { is_watcher: false })?;
        waiting.retain(|question| question.session.starts_with(session.as_deref().unwrap_or_default()));
        if let Some(question) = waiting.pop() {
            return answer(&mut client, question, options.always, options.yes);
        }
    }
    // Listing the sessions waits for each of them, and one may be busy.
    let needs_list = options.last || options.always;
    let mut running = if needs_list { client.call::<Status>(&Request::Status)?.sessions } else { Vec::new() };
    running.retain(|report| report.id.starts_with(session.as_deref().unwrap_or_default()));
    if options.last {
        let report = running
            .iter()
            .max_by_key(|report| wishes(report).first().map(|(tally, _)| tally.last))
            .context("you have no running session")?;
        let (mut wishes, wide) =
            (wishes(report), WideGrants::here(&std::env::home_dir().unwrap_or_default(), &report.workspace));
        wishes.retain(|(_, destination)| wide.opened_by(destination).is_none());
        ensure!(!wishes.is_empty(), "nothing has been refused that a grant would let through");
        eprintln!(
            "Session {} ({}) holds {}.",
            report.id,
            quoted(&report.command),
            list(&report.sources, "; ")
        );
        wishes.iter().for_each(|(tally, _)| eprintln!("  {tally}"));
        destinations = wishes.into_iter().map(|(_, destination)| destination).collect();
        if !options.yes {
            confirm(&format!(
                "Any of its commands could send what it has read there. Allow {}?",
                list(destinations.iter().map(quoted), ", ")
            ))?;
        }
        session = Some(report.id.clone());
    }

    let names = list(destinations.iter().map(quoted), ", ");
    let mut grant = |session| {
        let (destinations, duration) = (destinations.clone(), options.duration);
        let report: Report = client.call(&Request::Allow { session, destinations, duration })?;
        let end = duration.map_or("until it ends".into(), |duration| {
            format!("for {}", humantime::format_duration(duration))
        });
        say(format!("Session {} may use {names} {end}.", report.id)).map(|()| report.workspace)
    };
    if !options.always {
        return grant(session).map(drop);
    }
    let sudoer = User::behind_sudo(&own_environment())?.map(|(user, _)| user);
    let home = sudoer
        .as_ref()
        .map(|user| user.home.clone())
        .or_else(std::env::home_dir)
        .context("HOME is not set")?;
    let project = if session.is_some() {
        grant(session)?
    } else {
        let project = policy_files::workspace(&std::env::current_dir()?, &home);
        for report in running.into_iter().filter(|report| report.workspace == project) {
            grant(Some(report.id))?;
        }
        project
    };
    sudoer.as_ref().map(User::assume).transpose()?;
    remember(&home, &project, &destinations, None)?;
    let policy = taint_system::paths::user_policy(&home);
    say(format!("Later sessions in {} may use {names}: see {}.", quoted(project.display()), policy.display()))
}

fn answer(client: &mut Client, question: Question, always: bool, yes: bool) -> Result<()> {
    let wanted = if always { question::Choice::Always } else { question::Choice::Session };
    let choice = if question.choices.contains(&wanted) { wanted } else { question.choices[0] };
    eprintln!("{}", question.text);
    let mut typed = String::new();
    match &question.to_type {
        Some(text) => {
            ensure!(
                !yes,
                "--yes cannot answer this one: name the destination, as in `taint-agent allow {}`",
                shell_word(text)
            );
            eprint!("Whatever it has read could leave that way. To allow it, type {text}: ");
            std::io::stdin().read_line(&mut typed)?;
            ensure!(typed.trim() == text, "nothing was changed");
        }
        None if !yes => confirm(&format!("Allow it: {}?", choice.to_string().to_lowercase()))?,
        None => {}
    }
    let response = Response { id: question.id, choice, typed };
    client.call(&Request::Answer { session: Some(question.session), response })
}

pub fn absolute(destination: Destination) -> Result<Destination> {
    let resolve = |path: &Path| match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().map(|home| home.join(rest)).context("HOME is not set"),
        Err(_) => Ok(std::path::absolute(path)?),
    };
    Ok(match destination {
        Destination::File(path) => Destination::File(resolve(&path)?),
        Destination::Write(path) => Destination::Write(resolve(&path)?),
        Destination::Unix(path) if !path.as_os_str().as_encoded_bytes().starts_with(b"@") => {
            Destination::Unix(resolve(&path)?)
        }
        other => other,
    })
}

/// What the last refused program wanted and does not have yet, the latest first.
pub fn wishes(report: &Report) -> Vec<(&Tally, Destination)> {
    let grantable = report
        .refusals
        .iter()
        .rev()
        .filter(|tally| !tally.is_routine())
        .filter_map(|tally| Some((tally, tally.remedy()?)));
    let mut open: Vec<_> = grantable
        .filter(|(_, destination)| report.grants.iter().all(|grant| !grant.destination.includes(destination)))
        .collect();
    if let Some(&(last, _)) = open.first() {
        open.retain(|(tally, _)| tally.pid == last.pid && Time::within(tally.last, last.last, SAME_COMMAND));
    }
    open
}
