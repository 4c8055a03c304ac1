//! The audit log: two hash chains of JSON lines. Refusals have their own, so that a flood of them
//! can never push a label out.

mod chain;

use std::path::Path;

use anyhow::Result;
use chain::Chain;
use parking_lot::Mutex;
use serde::Deserialize;
use taint_system::time::Time;
use taint_wire::audit::{Entry, Filter, Page, Record, Verification};
use taint_wire::question::Choice;

pub struct AuditLog {
    chains: Mutex<[Chain; 2]>,
    host: String,
    totals: Mutex<Totals>,
}

/// What has been recorded since the daemon started.
#[derive(Clone, Default)]
pub struct Totals {
    /// Those that were only recorded, then those that were enforced. Routine ones are left out.
    pub refusals: [u64; 2],
    /// The noes, then the yeses.
    pub answers: [u64; 2],
}

/// What every record has, in any release.
#[derive(Deserialize)]
struct Envelope {
    seq: u64,
    time: Time,
    user: u32,
    session: String,
    event: String,
}

impl AuditLog {
    pub fn open(state: &Path) -> Result<Self> {
        let folder = state.join("audit");
        std::fs::create_dir_all(&folder)?;
        let chains =
            Mutex::new([Chain::open(&folder, "decisions", 32)?, Chain::open(&folder, "activity", 16)?]);
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim().into();
        Ok(Self { chains, host, totals: Mutex::default() })
    }

    pub fn totals(&self) -> Totals {
        self.totals.lock().clone()
    }

    /// A log that cannot be written is reported, and holds nothing up: enforcement comes first.
    pub fn append(&self, user: u32, session: &str, entry: Entry) {
        match &entry {
            Entry::Refusal(tally) if !tally.is_routine() => {
                self.totals.lock().refusals[usize::from(tally.enforced)] += tally.count
            }
            Entry::Question { answer, .. } => {
                self.totals.lock().answers[usize::from(*answer != Choice::No)] += 1
            }
            _ => {}
        }
        let chains = &mut *self.chains.lock();
        let record = Record {
            format: taint_wire::audit::FORMAT,
            seq: newest(chains) + 1,
            time: Time::now(),
            host: self.host.clone(),
            user,
            session: session.into(),
            entry,
        };
        record.trace();
        if let Err(error) = chains[usize::from(!record.entry.is_decision())].append(record.seq, &record) {
            tracing::error!("cannot write the audit log: {error:#}");
        }
    }

    /// `user` is whose records may be seen: everyone's when absent.
    pub fn read(&self, user: Option<u32>, filter: &Filter) -> Result<Page> {
        let (snapshots, newest) = {
            let chains = self.chains.lock();
            let news = chains.iter().filter(|chain| chain.last_seq() > filter.after);
            (news.map(Chain::snapshot).collect::<Result<Vec<_>>>()?, newest(&chains))
        };
        let most = filter.last.unwrap_or(usize::MAX);
        let mut found = Vec::new();
        for snapshot in snapshots {
            let parsed = snapshot
                .newest_first()
                .filter_map(|line| Some((serde_json::from_str::<Envelope>(&line).ok()?, line)));
            let recent = parsed.take_while(|(record, _)| {
                record.seq > filter.after && filter.since.is_none_or(|since| record.time >= since)
            });
            let wanted = recent.filter(|(record, _)| {
                user.is_none_or(|user| user == record.user)
                    && filter.session.as_ref().is_none_or(|session| record.session.starts_with(session))
                    && (filter.events.is_empty() || filter.events.contains(&record.event))
            });
            found.extend(wanted.take(most).map(|(record, line)| (record.seq, line)));
        }
        found.sort_unstable();
        let surplus = found.len().saturating_sub(most);
        Ok(Page { lines: found.into_iter().skip(surplus).map(|(_, line)| line).collect(), newest })
    }

    pub fn verify(&self) -> Result<Vec<Verification>> {
        let snapshots = self.chains.lock().iter().map(Chain::snapshot).collect::<Result<Vec<_>>>()?;
        Ok(snapshots.into_iter().map(chain::Snapshot::verify).collect())
    }
}

fn newest(chains: &[Chain; 2]) -> u64 {
    chains[0].last_seq().max(chains[1].last_seq())
}
