//! Counts refusals. The first of each kind is logged at once, and repeats as one later record.

use std::collections::HashMap;
use std::time::{Duration, Instant};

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
        let Progress { ledger, counts, redactor, news, last_content, .. } = progress;
        counts.period_start.get_or_insert_with(Instant::now);
        let mut kind =
            (redactor.redact_name(&refusal.program), refusal.target.map_text(|text| redactor.redact(text)));
        let place = |kind: &(String, Target)| {
            ledger.refusals.iter().rposition(|tally| tally.program == kind.0 && tally.target == kind.1)
        };
        if counts.new_kinds >= MOST_A_PERIOD && place(&kind).is_none() {
            kind = ("others".into(), Target::Action { what: "do more than can be listed".into() });
        }
        let (now, after) = (Time::now(), last_content.clone().or_else(|| ledger.sources.last().cloned()));
        let (pid, call, enforced) =
            (refusal.pid, call.map(|call| redactor.redact(call)), enforced && !self.policy.audit_only());
        let (tally, is_new) = match place(&kind) {
            Some(place) => {
                let earlier = ledger.refusals.remove(place);
                *counts.unlogged.entry(kind).or_default() += 1;
                (
                    Tally {
                        count: earlier.count + 1,
                        last: now,
                        rule: rule.into(),
                        pid,
                        call,
                        enforced,
                        ..earlier
                    },
                    false,
                )
            }
            None => {
                counts.new_kinds += 1;
                let (program, target) = kind;
                let tally = Tally {
                    program,
                    pid,
                    target,
                    rule: rule.into(),
                    count: 1,
                    first: now,
                    last: now,
                    enforced,
                    call,
                    after,
                };
                self.log(Entry::Refusal(tally.clone()));
                (tally, true)
            }
        };
        news.refused(&tally, is_new);
        ledger.refusals.drain(..ledger.refusals.len().saturating_sub(MOST_KEPT - 1));
        ledger.refusals.push(tally);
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
