//! A fetch in version 2 of git's protocol. A commit's id has room for 20 bytes of anything, so only ids that
//! `origin` has given go back to it.

use std::collections::{BTreeMap, BTreeSet};

use super::Known;
use super::packets::{DELIMITER, FLUSH, Lines, line};
use crate::Denial;

const FLAGS: [&str; 7] = [
    "thin-pack",
    "no-progress",
    "include-tag",
    "ofs-delta",
    "deepen-relative",
    "filter blob:none",
    "filter tree:0",
];
const DEEPEST: u32 = 1000;
/// What `--unshallow` asks for.
const WHOLE_HISTORY: u32 = 0x7fff_ffff;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Send this, and learn the [`References`] from the answer.
    List(String),
    /// Send this, and pass the answer on.
    Download(String),
    Answer(String),
}

#[derive(Default)]
pub struct References {
    /// Each one's commit, by its whole name.
    pub tips: BTreeMap<String, String>,
    pub default_branch: Option<String>,
}

pub fn advertisement() -> String {
    ["version 2", "ls-refs=unborn", "fetch=shallow filter", "object-format=sha1"].map(line).concat() + FLUSH
}

/// An answer that has git stop and show `reason`.
pub fn error(reason: &impl std::fmt::Display) -> String {
    line(&format!("ERR {reason:.2000}"))
}

fn command(name: &str, arguments: impl IntoIterator<Item = String>) -> String {
    let arguments: String = arguments.into_iter().map(|argument| line(&argument)).collect();
    format!("{}{DELIMITER}{arguments}{FLUSH}", line(&format!("command={name}")))
}

/// git picks what it wants from the answer, so the list can be wider than it asked for.
pub fn list(is_whole: bool) -> String {
    let starts = ["HEAD", "refs/heads/", "refs/tags/"]
        .into_iter()
        .filter(|_| !is_whole)
        .map(|start| format!("ref-prefix {start}"));
    command("ls-refs", ["peel", "symrefs"].map(String::from).into_iter().chain(starts))
}

/// Anyone can open a pull request, so its commits are a stranger's text.
pub fn names_pull_requests(request: &[u8]) -> bool {
    Lines::new(request).any(|line| {
        ["ref-prefix refs/pull/", "ref-prefix refs/merge-requests/"]
            .iter()
            .any(|start| line.starts_with(start))
    })
}

pub fn judge(request: &[u8], known: &Known) -> Result<Step, Denial> {
    let lines: Vec<_> = Lines::new(request).collect();
    let values = |key: &'static str| lines.iter().filter_map(move |line| line.strip_prefix(key));
    match values("command=").next() {
        Some("ls-refs") => {
            let is_rare = |start: &str| {
                ["refs/pull/", "refs/merge-requests/", "refs/notes/"]
                    .iter()
                    .any(|rare| start.starts_with(rare))
            };
            let is_whole = values("ref-prefix ").any(|start| is_rare(start) || start == "refs/")
                || values("ref-prefix ").next().is_none();
            return Ok(Step::List(list(is_whole)));
        }
        Some("fetch") => {}
        _ => return Err(Denial::new("fetch from origin except by version 2 of git's protocol")),
    }
    if !values("want ").all(|id| known.has(id)) {
        return Err(Denial::new("fetch a commit that no branch or tag of origin points at"));
    }
    let is_deep = |depth: &str| {
        depth.parse().is_ok_and(|number: u32| {
            (number <= DEEPEST || number == WHOLE_HISTORY) && number.to_string() == depth
        })
    };
    if values("deepen-since ").chain(values("deepen-not ")).next().is_some()
        || !values("deepen ").all(is_deep)
    {
        return Err(Denial::new(format!("fetch to a date, or to a depth over {DEEPEST}")));
    }
    let ids = |key| values(key).filter(|id| known.has(id) && id.len() == 40).collect::<BTreeSet<_>>();
    if !lines.contains(&"done") && values("have ").next().is_some() {
        let common: String = ids("have ").into_iter().map(|id| line(&format!("ACK {id}"))).collect();
        return Ok(Step::Answer(
            line("acknowledgments") + &if common.is_empty() { line("NAK") } else { common } + FLUSH,
        ));
    }
    let flags = FLAGS.into_iter().filter(|flag| lines.contains(flag)).map(String::from);
    let depth = values("deepen ").take(1).map(|depth| format!("deepen {depth}"));
    let commits = ["want ", "shallow ", "have "]
        .into_iter()
        .flat_map(|key| ids(key).into_iter().map(move |id| format!("{key}{id}")));
    Ok(Step::Download(command("fetch", flags.chain(depth).chain(commits).chain(["done".into()]))))
}

impl References {
    pub fn learn(answer: &[u8], known: &mut Known) -> Self {
        let mut references = Self::default();
        for line in Lines::new(answer) {
            let mut words = line.split(' ');
            let (Some(id), Some(name)) = (words.next(), words.next()) else { continue };
            [id, name.trim_start_matches("refs/heads/")].into_iter().for_each(|word| known.add(word));
            for (key, value) in words.filter_map(|word| word.split_once(':')) {
                known.add(value);
                if (name, key) == ("HEAD", "symref-target") {
                    references.default_branch = Some(value.into());
                }
            }
            references.tips.insert(name.into(), id.into());
        }
        references
    }
}

/// Learns where a shallow history ends. Returns whether `start` reaches as far as the pack.
pub fn learn_boundary(start: &[u8], known: &mut Known) -> bool {
    let mut lines = Lines::new(start);
    let reaches_pack = lines
        .by_ref()
        .inspect(|line| line.strip_prefix("shallow ").into_iter().for_each(|id| known.add(id)))
        .any(|line| line == "packfile");
    reaches_pack || lines.is_flushed
}
