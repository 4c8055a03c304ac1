//! Counts refusals. The first of each kind is logged at once, and repeats as one later record.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::notice::BULK_READ;
use super::record::Tally;
use super::{Progress, Session};
use crate::audit::record::Entry;
use crate::enforce::refusal::{Refusal, Target};
use crate::gateway::hosts_file;
use crate::time::Time;

/// Kinds of refusal that a session remembers.
const MOST_KEPT: usize = 200;
/// New kinds that are told apart in one period. The rest share one count.
const MOST_A_PERIOD: usize = 50;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Counts {
    /// Repeats that are not in the log yet, by program and target.
    unlogged: HashMap<(String, Target), u64>,
    new_kinds: usize,
    /// Counted apart, so that one search does not hide what is refused next.
    new_bulk_kinds: usize,
    period_start: Option<Instant>,
}

impl Session {
    /// A mechanism has refused something or, when only auditing, would have.
    pub fn refused(&self, mut refusal: Refusal) {
        if let Target::Address { address } = refusal.target
            && let Some(name) = hosts_file::name_of(address.ip())
        {
            refusal.target = Target::Host { name, port: Some(address.port()).filter(|&port| port != 0) };
        }
        let rule = match &refusal.target {
            Target::Address { .. } | Target::Host { .. } | Target::Listener { .. } => "no-way-out",
            Target::Credential { .. } => "no-credentials",
            Target::Socket { .. } => "closed-socket",
            Target::Write { .. } => "protected-path",
            Target::Action { .. } | Target::Tool { .. } => "no-escape",
        };
        self.count(&mut self.progress.lock(), refusal, rule, None, true);
    }

    pub(super) fn count(
        &self,
        progress: &mut Progress,
        refusal: Refusal,
        rule: &str,
        call: Option<&str>,
        enforced: bool,
    ) {
        let Progress { ledger, counts, redactor, news, last_content, .. } = &mut *progress;
        counts.period_start.get_or_insert_with(Instant::now);
        let mut kind =
            (redactor.redact_name(&refusal.program), refusal.target.map_text(|text| redactor.redact(text)));
        let place = |kind: &(String, Target)| {
            ledger.refusals.iter().rposition(|tally| tally.program == kind.0 && tally.target == kind.1)
        };
        let (new_kinds, rest) = match rule {
            BULK_READ => (&mut counts.new_bulk_kinds, "read more credentials than can be listed"),
            _ => (&mut counts.new_kinds, "do more than can be listed"),
        };
        if *new_kinds >= MOST_A_PERIOD && place(&kind).is_none() {
            kind = ("others".into(), Target::Action { what: rest.into() });
        }
        let (earlier, now) = (place(&kind).map(|place| ledger.refusals.remove(place)), Time::now());
        let tally = Tally {
            program: kind.0.clone(),
            pid: refusal.pid,
            target: kind.1.clone(),
            rule: rule.into(),
            count: earlier.as_ref().map_or(1, |earlier| earlier.count + 1),
            first: earlier.as_ref().map_or(now, |earlier| earlier.first),
            last: now,
            enforced: enforced && !self.policy.audit_only(),
            call: call.map(|call| redactor.redact(call)),
            after: last_content.clone().or_else(|| ledger.sources.last().cloned()),
        };
        news.refused(&tally, earlier.is_none());
        if ledger.refusals.len() >= MOST_KEPT {
            let oldest_bulk_read = ledger.refusals.iter().position(|tally| tally.rule == BULK_READ);
            ledger.refusals.remove(oldest_bulk_read.unwrap_or(0));
        }
        ledger.refusals.push(tally.clone());
        if earlier.is_some() {
            *counts.unlogged.entry(kind).or_default() += 1;
        } else {
            *new_kinds += 1;
            self.log(Entry::Refusal(tally));
            // A job's verdict must not depend on the daemon living to its end.
            if rule != BULK_READ {
                self.store_or_complain(progress);
            }
        }
    }

    pub(super) fn log_repeats(&self, progress: &mut Progress, is_last_chance: bool) {
        if !progress.counts.period_start.is_some_and(|start| is_last_chance || start.elapsed() >= PERIOD) {
            return;
        }
        let Counts { mut unlogged, .. } = std::mem::take(&mut progress.counts);
        for tally in &progress.ledger.refusals {
            if let Some(count) = unlogged.remove(&(tally.program.clone(), tally.target.clone())) {
                self.log(Entry::Refusal(Tally { count, ..tally.clone() }));
            }
        }
    }
}
