//! `taint-agent policy suggest`: turns audit logs into the narrowest grants that cover their refusals.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use taint_policy::{Destination, Labels};
use taint_system::text::{list, plain, quoted};
use taint_wire::audit::{Entry, Filter, Page, Record};
use taint_wire::client::Client;
use taint_wire::protocol::Request;
use taint_wire::refusal::program;

use super::say;
use super::wide_grants::WideGrants;

const MOST_NAMED: usize = 5;

/// A machine's name and a session's id.
type SessionKey = (String, String);

#[derive(Default)]
struct Need {
    grant: Option<Destination>,
    count: u64,
    sessions: BTreeSet<SessionKey>,
    programs: BTreeSet<String>,
    /// All that were held at any of the refusals. None once one session's are not known.
    labels: Option<Labels>,
}

#[derive(Default)]
struct Survey {
    /// The labels held so far, by the sessions whose start was seen.
    sessions: BTreeMap<SessionKey, Labels>,
    /// By grant or, where there is none, by what was tried.
    needs: BTreeMap<String, Need>,
    seen: BTreeSet<(SessionKey, u64)>,
}

pub fn run(logs: &[PathBuf], socket: Option<&Path>) -> Result<()> {
    let mut survey = Survey::default();
    if logs.is_empty() {
        let page: Page = Client::connect_or_start(socket)?.call(&Request::Log(Filter::default()))?;
        page.lines.iter().try_for_each(|line| survey.add(line))?;
    }
    for log in logs {
        let file = File::open(log).with_context(|| format!("cannot read {}", log.display()))?;
        for (line, number) in BufReader::new(file).lines().zip(1..) {
            let added = line.map_err(Into::into).and_then(|line| survey.add(&line));
            added.with_context(|| {
                format!("{}:{number} is no record from `taint-agent log --json`", log.display())
            })?;
        }
    }
    let machines: BTreeSet<_> = survey.sessions.keys().map(|(machine, _)| machine).collect();
    say(format!("# Sessions: {}. Machines: {}.", survey.sessions.len(), machines.len()))?;
    say("# Read each entry before you use it: an attack in the logs is listed too.")?;
    let wide = WideGrants::here(&std::env::home_dir().unwrap_or_default(), &std::env::current_dir()?);
    let mut needs: Vec<_> = survey.needs.iter().collect();
    needs.sort_by_key(|(_, need)| std::cmp::Reverse(need.sessions.len()));
    needs.into_iter().try_for_each(|(what, need)| say(need.entry(what, &wide)?))
}

impl Survey {
    fn add(&mut self, line: &str) -> Result<()> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(());
        }
        let record: Record = serde_json::from_str(line)?;
        let key = (record.host, record.session);
        match record.entry {
            Entry::Start { .. } => _ = self.sessions.insert(key, Labels::new()),
            Entry::Label(source) => self
                .sessions
                .get_mut(&key)
                .into_iter()
                .for_each(|labels| _ = labels.insert(source.label.clone())),
            // Two exports of one log may overlap.
            Entry::Refusal(tally) if !tally.is_routine() && self.seen.insert((key.clone(), record.seq)) => {
                let grant = tally.remedy();
                let what = grant.as_ref().map_or_else(|| tally.target.to_string(), ToString::to_string);
                let need = self.needs.entry(what).or_insert(Need {
                    grant,
                    labels: Some(Labels::new()),
                    ..Need::default()
                });
                need.count = need.count.saturating_add(tally.count);
                need.programs.insert(tally.program);
                need.labels = need.labels.take().zip(self.sessions.get(&key)).map(|(all, held)| &all | held);
                need.sessions.insert(key);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Need {
    fn entry(&self, what: &str, wide: &WideGrants) -> Result<String> {
        let machines: BTreeSet<_> = self.sessions.iter().map(|(machine, _)| machine).collect();
        let programs = list(self.programs.iter().take(MOST_NAMED).map(|name| program(name)), ", ");
        let counts = format!(
            "\n# Times: {}. Sessions: {}. Machines: {}. By {programs}.",
            self.count,
            self.sessions.len(),
            machines.len()
        );
        let Some(grant) = &self.grant else {
            return Ok(format!("{counts}\n# No grant lets a session {}.", plain(what)));
        };
        let reason = wide.opened_by(grant).or(match grant {
            Destination::File(_) => Some("a credential"),
            Destination::Write(_) => Some("a place whose files may run later"),
            Destination::Unix(_) => Some("a socket, whose server may act for the session"),
            _ => None,
        });
        if let Some(reason) = reason {
            return Ok(format!("{counts}\n# {} is left out, since it is {reason}.", quoted(grant)));
        }
        let labels = self
            .labels
            .as_ref()
            .filter(|labels| !labels.is_empty())
            .map(toml::Value::try_from)
            .transpose()?;
        let labels = list(labels.map(|labels| format!("\nonly_labels = {labels}")), "");
        Ok(format!("{counts}\n[[allow]]\nto = {}{labels}", toml::Value::try_from(grant)?))
    }
}
