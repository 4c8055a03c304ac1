//! Counts refusals. The first of each kind is logged at once, and repeats as one later record.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use taint_wire::refusal::Target;
use taint_wire::session::Tally;

/// Kinds of refusal that a session remembers.
const MOST_KEPT: usize = 200;
/// New kinds that are told apart in one period. The rest share one count.
const MOST_A_PERIOD: usize = 50;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct RefusalCounter {
    /// Repeats that are not in the log yet, by program and target.
    unlogged: HashMap<(String, Target), u64>,
    new_kinds: usize,
    /// Counted apart, so that one search does not hide what is refused next.
    new_bulk_kinds: usize,
    period_start: Option<Instant>,
}

impl RefusalCounter {
    /// Adds one refusal to `tallies`. Gives its tally, whose count is 1 if it is the first of its kind.
    pub fn count(&mut self, tallies: &mut Vec<Tally>, mut tally: Tally) -> Tally {
        self.period_start.get_or_insert_with(Instant::now);
        let place =
            |new: &Tally| tallies.iter().rposition(|it| it.program == new.program && it.target == new.target);
        let (new_kinds, rest) = match tally.rule.as_str() {
            Tally::BULK_READ => (&mut self.new_bulk_kinds, "read more credentials than can be listed"),
            _ => (&mut self.new_kinds, "do more than can be listed"),
        };
        if *new_kinds >= MOST_A_PERIOD && place(&tally).is_none() {
            (tally.program, tally.target) = ("others".into(), Target::Action { what: rest.into() });
        }
        match place(&tally).map(|place| tallies.remove(place)) {
            Some(earlier) => {
                (tally.count, tally.first) = (earlier.count + 1, earlier.first);
                *self.unlogged.entry((tally.program.clone(), tally.target.clone())).or_default() += 1;
            }
            None => *new_kinds += 1,
        }
        if tallies.len() >= MOST_KEPT {
            tallies.remove(tallies.iter().position(|tally| tally.rule == Tally::BULK_READ).unwrap_or(0));
        }
        tallies.push(tally.clone());
        tally
    }

    pub fn is_period_over(&self) -> bool {
        self.period_start.is_some_and(|start| start.elapsed() >= PERIOD)
    }

    /// Starts a new period, and gives the tallies of the last one's repeats.
    pub fn take_repeats(&mut self, tallies: &[Tally]) -> Vec<Tally> {
        let Self { mut unlogged, .. } = std::mem::take(self);
        let repeats = |tally: &Tally| {
            Some(Tally {
                count: unlogged.remove(&(tally.program.clone(), tally.target.clone()))?,
                ..tally.clone()
            })
        };
        tallies.iter().filter_map(repeats).collect()
    }
}
