//! Words the notices that tell the model and the user of new labels, grants and refusals.

use taint_agents::notice::{HOLDS, PREFIX};
use taint_policy::Destination;
use taint_rules::State;
use taint_system::text::{list, quoted, shell_word};
use taint_wire::refusal::Target;
use taint_wire::session::{Source, Tally};

const MOST_LISTED: usize = 5;
/// The rule under which a search passes over a credential, which is routine.
pub const BULK_READ: &str = "bulk-read";

/// What has happened since the last notice.
#[derive(Default)]
pub struct News {
    pub labels_grew: bool,
    pub cleared: bool,
    pub granted: Vec<Destination>,
    refusals: Vec<Tally>,
}

pub struct Notice {
    pub for_model: String,
    pub for_user: Option<String>,
}

impl News {
    pub fn refused(&mut self, tally: &Tally, is_new: bool) {
        // The hook's own answer explains a tool call, and an agent diffs its workspace at every turn.
        let is_explained = matches!(tally.target, Target::Tool { .. }) || tally.rule == BULK_READ && !is_new;
        let is_listed = self.refusals.iter().any(|listed| listed.target == tally.target);
        if tally.enforced && !is_explained && !is_listed && self.refusals.len() < MOST_LISTED {
            self.refusals.push(tally.clone());
        }
    }

    pub fn take(
        &mut self,
        session: &str,
        state: State,
        sources: &[Source],
        audit_only: bool,
    ) -> Option<Notice> {
        let Self { labels_grew, cleared, granted, refusals } = std::mem::take(self);
        if audit_only || !labels_grew && !cleared && granted.is_empty() && refusals.is_empty() {
            return None;
        }
        let mut facts = vec![holdings(sources)];
        if !granted.is_empty() {
            facts.push(format!("The user has now allowed {}.", list(granted.iter().map(quoted), ", ")));
        }
        let (skipped, refused): (Vec<_>, Vec<_>) = refusals.iter().partition(|tally| tally.rule == BULK_READ);
        let attempts = |tallies: &[&Tally]| {
            list(
                tallies.iter().map(|tally| format!("{} tried to {}", quoted(&tally.program), tally.target)),
                "; ",
            )
        };
        if !refused.is_empty() {
            facts.push(format!("Refused: {}.", attempts(&refused)));
        }
        if !skipped.is_empty() {
            facts.push(format!("Refused, because bulk reads skip credentials: {}.", attempts(&skipped)));
        }
        let facts = facts.join(" ");
        let advice = match state {
            State::Restricted => {
                "Outbound connections and credential files are closed; local work goes on, and so do downloads of the project's packages and reads of origin. Do not try another route: if the task needs one, tell the user."
            }
            State::Guarded => {
                "Work goes on, but files that run later and the guard's own settings are closed. Do not try another route around a refusal: tell the user."
            }
            State::Clean => "Do not try another route around a refusal: tell the user.",
        };
        let remedy = match allow_command(session, refused.iter().copied()) {
            Some(command) => format!(
                " To let it through, run in another terminal: {command} (add --always to settle it for this project)"
            ),
            None if state == State::Restricted => {
                format!(" It is restricted; `taint-agent why --session {session}` explains.")
            }
            None => String::new(),
        };
        let concerns_user = !refused.is_empty() || labels_grew && state == State::Restricted;
        Some(Notice {
            for_model: format!("{PREFIX} {facts} {advice}"),
            for_user: concerns_user.then(|| format!("{PREFIX} {facts}{remedy}")),
        })
    }
}

/// "this session holds private (from A) and untrusted (from B)."
pub fn holdings(sources: &[Source]) -> String {
    match sources {
        [] => format!("{HOLDS}no label."),
        _ => format!(
            "{HOLDS}{}.",
            list(sources.iter().map(|source| format!("{} (from {})", source.label, source.from)), " and ")
        ),
    }
}

/// The one command that would let all of these through, if any can be.
pub fn allow_command<'a>(session: &str, refusals: impl IntoIterator<Item = &'a Tally>) -> Option<String> {
    let destinations: Vec<_> =
        refusals.into_iter().filter_map(|tally| tally.target.destination()).map(shell_word).collect();
    (!destinations.is_empty())
        .then(|| format!("taint-agent allow {} --session {session}", destinations.join(" ")))
}
