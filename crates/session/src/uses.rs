//! Records what a labelled session does through its grants and services, summed up so that it cannot flood the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use taint_wire::audit::{Entry, Use};

use crate::{Live, Session};

const PERIOD: Duration = Duration::from_secs(10);
const MOST_KINDS: usize = 64;

#[derive(Default)]
pub struct Uses {
    /// By program and destination, what has come since the first of its kind was logged.
    sums: BTreeMap<(String, String), Use>,
    since: Option<Instant>,
}

impl Uses {
    pub fn is_period_over(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= PERIOD)
    }
}

impl Session {
    pub fn used(&self, used: Use) {
        self.note_use(&mut self.live.lock(), used);
    }

    pub(crate) fn note_use(&self, live: &mut Live, mut used: Use) {
        if live.history.sources.is_empty() {
            return;
        }
        (used.program, used.destination) =
            (live.redactor.redact_name(&used.program), live.redactor.redact(&used.destination));
        let mut kind = (used.program.clone(), used.destination.clone());
        if live.uses.sums.len() >= MOST_KINDS && !live.uses.sums.contains_key(&kind) {
            // A session chooses its programs' names, and those below a wildcard, but not the rest.
            let is_host = !used.destination.starts_with("origin:") && !used.destination.starts_with("file:");
            kind = (String::new(), if is_host { "more hosts than can be listed".into() } else { kind.1 });
        } else if !live.uses.sums.contains_key(&kind) || live.ended.is_some() {
            self.log(Entry::Use(std::mem::take(&mut used)));
        }
        live.uses.since.get_or_insert_with(Instant::now);
        let sum = live.uses.sums.entry(kind).or_default();
        sum.count += used.count;
        sum.bytes_sent += used.bytes_sent;
        sum.bytes_received += used.bytes_received;
    }

    pub fn log_uses(&self) {
        self.flush_uses(&mut self.live.lock());
    }

    pub(crate) fn flush_uses(&self, live: &mut Live) {
        for ((program, destination), sum) in std::mem::take(&mut live.uses).sums {
            if sum.count + sum.bytes_sent + sum.bytes_received > 0 {
                self.log(Entry::Use(Use { program, destination, ..sum }));
            }
        }
    }
}
