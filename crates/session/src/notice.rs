//! Words the notices that tell the model and the user of new labels, grants and refusals.

use taint_agents::notice::{HOLDS, PREFIX};
use taint_policy::{Destination, Label};
use taint_rules::State;
use taint_system::text::{list, quoted, shell_word};
use taint_wire::refusal::{Target, program};
use taint_wire::session::{Source, Tally};

const MOST_LISTED: usize = 5;

/// What has happened since the last notice.
#[derive(Default)]
pub struct News {
    pub labels_grew: bool,
    pub cleared: bool,
    pub granted: Vec<Destination>,
    /// Each with whether a grant for it may be suggested.
    refusals: Vec<(Tally, bool)>,
}

pub struct Notice {
    pub for_model: String,
    pub for_user: Option<String>,
}

impl News {
    pub fn refused(&mut self, tally: &Tally, has_remedy: bool) {
        // The hook's own answer explains a tool call, and an agent diffs its workspace at every turn.
        let is_news = !tally.is_routine() || tally.rule == Tally::BULK_READ && tally.count == 1;
        let is_listed = self.refusals.iter().any(|(listed, _)| listed.target == tally.target);
        if tally.enforced
            && is_news
            && !matches!(tally.target, Target::Tool { .. })
            && !is_listed
            && self.refusals.len() < MOST_LISTED
        {
            self.refusals.push((tally.clone(), has_remedy));
        }
    }

    /// `open` is all that is granted now.
    pub fn take(
        &mut self,
        session: &str,
        state: State,
        sources: &[Source],
        open: &[Destination],
    ) -> Option<Notice> {
        let Self { labels_grew, cleared, granted, mut refusals } = std::mem::take(self);
        let is_open = |tally: &Tally| {
            open.iter().any(|grant| match (grant, &tally.target) {
                (Destination::Development { path, .. }, Target::Credential { path: file }) => {
                    path == file && granted.contains(grant)
                }
                (_, target) => target.destination().is_some_and(|wanted| grant.includes(&wanted)),
            })
        };
        let can_retry = refusals.extract_if(.., |(tally, _)| is_open(tally)).count() > 0;
        if !labels_grew && !cleared && granted.is_empty() && refusals.is_empty() {
            return None;
        }
        let attempts = |is_routine: bool| {
            let tallies =
                refusals.iter().map(|(tally, _)| tally).filter(|tally| tally.is_routine() == is_routine);
            Some(list(
                tallies.map(|tally| format!("{} tried to {}", program(&tally.program), tally.target)),
                "; ",
            ))
            .filter(|text| !text.is_empty())
        };
        let refused = attempts(false).map(|attempts| format!("Refused: {attempts}."));
        let advice = match state {
            _ if can_retry && refused.is_none() => "",
            State::Restricted => {
                "Outbound connections and credential files are closed; local work goes on, and so do downloads of the project's packages and reads of origin. Do not try another route: if the task needs one, tell the user."
            }
            State::Guarded => {
                "Work goes on, but writes outside the workspace, temporary folders and caches are closed, and so are files that run later. Do not try another route around a refusal: tell the user."
            }
            State::Clean => "Do not try another route around a refusal: tell the user.",
        };
        let for_model = [
            Some(holdings(sources)),
            (!granted.is_empty())
                .then(|| format!("The user has now allowed {}.", list(granted.iter().map(quoted), ", "))),
            refused.clone(),
            attempts(true)
                .map(|attempts| format!("Refused, because bulk reads skip credentials: {attempts}.")),
            can_retry.then(|| {
                "What is now allowed was refused before the answer, so run the command again.".into()
            }),
            Some(advice.to_owned()).filter(|advice| !advice.is_empty()),
        ];
        let grantable = refusals
            .iter()
            .filter(|(tally, has_remedy)| *has_remedy && !tally.is_routine())
            .map(|(tally, _)| tally);
        let remedy = allow_command(session, grantable)
            .map(|command| format!("To allow it, in another terminal: {command}"));
        let remedy = remedy.unwrap_or_else(|| format!("`taint-agent why --session {session}` explains."));
        let is_restricted_now = labels_grew && state == State::Restricted;
        let for_user = (is_restricted_now || refused.is_some()).then(|| {
            let state = is_restricted_now.then(|| format!("{} It is restricted.", holdings(sources)));
            format!("{PREFIX} {}", list([state, refused, Some(remedy)].into_iter().flatten(), " "))
        });
        Some(Notice {
            for_model: format!("{PREFIX} {}", list(for_model.into_iter().flatten(), " ")),
            for_user,
        })
    }
}

/// "This session has read from A (private, untrusted) and B (secret)."
pub fn readings(sources: &[Source]) -> String {
    let sources: Vec<_> = sources.iter().filter(|source| source.label != Label::FILES).collect();
    let alike = sources.chunk_by(|first, second| first.from == second.from);
    let each = alike
        .map(|alike| format!("{} ({})", alike[0].from, list(alike.iter().map(|source| &source.label), ", ")));
    if sources.is_empty() {
        "This session holds no label.".into()
    } else {
        format!("This session has read from {}.", list(each, " and "))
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
